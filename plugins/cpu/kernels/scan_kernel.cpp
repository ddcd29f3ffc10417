#include <ferrule/kernels/scan_kernel.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "funcs/base/parallel.h"
#include "funcs/base/tensor.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kColumns = 256;

// A running float32 sum would stall once it is 2**24 times its terms, so it is kept in double.
template <class Op, class T>
using Accumulator = std::conditional_t<
    std::is_same_v<Op, Add> && std::is_same_v<T, float>, double,
    std::conditional_t<std::is_same_v<Op, Add> && std::is_same_v<T, Complex64>, Complex128, T>>;

template <class Op, class T>
void scan_row(T* out, const T* x, int64_t length) {
  Accumulator<Op, T> total = out[0] = x[0];
  for (int64_t i = 1; i < length; ++i) {
    total = Op{}(total, Accumulator<Op, T>(x[i]));
    out[i] = static_cast<T>(total);
  }
}

// Scans `width` adjacent columns at once.
template <class Op, class T>
void scan_columns(T* out, const T* x, AxisSplit shape, int64_t width) {
  std::array<Accumulator<Op, T>, kColumns> totals;
  std::copy_n(x, width, totals.begin());
  std::copy_n(x, width, out);
  for (int64_t at = shape.inner; at < shape.length * shape.inner; at += shape.inner) {
    for (int64_t i = 0; i < width; ++i) {
      totals[i] = Op{}(totals[i], Accumulator<Op, T>(x[at + i]));
      out[at + i] = static_cast<T>(totals[i]);
    }
  }
}

template <class Op, class T>
void scan(const FrCall& call) {
  const AxisSplit shape(*call.inputs[0], attrs_of<FrScanAttrs>(call).axis);
  parallel_for_2d(shape.outer, shape.inner, shape.length,
                  [&](int64_t outer, int64_t begin, int64_t end) {
                    for (int64_t column = begin; column < end; column += kColumns) {
                      const int64_t first = (outer * shape.length * shape.inner) + column;
                      T* out = data<T>(*call.outputs[0]) + first;
                      const T* x = data<T>(*call.inputs[0]) + first;
                      if (shape.inner == 1) {
                        scan_row<Op>(out, x, shape.length);
                      } else {
                        scan_columns<Op>(out, x, shape, std::min(kColumns, end - column));
                      }
                    }
                  });
}

}  // namespace

extern "C" FrCode fr_cumulative_sum_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Numbers>(call, error, [&]<class T>() { scan<Add, T>(*call); });
}

extern "C" FrCode fr_cumulative_prod_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Numbers>(call, error, [&]<class T>() { scan<Multiply, T>(*call); });
}

FR_REGISTER_KERNELS(scan, registry) {
  FR_ADD_KERNEL(registry, cumulative_sum, Numbers::dtypes(), 0);
  FR_ADD_KERNEL(registry, cumulative_prod, Numbers::dtypes(), 0);
}

}  // namespace ferrule::cpu
