#include "ops/infer.h"

#include <ferrule/kernels/fused_kernel.h>

namespace ferrule::ops {

void set_dtype(InferContext& op, DType dtype, const Domain& domain) {
  if (domain.floats_integers && !is_floating(dtype)) dtype = op.default_float();
  FR_CHECK(domain.lowest <= kind_of(dtype) && kind_of(dtype) <= domain.highest, kDType, "takes ",
           domain.description, " arrays, not ", dtype);
  op.dtype = dtype;
}

void promote_inputs(InferContext& op, const Domain& domain, size_t first) {
  DType dtype = op.input(first).dtype;
  for (size_t index = first + 1; index < op.input_count(); ++index) {
    const Tensor* input = op.optional_input(index);
    if (input != nullptr && input->dtype != dtype) dtype = promote(dtype, input->dtype);
  }
  set_dtype(op, dtype, domain);
}

void unify_inputs(InferContext& op, const Domain& domain) {
  promote_inputs(op, domain);
  for (size_t index = 0; index < op.input_count(); ++index) {
    if (const Tensor* input = op.optional_input(index)) op.convert(index, op.dtype, input->shape);
  }
}

void refuse_half_precision(const InferContext& op) {
  FR_CHECK(op.dtype != DType::kFloat16 && op.dtype != DType::kBFloat16, kDType, "does not take ",
           op.dtype, "; convert it to float32");
}

size_t checked_axis(int64_t axis, const Tensor& x) {
  FR_CHECK(axis >= 0 && axis < std::ssize(x.shape), kArgument, "shape ", x.shape, " has no axis ",
           axis);
  return static_cast<size_t>(axis);
}

void check_vector(const Tensor* vector, const char* name, int64_t length, const char* things) {
  FR_CHECK(vector == nullptr || vector->shape == Dims{length}, kArgument, name, " has shape ",
           vector->shape, " but there are ", length, ' ', things);
}

void check_shape_of(const Tensor* tensor, const char* name, const Dims& shape) {
  FR_CHECK(tensor == nullptr || tensor->shape == shape, kArgument, name, " must have shape ", shape,
           ", not ", tensor->shape);
}

void check_epilogue(const InferContext& op, int64_t activation) {
  check_shape_of(op.optional_input(3), "the residual", op.outputs[0].shape);
  FR_CHECK(activation >= FR_ACTIVATION_NONE && activation <= FR_ACTIVATION_TANH, kArgument,
           "there is no activation ", activation);
}

}  // namespace ferrule::ops
