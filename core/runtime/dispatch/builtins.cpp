#include "runtime/dispatch/builtins.h"

#include <ferrule/kernels/creation_kernel.h>

#include "runtime/dispatch/dispatch.h"
#include "runtime/dispatch/transfer.h"
#include "runtime/launch/profiler.h"
#include "runtime/tensor/dispatch_mode.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {

const Op& copy_op() {
  static const Op& op = *find_op("copy");
  return op;
}

const Op& cast_op() {
  static const Op& op = *find_op("cast");
  return op;
}

const Op& fill_op() {
  static const Op& op = *find_op("fill");
  return op;
}

Attrs fill_attrs(const Scalar& value) {
  Attrs attrs;
  FrFillAttrs& fields = attrs.as<FrFillAttrs>();
  fields.struct_size = FR_FILL_ATTRS_SIZE;
  fields.integer = value.integer;
  fields.real = value.real;
  fields.imag = value.imag;
  return attrs;
}

bool makes_own_scalar(const Scalar& value, DType dtype, Device& device) {
  if (device.is_host()) return true;
  const Tensor target = placeholder_for({}, dtype, device);
  return has_kernel({fill_op(), {}, fill_attrs(value), &target});
}

bool has_copy_kernel(const Tensor& source, const Tensor& target) {
  return target.numel() == 0 || has_kernel({copy_op(), {&source}, kNoAttrs, &target});
}

bool has_copy_kernel(const Tensor& source) {
  return has_copy_kernel(source, placeholder_for(source.shape, source.dtype, source.device()));
}

void copy_into(const Tensor& source, const Tensor& target) {
  dispatch({copy_op(), {&source}, kNoAttrs, &target});
}

Tensor contiguous_copy(const Tensor& tensor) {
  Tensor copy = empty(tensor.shape, tensor.dtype, tensor.device());
  copy_into(tensor, copy);
  return copy;
}

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype == dtype) return tensor;
  Tensor result = empty(tensor.shape, dtype, tensor.device());
  dispatch({cast_op(), {&tensor}, kNoAttrs, &result});
  return result;
}

void fill(const Tensor& target, const Scalar& value) {
  dispatch({fill_op(), {}, fill_attrs(value), &target});
}

Tensor scalar_tensor(const Scalar& value, DType dtype, Device& device) {
  const ProfileSpan hidden("scalar", device, dtype, Route::kTransfer);
  if (dispatch_mode.recorder == nullptr && !makes_own_scalar(value, dtype, device)) {
    return copy_to_device(scalar_tensor(value, dtype, embedder().host()), device);
  }
  Tensor tensor = empty({}, dtype, device);
  fill(tensor, value);
  return tensor;
}

}  // namespace ferrule
