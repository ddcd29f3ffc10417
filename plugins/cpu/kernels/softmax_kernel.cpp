#include <ferrule/kernels/softmax_kernel.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/pairwise_reduce.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/math/arithmetic.h"
#include "funcs/math/vector_math.h"
#include "funcs/nn/softmax.h"

namespace ferrule::cpu {
namespace {

// `out` may alias `x`.
template <class T>
void log_softmax_row(T* out, const T* x, int64_t length) {
  with_simd<T>([=] {
    const T row_max = pairwise_reduce<MaximumIgnoringNan>(length, [=](int64_t i) { return x[i]; });
    // Each maximum adds exactly 1 to the sum. Counting those apart keeps the small terms accurate.
    const T max_count =
        pairwise_reduce<Add>(length, [=](int64_t i) { return x[i] == row_max ? T{1} : T{0}; });
    const T rest = pairwise_reduce<Add>(length, [=](int64_t i) {
      const T shifted = x[i] - row_max;
      const T term = math::exp_of_negative(shifted);
      return shifted == 0 ? T{0} : term;
    });
    const T log_sum = std::log1p(rest + (max_count - 1));
    CPU_IVDEP
    for (int64_t i = 0; i < length; ++i) out[i] = (x[i] - row_max) - log_sum;
  });
}

template <class T>
using RowFunction = void (*)(T* out, const T* x, int64_t length);

constexpr int64_t kWorkPerElement = 4;

template <class T>
void along_rows(T* out, const T* x, AxisSplit shape, RowFunction<T> apply) {
  parallel_for(shape.outer, shape.length * kWorkPerElement, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      apply(out + (row * shape.length), x + (row * shape.length), shape.length);
    }
  });
}

// Transposes a few columns at a time into contiguous rows, and back.
template <class T>
void along_columns(T* out, T* x, AxisSplit shape, RowFunction<T> apply) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t width = std::min<int64_t>(shape.inner, 16);
  const int64_t blocks = ceil_div(shape.inner, width);
  const int64_t work = width * shape.length * kWorkPerElement;
  parallel_for(shape.outer * blocks, work, [&](int64_t begin, int64_t end) {
    std::vector<T> rows(width * shape.length);
    const ByteMatrix packed = {reinterpret_cast<std::byte*>(rows.data()), shape.length * kSize,
                               kSize};
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % blocks * width;
      const int64_t count = std::min(width, shape.inner - column);
      const auto columns_of = [&](T* tensor) {
        T* start = tensor + (task / blocks * shape.length * shape.inner) + column;
        return ByteMatrix{reinterpret_cast<std::byte*>(start), kSize, shape.inner * kSize};
      };
      copy_2d(packed, columns_of(x), count, shape.length, kSize);
      for (int64_t i = 0; i < count; ++i) {
        apply(&rows[i * shape.length], &rows[i * shape.length], shape.length);
      }
      copy_2d(columns_of(out), packed, count, shape.length, kSize);
    }
  });
}

template <class T>
void along_axis(const FrCall& call, RowFunction<T> apply) {
  const AxisSplit shape(*call.inputs[0], attrs_of<FrSoftmaxAttrs>(call).axis);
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
  return dispatch_kernel<Reals>(call, error,
                                [&]<class T>() { along_axis<T>(*call, softmax_row<T>); });
}

extern "C" FrCode fr_log_softmax_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error,
                                [&]<class T>() { along_axis<T>(*call, log_softmax_row<T>); });
}

FR_REGISTER_KERNELS(softmax, registry) {
  FR_ADD_KERNEL(registry, softmax, Reals::dtypes(), 0);
  FR_ADD_KERNEL(registry, log_softmax, Reals::dtypes(), 0);
}

}  // namespace ferrule::cpu
