// The sums behind a mean and a variance. Call them inside with_simd().
#pragma once

#include <cstdint>

#include "funcs/loops/pairwise_reduce.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {

template <class T>
T sum_of(const T* x, int64_t length) {
  return pairwise_reduce<Add>(length, [=](int64_t i) { return x[i]; });
}

// Measuring the variance about the mean, in a second pass, avoids cancellation.
template <class T>
T squared_deviations(const T* x, int64_t length, T mean) {
  return pairwise_reduce<Add>(length, [=](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
}

}  // namespace ferrule::cpu
