// The softmax of one row, which attention needs too.
#pragma once

#include <cstdint>

#include "funcs/arithmetic.h"
#include "funcs/fold.h"
#include "funcs/simd.h"
#include "funcs/vector_math.h"

namespace ferrule::cpu {

// Cheaper than Maximum, as it skips NaN. A NaN still spoils its row, by way of the sum.
struct Largest : Maximum {
  template <class T>
  T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

// `out` may be `x`.
template <class T>
void softmax_row(T* out, const T* x, int64_t length) {
  with_simd<T>([=] {
    const T peak = fold<Largest>(length, [=](int64_t i) { return x[i]; });
    CPU_INDEPENDENT
    for (int64_t i = 0; i < length; ++i) out[i] = math::exp_of_negative(x[i] - peak);
    const T scale = 1 / fold<Add>(length, [=](int64_t i) { return out[i]; });
    for (int64_t i = 0; i < length; ++i) out[i] *= scale;
  });
}

}  // namespace ferrule::cpu
