#include <ferrule/kernels/softmax_kernel.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "funcs/arithmetic.h"
#include "funcs/fold.h"
#include "funcs/parallel.h"
#include "funcs/simd.h"
#include "funcs/softmax.h"
#include "funcs/strided_copy.h"
#include "funcs/tensor.h"
#include "funcs/vector_math.h"

namespace ferrule::cpu {
namespace {

// `out` may be `x`.
template <class T>
void log_softmax_row(T* out, const T* x, int64_t length) {
  with_simd<T>([=] {
    const T peak = fold<Largest>(length, [=](int64_t i) { return x[i]; });
    // Each peak adds exactly 1 to the sum. Counting those apart keeps the rest from being lost.
    const T peaks = fold<Add>(length, [=](int64_t i) { return x[i] == peak ? T{1} : T{0}; });
    const T rest = fold<Add>(length, [=](int64_t i) {
      const T shifted = x[i] - peak;
      const T term = math::exp_of_negative(shifted);
      return shifted == 0 ? T{0} : term;
    });
    const T log_sum = std::log1p(rest + (peaks - 1));
    CPU_INDEPENDENT
    for (int64_t i = 0; i < length; ++i) out[i] = (x[i] - peak) - log_sum;
  });
}

template <class T>
using RowFunction = void (*)(T* out, const T* x, int64_t length);

constexpr int64_t kWorkPerElement = 4;

template <class T>
void along_rows(T* out, const T* x, AroundAxis shape, RowFunction<T> apply) {
  parallel_for(shape.outer, shape.length * kWorkPerElement, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      apply(out + (row * shape.length), x + (row * shape.length), shape.length);
    }
  });
}

// Turns a few columns at a time into rows, and back.
template <class T>
void along_columns(T* out, T* x, AroundAxis shape, RowFunction<T> apply) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t width = std::min<int64_t>(shape.inner, 16);
  const int64_t blocks = ceil_div(shape.inner, width);
  const int64_t work = width * shape.length * kWorkPerElement;
  parallel_for(shape.outer * blocks, work, [&](int64_t begin, int64_t end) {
    std::vector<T> rows(width * shape.length);
    const Plane packed = {reinterpret_cast<std::byte*>(rows.data()), shape.length * kSize, kSize};
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % blocks * width;
      const int64_t count = std::min(width, shape.inner - column);
      const auto columns_of = [&](T* tensor) {
        T* start = tensor + (task / blocks * shape.length * shape.inner) + column;
        return Plane{reinterpret_cast<std::byte*>(start), kSize, shape.inner * kSize};
      };
      copy_plane(packed, columns_of(x), count, shape.length, kSize);
      for (int64_t i = 0; i < count; ++i) {
        apply(&rows[i * shape.length], &rows[i * shape.length], shape.length);
      }
      copy_plane(columns_of(out), packed, count, shape.length, kSize);
    }
  });
}

template <class T>
void along_axis(const FrCall& call, RowFunction<T> apply) {
  const AroundAxis shape(*call.inputs[0], attrs_of<FrSoftmaxAttrs>(call).axis);
  T* x = data<T>(*call.inputs[0]);
  T* out = data<T>(*call.outputs[0]);
  if (shape.inner == 1) {
    along_rows(out, x, shape, apply);
  } else {
    along_columns(out, x, shape, apply);
  }
}

}  // namespace

extern "C" FrCode fr_softmax_kernel(const FrCall* call, FrError* error) {
  return launch<Reals>(call, error, [&]<class T>() { along_axis<T>(*call, softmax_row<T>); });
}

extern "C" FrCode fr_log_softmax_kernel(const FrCall* call, FrError* error) {
  return launch<Reals>(call, error, [&]<class T>() { along_axis<T>(*call, log_softmax_row<T>); });
}

FR_REGISTER_KERNELS(softmax, registry) {
  FR_ADD_KERNEL(registry, softmax, Reals::dtypes(), 0);
  FR_ADD_KERNEL(registry, log_softmax, Reals::dtypes(), 0);
}

}  // namespace ferrule::cpu
