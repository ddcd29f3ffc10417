// Reductions and scans. A reduction keeps each reduced axis, with length 1.
#pragma once

#include <ferrule/kernels/argmax_kernel.h>
#include <ferrule/kernels/reduce_as_kernel.h>
#include <ferrule/kernels/reduce_kernel.h>
#include <ferrule/kernels/scan_kernel.h>
#include <ferrule/kernels/var_mean_kernel.h>

#include "ops/infer.h"
#include "ops/row.h"

namespace ferrule::ops {

auto reduced_shape(const auto& x, uint64_t axes) {
  FR_CHECK(axes >> x.rank() == 0, kArgument, "shape ", x.shape, " lacks an axis to reduce");
  auto shape = x.shape;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if ((axes >> axis & 1) != 0) shape[axis] = 1;
  }
  return shape;
}

void check_axes_not_empty(const auto& x, uint64_t axes) {
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    FR_CHECK((axes >> axis & 1) == 0 || x.shape[axis] > 0, kArgument, "axis ", axis, " of shape ",
             x.shape, " is empty, so there is no element to choose");
  }
}

// For a reduction with an identity, which is its result over no elements.
template <int64_t kIdentity>
void infer_reduce(auto& ctx) {
  set_promoted_dtype(ctx, kNumber);
  ctx.value_if_empty = kIdentity;
  ctx.add_output(reduced_shape(ctx.input(0), attrs_of<FrReduceAttrs>(ctx).axes), ctx.dtype);
}

void infer_min_max(auto& ctx) {
  const uint64_t axes = attrs_of<FrReduceAttrs>(ctx).axes;
  set_promoted_dtype(ctx, kOrdered);
  check_axes_not_empty(ctx.input(0), axes);
  ctx.add_output(reduced_shape(ctx.input(0), axes), ctx.dtype);
}

void infer_arg_min_max(auto& ctx) {
  const auto& x = ctx.input(0);
  const uint64_t axes = uint64_t{1} << checked_axis(attrs_of<FrArgmaxAttrs>(ctx).axis, x);
  set_promoted_dtype(ctx, kOrdered);
  check_axes_not_empty(x, axes);
  ctx.add_output(reduced_shape(x, axes), DType::kInt64);
}

void infer_reduce_as(auto& ctx) {
  const auto& from = ctx.input(0).shape;
  const auto& to = ctx.out().shape;
  FR_CHECK(broadcast_shapes(to, from) == from, kArgument, "the target's shape ", to,
           " does not broadcast to x's shape ", from);
  set_promoted_dtype(ctx, kNumber);
  ctx.value_if_empty = 0;
  ctx.add_output(to, ctx.dtype);
}

void infer_var_mean(auto& ctx) {
  const auto& x = ctx.input(0);
  const auto shape = reduced_shape(x, attrs_of<FrVarMeanAttrs>(ctx).axes);
  FR_CHECK(x.numel() > 0 || element_count(shape) == 0, kArgument, "shape ", x.shape,
           " has no elements to average");
  promote_inputs(ctx, kAsRealFloat);
  ctx.add_output(shape, ctx.dtype);
  ctx.add_output(shape, ctx.dtype);
}

void infer_scan(auto& ctx) {
  checked_axis(attrs_of<FrScanAttrs>(ctx).axis, ctx.input(0));
  set_promoted_dtype(ctx, kNumber);
  ctx.add_output(ctx.input(0).shape, ctx.dtype);
}

inline constexpr std::array kReduceFields{FIELD(FrReduceAttrs, axes)};
inline constexpr std::array kArgmaxFields{FIELD(FrArgmaxAttrs, axis)};
inline constexpr std::array kVarMeanFields{FIELD(FrVarMeanAttrs, axes),
                                           FIELD(FrVarMeanAttrs, correction)};
inline constexpr std::array kScanFields{FIELD(FrScanAttrs, axis)};

template <class T>
constexpr auto kReductionOps = std::to_array<Row<T>>({
    {PRIMITIVE(sum), "x -> out", infer_reduce<0>, kSumsTerms, kReduceFields},
    {OP(prod), "x -> out", infer_reduce<1>, kNormwise, kReduceFields},
    {PRIMITIVE(max), "x -> out", infer_min_max, {}, kReduceFields},
    {OP(min), "x -> out", infer_min_max, {}, kReduceFields},
    {OP(argmax), "x -> out", infer_arg_min_max, {}, kArgmaxFields},
    {OP(argmin), "x -> out", infer_arg_min_max, {}, kArgmaxFields},
    {OP(reduce_as), "x -> out", infer_reduce_as, Traits{.needs_out = true, .sums_terms = true}},
    {OP(var_mean), "x -> variance, mean", infer_var_mean, kNormwiseComposite, kVarMeanFields},
    {OP(cumulative_sum), "x -> out", infer_scan, kSumsTerms, kScanFields},
    {OP(cumulative_prod), "x -> out", infer_scan, kNormwise, kScanFields},
});

}  // namespace ferrule::ops
