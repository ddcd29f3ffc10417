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

// If not, a scalar operand is made on the host and uploaded.
bool makes_own_scalars(Device& device, DType dtype);

// Whether the device can copy any layout of this dtype by itself.
bool has_strided_copy(Device& device, DType dtype);

// `source` has the dtype of `target`, and broadcasts to its shape.
void copy_into(const Tensor& source, const Tensor& target);

Tensor contiguous_copy(const Tensor& tensor);

// The tensor itself, if it has that dtype already.
Tensor cast(const Tensor& tensor, DType dtype);

void fill(const Tensor& target, const Scalar& value);

// A tensor of rank 0. It is an operand and not an op, so creating it never counts as a fallback.
Tensor scalar_tensor(const Scalar& value, DType dtype, Device& device);

}  // namespace ferrule
