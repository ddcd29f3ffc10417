// Softmax and the norms.
#pragma once

#include <ferrule/kernels/norm_kernel.h>
#include <ferrule/kernels/softmax_kernel.h>

#include "ops/infer.h"
#include "ops/row.h"

namespace ferrule::ops {

void infer_softmax(auto& ctx) {
  checked_axis(attrs_of<FrSoftmaxAttrs>(ctx).axis, ctx.input(0));
  promote_inputs(ctx, kAsRealFloat);
  ctx.add_output(ctx.input(0).shape, ctx.dtype);
}

void finish_norm(auto& ctx, double eps) {
  FR_CHECK(eps >= 0, kArgument, "eps must be at least 0, not ", eps);
  promote_inputs(ctx, kAsRealFloat);
  ctx.add_output(ctx.input(0).shape, ctx.dtype);
}

void infer_layer_norm(auto& ctx) {
  const auto& x = ctx.input(0);
  FR_CHECK(x.rank() >= 1, kArgument, "x needs at least one axis");
  check_vector(ctx.optional_input(1), "weight", x.shape.back(), "elements on the last axis of x");
  check_vector(ctx.optional_input(2), "bias", x.shape.back(), "elements on the last axis of x");
  finish_norm(ctx, attrs_of<FrLayerNormAttrs>(ctx).eps);
}

void infer_rms_norm(auto& ctx) {
  const auto& x = ctx.input(0);
  FR_CHECK(x.rank() >= 1, kArgument, "x needs at least one axis");
  check_vector(ctx.optional_input(1), "weight", x.shape.back(), "elements on the last axis of x");
  finish_norm(ctx, attrs_of<FrRmsNormAttrs>(ctx).eps);
}

void infer_group_norm(auto& ctx) {
  const auto& x = ctx.input(0);
  const auto& attrs = attrs_of<FrGroupNormAttrs>(ctx);
  FR_CHECK(x.rank() >= 2, kArgument, "x must be (N, C, ...), not ", x.shape);
  FR_CHECK(attrs.groups > 0 && x.shape[1] % attrs.groups == 0, kArgument,
           "cannot split the channels of shape ", x.shape, " into ", attrs.groups, " groups");
  check_vector(ctx.optional_input(1), "weight", x.shape[1], "channels");
  check_vector(ctx.optional_input(2), "bias", x.shape[1], "channels");
  finish_norm(ctx, attrs.eps);
}

void infer_batch_norm(auto& ctx) {
  const auto& x = ctx.input(0);
  FR_CHECK(x.rank() >= 2, kArgument, "x must be (N, C, ...), not ", x.shape);
  check_vector(&ctx.input(1), "mean", x.shape[1], "channels");
  check_vector(&ctx.input(2), "variance", x.shape[1], "channels");
  check_vector(ctx.optional_input(3), "weight", x.shape[1], "channels");
  check_vector(ctx.optional_input(4), "bias", x.shape[1], "channels");
  finish_norm(ctx, attrs_of<FrBatchNormAttrs>(ctx).eps);
}

inline constexpr std::array kSoftmaxFields{FIELD(FrSoftmaxAttrs, axis)};
inline constexpr std::array kLayerNormFields{FIELD(FrLayerNormAttrs, eps)};
inline constexpr std::array kRmsNormFields{FIELD(FrRmsNormAttrs, eps)};
inline constexpr std::array kGroupNormFields{FIELD(FrGroupNormAttrs, groups),
                                             FIELD(FrGroupNormAttrs, eps)};
inline constexpr std::array kBatchNormFields{FIELD(FrBatchNormAttrs, eps)};

template <class T>
constexpr auto kNormalizationOps = std::to_array<Row<T>>({
    {OP(softmax), "x -> out", infer_softmax, kNormwise, kSoftmaxFields},
    {OP(log_softmax), "x -> out", infer_softmax, kNormwise, kSoftmaxFields},
    {OP(layer_norm), "x, weight?, bias? -> out", infer_layer_norm, kNormwise, kLayerNormFields},
    {OP(rms_norm), "x, weight? -> out", infer_rms_norm, kNormwiseComposite, kRmsNormFields},
    {OP(group_norm), "x, weight?, bias? -> out", infer_group_norm, kNormwiseComposite,
     kGroupNormFields},
    {OP(batch_norm), "x, mean, variance, weight?, bias? -> out", infer_batch_norm, kNormwise,
     kBatchNormFields},
});

}  // namespace ferrule::ops
