// Accessors for the tensors and attributes of a kernel call.
#pragma once

#include <ferrule/extension.h>

#include <cstddef>
#include <cstdint>

#include "funcs/base/error.h"
#include "funcs/base/matrix.h"

namespace ferrule::cpu {

inline std::byte* address(FrBuffer buffer) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): this plugin's buffers are addresses.
  return reinterpret_cast<std::byte*>(static_cast<uintptr_t>(buffer));
}

// The first element, which is aligned only to T.
template <class T = std::byte>
T* data(const FrTensor& tensor) {
  return reinterpret_cast<T*>(address(tensor.buffer) + tensor.offset);
}

// An optional input of an FrCall or an FrNode.
template <class Op>
const FrTensor* input_or_null(const Op& op, int index) {
  return index < op.input_count ? op.inputs[index] : nullptr;
}

// The first element of an optional input, or null if it is absent.
template <class T>
const T* optional_input(const FrCall& call, int index) {
  const FrTensor* input = input_or_null(call, index);
  return input != nullptr ? data<T>(*input) : nullptr;
}

// The last two axes as a matrix, starting `offset` bytes from the first element.
template <class T>
Matrix<T> matrix_of(const FrTensor& tensor, int64_t offset = 0) {
  const int row_axis = tensor.rank - 2;
  return {reinterpret_cast<T*>(data(tensor) + offset), tensor.shape[row_axis],
          tensor.shape[row_axis + 1], tensor.strides[row_axis], tensor.strides[row_axis + 1]};
}

template <class Attrs, class Op>
const Attrs& attrs_of(const Op& call) {
  return *static_cast<const Attrs*>(call.attrs);
}

inline int64_t element_size(const FrTensor& tensor) { return fr_dtype_size(tensor.dtype); }

// A contiguous tensor's shape, collapsed to (outer, length, inner) around one axis.
struct AxisSplit {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  AxisSplit(const FrTensor& tensor, int64_t axis) {
    for (int i = 0; i < tensor.rank; ++i) {
      if (i < axis) outer *= tensor.shape[i];
      if (i == axis) length = tensor.shape[i];
      if (i > axis) inner *= tensor.shape[i];
    }
  }
};

// Dispatches a kernel on dtype, and turns exceptions into codes. Calls `body.operator()<T>()`,
// where T is the type of the first input or, if there is none, of the output.
template <class Types, class Body>
FrCode dispatch_kernel(const FrCall* call, FrError* error, const Body& body) {
  const FrTensor* first = call->input_count > 0 ? call->inputs[0] : call->outputs[0];
  return catch_errors(error, [&] { Types::dispatch(first->dtype, body); });
}

}  // namespace ferrule::cpu
