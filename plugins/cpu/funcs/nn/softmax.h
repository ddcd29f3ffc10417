// The softmax of one row.
#pragma once

#include <cstdint>

#include "funcs/base/simd.h"
#include "funcs/loops/pairwise_reduce.h"
#include "funcs/math/arithmetic.h"
#include "funcs/math/vector_math.h"

namespace ferrule::cpu {

// Cheaper than Maximum, as it skips NaN. A NaN still propagates to its whole row, through the sum.
struct MaximumIgnoringNan : Maximum {
  template <class T>
  T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

// `out` may alias `x`.
template <class T>
void softmax_row(T* out, const T* x, int64_t length) {
  with_simd<T>([=] {
    const T row_max = pairwise_reduce<MaximumIgnoringNan>(length, [=](int64_t i) { return x[i]; });
    CPU_IVDEP
    for (int64_t i = 0; i < length; ++i) out[i] = math::exp_of_negative(x[i] - row_max);
    const T scale = 1 / pairwise_reduce<Add>(length, [=](int64_t i) { return out[i]; });
    for (int64_t i = 0; i < length; ++i) out[i] *= scale;
  });
}

}  // namespace ferrule::cpu
