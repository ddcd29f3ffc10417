/* The least that the machine must do for some work: its arithmetic, or its memory traffic. */
#include <stdint.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef float Vector __attribute__((vector_size(VECTOR_BYTES), aligned(4)));

/* Enough independent sums to keep every arithmetic unit busy. */
#define SUMS 12

/* Does `flops` float32 operations, as multiply-adds in registers. */
float multiply_add(int64_t flops, float factor, int threads) {
  const int64_t steps = flops / (2 * SUMS * (VECTOR_BYTES / 4)) / threads;
  float total = 0;
#pragma omp parallel num_threads(threads) reduction(+ : total)
  {
    Vector sums[SUMS];
    for (int i = 0; i < SUMS; ++i) sums[i] = (Vector){0} + (float)i;
    for (int64_t step = 0; step < steps; ++step) {
      for (int i = 0; i < SUMS; ++i) sums[i] = sums[i] * factor + factor;
    }
    for (int i = 1; i < SUMS; ++i) sums[0] += sums[i];
    for (int lane = 0; lane < VECTOR_BYTES / 4; ++lane) total += sums[0][lane];
  }
  return total;
}

/* Reads each byte once, in four streams for each thread, which is faster than in one. */
float read_through(const Vector* memory, int64_t bytes, int threads) {
  const int64_t length = bytes / VECTOR_BYTES / 4;
  float total = 0;
#pragma omp parallel num_threads(threads) reduction(+ : total)
  {
    Vector sums[4] = {{0}};
#pragma omp for schedule(static) nowait
    for (int64_t at = 0; at < length; ++at) {
      for (int stream = 0; stream < 4; ++stream) sums[stream] += memory[stream * length + at];
    }
    const Vector sum = sums[0] + sums[1] + sums[2] + sums[3];
    for (int lane = 0; lane < VECTOR_BYTES / 4; ++lane) total += sum[lane];
  }
  return total;
}
