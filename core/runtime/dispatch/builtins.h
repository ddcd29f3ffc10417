// The few ops that the runtime uses itself. Each goes through dispatch like any other.
#pragma once

#include "runtime/tensor/op_call.h"

namespace ferrule {

// A number as the fill op takes it. The tensor's dtype decides which fields count.
struct Scalar {
  static Scalar of(int64_t value) { return {value, static_cast<double>(value), 0}; }

  int64_t integer;
  double real;
  double imag;
};

const Op& copy_op();
const Op& cast_op();
const Op& fill_op();

Attrs fill_attrs(const Scalar& value);

// Whether a kernel takes the fill. If not, the scalar operand is made on the host and uploaded.
bool makes_own_scalar(const Scalar& value, DType dtype, Device& device);

// Whether copy_into would stay on the device, for two tensors of one shape and dtype.
bool has_copy_kernel(const Tensor& source, const Tensor& target);

// The same for contiguous_copy.
bool has_copy_kernel(const Tensor& source);

// `source` has the dtype of `target`, and broadcasts to its shape.
void copy_into(const Tensor& source, const Tensor& target);

Tensor contiguous_copy(const Tensor& tensor);

// The tensor itself, if it has that dtype already.
Tensor cast(const Tensor& tensor, DType dtype);

void fill(const Tensor& target, const Scalar& value);

// A tensor of rank 0. It is an operand and not an op, so creating it never counts as a fallback.
Tensor scalar_tensor(const Scalar& value, DType dtype, Device& device);

}  // namespace ferrule
