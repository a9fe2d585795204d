// Attention over lanes.
//
// Sixteen queries make a block, and keys and values are read where they lie. So nothing is
// transposed or packed, and a block visits only the cells that one of its queries can see.

#include <vector>

#include "vectors.h"

constexpr long ROWS = 16, PARTS = ROWS / WIDTH;  // A row is one query head of one token.
constexpr long KEYS = std::min(SUMS / PARTS, 8L), MIXED_ROWS = 8 / PARTS, MIXED_CELLS = 64;
constexpr float HIDDEN = -1e30f;

struct alignas(64) Sixteen { Floats part[PARTS]; };

// attention.py fills both structs as arrays of int64, in this order. Strides count floats.
struct Lane {
  const float *keys, *values;  // [key heads, cells, dim]
  long key_stride, value_stride;
  const uint8_t *visible;  // [tokens, cells]
  long cells, first_token, tokens;
};
struct Layer {
  const float *queries;  // [heads, tokens, dim]
  float *out;            // [tokens, heads, value_dim]
  long head_stride, token_stride, heads, key_heads, dim, value_dim, lanes;
};

// The cells that a block can see, and for each cell of the lane a bit for each row that sees it.
struct Seen {
  std::vector<uint16_t> by;
  std::vector<int32_t> cells;
  long count = 0;

  Seen(const Lane &lane, long first, long rows, long group) : by(lane.cells), cells(lane.cells + KEYS) {
    for (long row = 0; row < rows;) {
      const long token = (first + row) / group;
      uint16_t bits = 0;
      for (; row < rows && (first + row) / group == token; row++) bits |= 1 << row;
      const uint8_t *__restrict visible = lane.visible + token * lane.cells;
      uint16_t *__restrict seen = by.data();
      for (long cell = 0, end = lane.cells; cell < end; cell++) seen[cell] |= visible[cell] * bits;
    }
    long found = 0;
    for (long cell = 0; cell < lane.cells; cell++) cells[found] = cell, found += by[cell] != 0;
    count = found;
  }
};

// Score KEYS cells. If this were inlined, its sums would lose their registers to the caller.
[[gnu::noinline]] static void score(const Sixteen *query, const float *keys, const int32_t *cells, long dim, Sixteen *scores) {
  const float *key[KEYS];
  Floats sum[KEYS][PARTS] = {};
  UNROLLED for (long j = 0; j < KEYS; j++) key[j] = keys + cells[j] * dim;
  for (long d = 0; d < dim; d++)
    UNROLLED for (long j = 0; j < KEYS; j++)
      UNROLLED for (long p = 0; p < PARTS; p++) sum[j][p] += query[d].part[p] * key[j][d];
  UNROLLED for (long j = 0; j < KEYS; j++)
    UNROLLED for (long p = 0; p < PARTS; p++) scores[j].part[p] = sum[j][p];
}

// Write each cell's weight for each row, and return the rows' totals.
static Sixteen weigh(const Sixteen *query, const float *keys, long dim, const Seen &seen, Sixteen *weight) {
  Ints bit[PARTS];
  Sixteen top, total = {};
  for (long row = 0; row < ROWS; row++) bit[row / WIDTH][row % WIDTH] = 1 << row;
  for (Floats &part : top.part) part = Floats{} + HIDDEN;
  for (long i = 0; i < seen.count; i += KEYS) {
    score(query, keys, &seen.cells[i], dim, weight + i);
    UNROLLED for (long j = 0; j < KEYS; j++) {
      const int32_t bits = i + j < seen.count ? seen.by[seen.cells[i + j]] : 0;
      UNROLLED for (long p = 0; p < PARTS; p++) {
        Floats &masked = weight[i + j].part[p];
        masked = (bit[p] & bits) ? masked : Floats{} + HIDDEN;
        top.part[p] = masked > top.part[p] ? masked : top.part[p];
      }
    }
  }
  for (long i = 0; i < seen.count; i++)
    UNROLLED for (long p = 0; p < PARTS; p++)
      total.part[p] += weight[i].part[p] = exp2_of(weight[i].part[p] - top.part[p]);
  return total;
}

// Add the weighted values to `mixed`, which is [ROWS, dim].
static void mix(const Sixteen *weight, const float *values, long dim, const Seen &seen, long rows, float *mixed) {
  for (long start = 0; start < seen.count; start += MIXED_CELLS) {
    const long count = std::min(MIXED_CELLS, seen.count - start);
    const float *value[MIXED_CELLS];
    long bits = 0;
    for (long i = 0; i < count; i++) {
      value[i] = values + seen.cells[start + i] * dim;
      bits |= seen.by[seen.cells[start + i]];
    }
    for (long row = 0; row < rows; row += MIXED_ROWS)
      for (long d = 0; d < dim && bits >> row & (1 << MIXED_ROWS) - 1; d += ROWS) {  // Or none sees them.
        Floats sum[MIXED_ROWS][PARTS] = {};
#pragma GCC unroll 2
        for (long i = 0; i < count; i++) {
          const float *share = (const float *)(weight + start + i) + row;
          UNROLLED for (long r = 0; r < MIXED_ROWS; r++)
            UNROLLED for (long p = 0; p < PARTS; p++) sum[r][p] += share[r] * vector_at(value[i] + d + p * WIDTH);
        }
        UNROLLED for (long r = 0; r < MIXED_ROWS; r++)
          UNROLLED for (long p = 0; p < PARTS; p++) vector_at(mixed + (row + r) * dim + d + p * WIDTH) += sum[r][p];
      }
  }
}

struct Block { const Lane *lane; long first_row, first_head, last_head; };

// The rows of the heads that share a key head come together.
static void attend_block(const Layer &layer, const Block &block, float scale) {
  const Lane &lane = *block.lane;
  const long group = layer.heads / layer.key_heads, dim = layer.dim, value_dim = layer.value_dim;
  const long first = block.first_row, rows = std::min(ROWS, lane.tokens * group - first);
  const Seen seen(lane, first, rows, group);
  static thread_local std::vector<Sixteen> scratch;
  scratch.resize(std::max<size_t>(scratch.size(), dim + value_dim + seen.count + KEYS));
  Sixteen *query = scratch.data(), *weight = query + dim + value_dim;
  float *mixed = (float *)(query + dim);

  for (long key_head = block.first_head; key_head < block.last_head; key_head++) {
    for (long row = 0; row < ROWS; row++) {
      const long at = first + std::min(row, rows - 1);
      const float *source = layer.queries + (key_head * group + at % group) * layer.head_stride +
                            (lane.first_token + at / group) * layer.token_stride;
      for (long d = 0; d < dim; d++) ((float *)query)[d * ROWS + row] = source[d] * scale * LOG2_E;
    }
    const Sixteen total = weigh(query, lane.keys + key_head * lane.key_stride, dim, seen, weight);
    std::fill_n(mixed, ROWS * value_dim, 0.f);
    mix(weight, lane.values + key_head * lane.value_stride, value_dim, seen, rows, mixed);
    for (long row = 0; row < rows; row++) {
      const long token = lane.first_token + (first + row) / group;
      float *out = layer.out + (token * layer.heads + key_head * group + (first + row) % group) * value_dim;
      const float sum = total.part[row / WIDTH][row % WIDTH];
      for (long d = 0; d < value_dim; d++) out[d] = mixed[row * value_dim + d] / sum;
    }
  }
}

extern "C" void attend(const Layer *layer, const Lane *lanes, float scale) {
  std::vector<Block> blocks;
  for (const Lane *lane = lanes; lane < lanes + layer->lanes; lane++) {
    const long rows = lane->tokens * (layer->heads / layer->key_heads);
    // With few rows, only the heads can be shared out among the threads.
    const long heads = rows > 4 * ROWS ? layer->key_heads : 1;
    for (long first = 0; first < rows; first += ROWS)
      for (long head = 0; head < layer->key_heads; head += heads) blocks.push_back({lane, first, head, head + heads});
  }
  in_parallel(blocks.size(), [&](long block) { attend_block(*layer, blocks[block], scale); });
}
