// Convolution and transposed convolution, alone and with a fused epilogue.
#pragma once

#include <ferrule/kernels/conv_kernel.h>
#include <ferrule/kernels/conv_transpose_kernel.h>
#include <ferrule/kernels/fused_kernel.h>

#include "ops/row.h"
#include "ops/sliding_window.h"

namespace ferrule::ops {

// Checks the shapes of x and w, and returns the output's batch and channel axes.
template <class T>
typename T::Dims begin_convolution(BasicInferContext<T>& ctx, int64_t groups, bool transposed) {
  const T& x = ctx.input(0);
  const T& w = ctx.input(1);
  const auto shapes = [&] { return str_cat(" (x is ", x.shape, ", w is ", w.shape, ')'); };
  FR_CHECK(w.rank() == checked_spatial_rank(x) + 2, kArgument, "x and w differ in rank", shapes());
  FR_CHECK(w.numel() > 0, kArgument, "w is empty", shapes());
  check_window_param("groups", groups, 1);
  FR_CHECK(w.shape[0] % groups == 0, kArgument, "the ", w.shape[0],
           " channels on axis 0 of w do not split into ", groups, " groups", shapes());
  FR_CHECK(w.shape[1] <= kMaxBytes / groups, kArgument, "w is too large", shapes());

  const auto in_channels = transposed ? w.shape[0] : w.shape[1] * groups;
  const auto out_channels = transposed ? w.shape[1] * groups : w.shape[0];
  FR_CHECK(x.shape[1] == in_channels, kArgument, "x has ", x.shape[1], " channels but w expects ",
           in_channels, shapes());
  return {x.shape[0], out_channels};
}

// Checks the bias, promotes the inputs, and adds the output.
void finish_convolution(auto& ctx, const auto& shape) {
  check_vector(ctx.optional_input(2), "bias", shape[1], "output channels");
  promote_inputs(ctx, kRealFloat);
  ctx.add_output(shape, ctx.dtype);
}

auto conv_shape(auto& ctx, const auto& attrs) {
  const auto& x = ctx.input(0);
  auto shape = begin_convolution(ctx, attrs.groups, false);
  for (size_t axis = 0; axis < x.rank() - 2; ++axis) {
    shape.push_back(output_length(attrs, x, axis, ctx.input(1).shape[axis + 2], false));
  }
  return shape;
}

template <class Struct>
void infer_conv(auto& ctx) {
  finish_convolution(ctx, conv_shape(ctx, attrs_of<Struct>(ctx)));
}

template <class Struct>
void infer_conv_transpose(auto& ctx) {
  const Struct& attrs = attrs_of<Struct>(ctx);
  const auto& x = ctx.input(0);
  auto shape = begin_convolution(ctx, attrs.groups, true);
  for (size_t axis = 0; axis < x.rank() - 2; ++axis) {
    const auto span = dilated_window(attrs, axis, ctx.input(1).shape[axis + 2], -kMaxWindowParam);
    check_window_param("a spatial length", x.shape[axis + 2], 1);
    const auto uncropped = (x.shape[axis + 2] - 1) * attrs.stride[axis] + span;
    shape.push_back(uncropped - attrs.pad_before[axis] - attrs.pad_after[axis]);
    FR_CHECK(shape.back() > 0, kArgument, "the padding cuts away all ", uncropped,
             " positions of axis ", axis + 2, " (x is ", x.shape, ')');
  }
  finish_convolution(ctx, shape);
}

void infer_fused_conv(auto& ctx) {
  infer_conv<FrFusedConvAttrs>(ctx);
  check_epilogue(ctx, attrs_of<FrFusedConvAttrs>(ctx).activation);
}

void infer_fused_conv_transpose(auto& ctx) {
  infer_conv_transpose<FrFusedConvAttrs>(ctx);
  check_epilogue(ctx, attrs_of<FrFusedConvAttrs>(ctx).activation);
}

template <class Struct>
inline constexpr std::array kConvFields{FIELD(Struct, stride), FIELD(Struct, dilation),
                                        FIELD(Struct, pad_before), FIELD(Struct, pad_after),
                                        FIELD(Struct, groups)};

inline constexpr std::array kFusedConvFields{
    FIELD(FrFusedConvAttrs, stride),     FIELD(FrFusedConvAttrs, dilation),
    FIELD(FrFusedConvAttrs, pad_before), FIELD(FrFusedConvAttrs, pad_after),
    FIELD(FrFusedConvAttrs, groups),     FIELD(FrFusedConvAttrs, activation)};

template <class T>
constexpr auto kConvolutionOps = std::to_array<Row<T>>({
    {OP(conv), "x, w, bias? -> out", infer_conv<FrConvAttrs>, kContraction,
     kConvFields<FrConvAttrs>},
    {OP(conv_transpose), "x, w, bias? -> out", infer_conv_transpose<FrConvTransposeAttrs>,
     kContraction, kConvFields<FrConvTransposeAttrs>},
    {OP(fused_conv), "x, w, bias?, residual? -> out", infer_fused_conv, kContraction,
     kFusedConvFields},
    {OP(fused_conv_transpose), "x, w, bias?, residual? -> out", infer_fused_conv_transpose,
     kContraction, kFusedConvFields},
});

}  // namespace ferrule::ops
