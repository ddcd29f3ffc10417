// GEMM (matrix multiplication): splits it among the threads, and picks a library for the dtype.
#pragma once

#include <algorithm>
#include <cstdint>

#include "funcs/base/matrix.h"
#include "funcs/base/parallel.h"

namespace ferrule::cpu {

// The cost of a GEMM, in the units of kGrainSize.
inline int64_t gemm_cost(int64_t m, int64_t n, int64_t k) {
  constexpr int64_t kEnough = kGrainSize * kMaxThreads;
  constexpr int64_t kPerCall = 256;
  return kPerCall + (std::min(m * n, kEnough) * std::min(k, kEnough) / 8);
}

// For a real, complex or unsigned T, with any strides and sizes. Uses the available threads.
template <class T>
void gemm(const GemmArgs<T>& args);

// A parallel_for over a batch of GEMMs, each costing `work`. Threads take whole GEMMs as far as the
// batch divides evenly, and each remaining GEMM is split among them all.
template <class Body>
void parallel_for_gemms(int64_t count, int64_t work, const Body& body) {
  const int64_t shared = work < 2 * kGrainSize ? 0 : count % available_threads();
  parallel_for(count - shared, work, body);
  body(count - shared, count);
}

}  // namespace ferrule::cpu
