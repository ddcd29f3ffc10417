// Ops that rescale a tensor and keep its shape.
#include <ferrule/kernels/norm_kernel.h>
#include <ferrule/kernels/softmax_kernel.h>

#include "ops/infer.h"

namespace ferrule::ops {
namespace {

void softmax(InferContext& op) {
  checked_axis(op.attrs<FrSoftmaxAttrs>().axis, op.input(0));
  unify_inputs(op, kAsRealFloat);
  op.returns(op.input(0).shape, op.dtype);
}

void finish_norm(InferContext& op, double eps) {
  FR_CHECK(eps >= 0, kArgument, "eps must be at least 0, not ", eps);
  unify_inputs(op, kAsRealFloat);
  op.returns(op.input(0).shape, op.dtype);
}

void layer_norm(InferContext& op) {
  const Tensor& x = op.input(0);
  FR_CHECK(x.rank() >= 1, kArgument, "x needs at least one axis");
  check_vector(op.optional_input(1), "weight", x.shape.back(), "elements on the last axis of x");
  check_vector(op.optional_input(2), "bias", x.shape.back(), "elements on the last axis of x");
  finish_norm(op, op.attrs<FrLayerNormAttrs>().eps);
}

void batch_norm(InferContext& op) {
  const Tensor& x = op.input(0);
  FR_CHECK(x.rank() >= 2, kArgument, "x must be (N, C, ...), not ", x.shape);
  check_vector(&op.input(1), "mean", x.shape[1], "channels");
  check_vector(&op.input(2), "variance", x.shape[1], "channels");
  check_vector(op.optional_input(3), "weight", x.shape[1], "channels");
  check_vector(op.optional_input(4), "bias", x.shape[1], "channels");
  finish_norm(op, op.attrs<FrBatchNormAttrs>().eps);
}

constexpr std::array kSoftmaxFields{FIELD(FrSoftmaxAttrs, axis)};
constexpr std::array kLayerNormFields{FIELD(FrLayerNormAttrs, eps)};
constexpr std::array kBatchNormFields{FIELD(FrBatchNormAttrs, eps)};

}  // namespace

std::vector<Op> normalization_ops() {
  return {
      {DECLARED(softmax), 1, softmax, kSoftmaxFields},
      {DECLARED(log_softmax), 1, softmax, kSoftmaxFields},
      {DECLARED(layer_norm), 3, layer_norm, kLayerNormFields},
      {DECLARED(batch_norm), 5, batch_norm, kBatchNormFields},
  };
}

}  // namespace ferrule::ops
