// Batches of matrices, and the loop over a batch that the linalg kernels share.
#pragma once

#include <ferrule/extension.h>

#include <cstdint>
#include <functional>

#include "funcs/base/dtypes.h"
#include "funcs/base/matrix.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/strided_copy.h"

namespace ferrule::cpu {

// A tensor of shape (..., rows, columns), with any strides.
template <class T>
struct BatchedMatrix {
  explicit BatchedMatrix(const FrTensor& whole)
      : tensor(whole), rows(whole.shape[whole.rank - 2]), columns(whole.shape[whole.rank - 1]) {}

  // `index` is a flat row-major index over the batch axes.
  Matrix<T> operator[](int64_t index) const {
    const int row_axis = tensor.rank - 2;
    T* start = data<T>(tensor);
    for (int axis = row_axis - 1; axis > 0; --axis) {
      start += (index % tensor.shape[axis]) * tensor.strides[axis];
      index /= tensor.shape[axis];
    }
    return {start + (index * tensor.strides[0]), rows, columns, tensor.strides[row_axis],
            tensor.strides[row_axis + 1]};
  }

  const FrTensor& tensor;
  int64_t rows;
  int64_t columns;
};

// Processes one matrix of the batch, and returns its LAPACK info.
using MatrixTask = std::function<int32_t(int64_t index)>;

// Fills the call's first output with the info of each matrix. Small matrices are divided among the
// threads, and a large one uses them all. Each thread calls `prepare` once, which allocates that
// thread's workspace and then calls `run(task)`.
using RunTask = std::function<void(const MatrixTask&)>;
void for_each_matrix(const FrCall& call, const std::function<void(const RunTask& run)>& prepare);

// Defines an op's kernel from `op<T>(call, first_input, run)`, which is the `prepare` above.
#define CPU_MATRIX_KERNEL(op)                                                 \
  extern "C" FrCode fr_##op##_kernel(const FrCall* call, FrError* error) {    \
    return dispatch_kernel<Floats>(call, error, [&]<class T>() {              \
      const BatchedMatrix<const T> a(*call->inputs[0]);                       \
      for_each_matrix(*call, [&](const RunTask& run) { op(*call, a, run); }); \
    });                                                                       \
  }

}  // namespace ferrule::cpu
