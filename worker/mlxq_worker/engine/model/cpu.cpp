// Attention over lanes for cpu.py, which compiles this file at load.
//
// Sixteen queries share each vector, and keys and values are read where they lie. So nothing is
// transposed or packed, and a block of queries visits only the cells that one of them can see.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

constexpr long ROWS = 16;
#ifdef __AVX512F__
constexpr long SUMS = 16;  // As many running sums as the registers hold with ease.
#else
constexpr long SUMS = 4;
#endif
constexpr float HIDDEN = -1e30f;

typedef float Floats __attribute__((vector_size(4 * ROWS), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(4 * ROWS), aligned(4)));
struct alignas(64) Slot { Floats v; };

// cpu.py fills both structs as arrays of int64, in this order. Strides count floats.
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
  std::atomic<long> next_block;
};

// 2^x for x <= 0, to float32's precision.
static inline Floats exp2_of(Floats x) {
  const Floats least = Floats{} - 100.f;
  const Floats clamped = x > least ? x : least;
  const Ints whole = __builtin_convertvector(clamped - 0.5f, Ints);
  const Floats t = (clamped - __builtin_convertvector(whole, Floats)) * 0.69314718f;
  Floats series = Floats{} + 1.f;
#pragma GCC unroll 7
  for (int n = 7; n > 0; n--) series = 1.f + series * (t * (1.f / n));
  return x > least ? series * (Floats)((whole + 127) << 23) : Floats{};
}

// A row is one query head of one token. The heads that share a key head come together.
static void attend_block(const Layer &layer, const Lane &lane, long first, float scale) {
  const long group = layer.heads / layer.key_heads, dim = layer.dim, value_dim = layer.value_dim;
  const long rows = std::min(ROWS, lane.tokens * group - first);

  std::vector<uint16_t> seen_by(lane.cells);  // For each cell, a bit for each row.
  for (long row = 0; row < rows;) {
    const long token = (first + row) / group;
    uint16_t bits = 0;
    for (; row < rows && (first + row) / group == token; row++) bits |= 1 << row;
    const uint8_t *__restrict visible = lane.visible + token * lane.cells;
    uint16_t *__restrict seen = seen_by.data();
    for (long cell = 0, cells = lane.cells; cell < cells; cell++) seen[cell] |= visible[cell] * bits;
  }
  std::vector<long> cells(lane.cells + SUMS);
  long count = 0;
  for (long cell = 0; cell < lane.cells; cell++) cells[count] = cell, count += seen_by[cell] != 0;

  static thread_local std::vector<Slot> scratch;
  scratch.resize(std::max<size_t>(scratch.size(), dim + count + SUMS));
  Slot *query = scratch.data(), *weight = query + dim;
  Ints bit;
  for (long row = 0; row < ROWS; row++) bit[row] = 1 << row;

  for (long key_head = 0; key_head < layer.key_heads; key_head++) {
    for (long row = 0; row < ROWS; row++) {
      const long at = first + std::min(row, rows - 1);
      const float *source = layer.queries + (key_head * group + at % group) * layer.head_stride +
                            (lane.first_token + at / group) * layer.token_stride;
      for (long d = 0; d < dim; d++) query[d].v[row] = source[d] * scale * 1.44269504f;
    }

    constexpr long KEYS = std::min(SUMS, 8L);
    Floats top = Floats{} + HIDDEN;
    for (long i = 0; i < count; i += KEYS) {
      const float *key[KEYS];
      Floats sum[KEYS] = {};
      for (long j = 0; j < KEYS; j++) key[j] = lane.keys + key_head * lane.key_stride + cells[i + j] * dim;
      for (long d = 0; d < dim; d++)
        for (long j = 0; j < KEYS; j++) sum[j] += query[d].v * key[j][d];
      for (long j = 0; j < KEYS; j++) {
        const int32_t bits = i + j < count ? seen_by[cells[i + j]] : 0;
        const Floats score = weight[i + j].v = (bit & bits) ? sum[j] : Floats{} + HIDDEN;
        top = score > top ? score : top;
      }
    }

    Floats total = {};
    for (long i = 0; i < count; i++) total += weight[i].v = exp2_of(weight[i].v - top);

    const float *values = lane.values + key_head * lane.value_stride;
    for (long d = 0; d < value_dim; d += SUMS) {
      Floats sum[SUMS] = {};
      for (long i = 0; i < count; i++)
        for (long j = 0; j < SUMS; j++) sum[j] += weight[i].v * values[cells[i] * value_dim + d + j];
      Slot mixed[SUMS];
      for (long j = 0; j < SUMS; j++) mixed[j].v = sum[j] / total;
      for (long row = 0; row < rows; row++) {
        const long token = lane.first_token + (first + row) / group;
        float *out = layer.out + (token * layer.heads + key_head * group + (first + row) % group) * value_dim;
        for (long j = 0; j < SUMS; j++) out[d + j] = mixed[j].v[row];
      }
    }
  }
}

// Several threads call this with the same arguments, and each takes the next block.
extern "C" void attend(Layer *layer, const Lane *lanes, float scale) {
  long block = 0, mine = layer->next_block++;
  for (const Lane *lane = lanes; lane < lanes + layer->lanes; lane++)
    for (long first = 0; first < lane->tokens * (layer->heads / layer->key_heads); first += ROWS)
      if (block++ == mine) {
        attend_block(*layer, *lane, first, scale);
        mine = layer->next_block++;
      }
}
