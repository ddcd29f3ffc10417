#include <ferrule/kernels/matmul_kernel.h>

#include <array>
#include <type_traits>

#include "funcs/base/dtypes.h"
#include "funcs/base/parallel.h"
#include "funcs/base/tensor.h"
#include "funcs/blas/gemm.h"
#include "funcs/loops/loop_nest.h"

namespace ferrule::cpu {
namespace {

// Signed integers use the unsigned GEMM, since wrapping arithmetic gives the same bits.
template <class T>
using Element = std::conditional_t<Integer<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

template <class T>
void matmul(const FrTensor& out, const FrTensor& a, const FrTensor& b) {
  const uint64_t leading_axes = (uint64_t{1} << (out.rank - 2)) - 1;
  const LoopNest batch = LoopNest::over(std::array{&out, &a, &b}, leading_axes);
  const auto args_at = [&](const Offsets& at) {
    GemmArgs<T> args = {matrix_of<const T>(a, at[1]), matrix_of<const T>(b, at[2]),
                        matrix_of<T>(out, at[0])};
    // The runtime may give any stride to an axis of length 1.
    args.c.column_stride = 1;
    return args;
  };

  // If b is broadcast over the batch, and the rows of a are evenly spaced, this is one tall GEMM.
  GemmArgs<T> first = args_at({});
  const Loop& inner = batch.loops[0];
  if (batch.depth == 1 && inner.stride[2] == 0) {
    const int64_t step = inner.stride[1] / element_size(a);
    if (first.a.rows == 1) first.a.row_stride = step;
    if (step == first.a.rows * first.a.row_stride) {
      first.a.rows = first.c.rows *= inner.length;
      first.c.row_stride = first.c.columns;
      gemm(first);
      return;
    }
  }

  const int64_t work = gemm_cost(first.c.rows, first.c.columns, first.a.columns);
  parallel_for_gemms(batch.count(), work, [&](int64_t begin, int64_t end) {
    for (LoopIterator cursor(batch, begin); begin < end; ++begin, cursor.advance()) {
      gemm(args_at(cursor.offsets()));
    }
  });
}

}  // namespace

extern "C" FrCode fr_matmul_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Numbers>(call, error, [&]<class T>() {
    matmul<Element<T>>(*call->outputs[0], *call->inputs[0], *call->inputs[1]);
  });
}

FR_REGISTER_KERNELS(matmul, registry) {
  FR_ADD_KERNEL(registry, matmul, Numbers::dtypes(), FR_STRIDED_INPUTS);
}

}  // namespace ferrule::cpu
