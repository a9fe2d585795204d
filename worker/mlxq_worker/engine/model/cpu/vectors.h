// Vectors as wide as the processor's own, in GCC's portable notation, and parallel loops.

#pragma once
#include <algorithm>
#include <cstdint>

#ifndef WIDTH  // Tests set it, to run every width on one processor.
#if defined(__AVX512F__)
#define WIDTH 16
#elif defined(__AVX__)
#define WIDTH 8
#else
#define WIDTH 4
#endif
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr long SUMS = 24;  // As many running sums as the registers hold beside their operands.
#else
constexpr long SUMS = 12;
#endif

typedef float Floats __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));

#define UNROLLED _Pragma("GCC unroll 24")

static inline Floats &vector_at(float *address) { return *(Floats *)address; }
static inline const Floats &vector_at(const float *address) { return *(const Floats *)address; }

// 2^x for x <= 0, to float32's precision.
static inline Floats exp2_of(Floats x) {
  const Floats least = Floats{} - 100.f;
  const Floats clamped = x < least ? least : x;
  const Ints whole = __builtin_convertvector(clamped - 0.5f, Ints);
  const Floats t = clamped - __builtin_convertvector(whole, Floats);
  Floats series = Floats{} + 1.5252734e-5f;  // The coefficients are ln(2)^n / n!.
  UNROLLED for (float c : {1.5403530e-4f, 1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f, 0.24022651f,
                           0.69314718f, 1.f}) series = series * t + c;
  return x < least ? Floats{} : series * (Floats)((whole + 127) << 23);
}

constexpr float LOG2_E = 1.44269504f;

// Call `work` for each task. A thread that is late or slow takes fewer of them.
template <class Work>
static void in_parallel(long tasks, const Work &work) {
#pragma omp parallel for schedule(dynamic) if (tasks > 1)
  for (long task = 0; task < tasks; task++) work(task);
}

// Call `work` for each row. Few rows stay on this thread, which is done before another could start.
template <class Work>
static void for_rows(long rows, long length, const Work &work) {
  const long share = std::max(1L, 16384 / length);
  in_parallel((rows + share - 1) / share, [&](long task) {
    for (long row = task * share; row < std::min(rows, (task + 1) * share); row++) work(row);
  });
}
