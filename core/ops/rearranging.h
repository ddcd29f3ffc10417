// Concatenation, padding and resizing.
#pragma once

#include <ferrule/kernels/concat_kernel.h>
#include <ferrule/kernels/pad_kernel.h>
#include <ferrule/kernels/resize_kernel.h>

#include "ops/infer.h"
#include "ops/row.h"

namespace ferrule::ops {

// The runtime has no way to make these ops' results from an empty input, so callers leave it out.
void check_no_input_is_empty(const auto& ctx) {
  if (ctx.outputs[0].numel() == 0) return;
  for (size_t index = 0; index < ctx.input_count(); ++index) {
    const auto* input = ctx.optional_input(index);
    FR_CHECK(input == nullptr || input->numel() > 0, kArgument, "argument ", index + 1,
             " is empty, with shape ", input->shape, ", but the result is not");
  }
}

void infer_concat(auto& ctx) {
  const auto& first = ctx.input(0).shape;
  const size_t axis = checked_axis(attrs_of<FrConcatAttrs>(ctx).axis, ctx.input(0));
  auto shape = first;
  for (size_t index = 1; index < ctx.input_count(); ++index) {
    if (index > 1 && ctx.optional_input(index) == nullptr) continue;
    FR_CHECK(ctx.optional_input(index - 1), kArgument, "argument ", index + 1, " follows a None");
    const auto& part = ctx.input(index).shape;
    auto expected = first;
    if (part.size() == first.size()) expected[axis] = part[axis];
    FR_CHECK(part == expected, kArgument, "shapes ", first, " and ", part,
             " must agree on every axis but ", axis);
    shape[axis] += part[axis];
    check_shape(shape, 1);  // Before the sum can overflow.
  }
  promote_inputs(ctx, kAny);
  ctx.add_output(shape, ctx.dtype);
  check_no_input_is_empty(ctx);
}

void infer_pad(auto& ctx) {
  const auto& attrs = attrs_of<FrPadAttrs>(ctx);
  const auto& x = ctx.input(0);
  const size_t most = std::size(attrs.before);
  FR_CHECK(x.rank() <= most, kArgument, "takes at most ", most, " axes, not shape ", x.shape);
  FR_CHECK(attrs.mode >= FR_PAD_CONSTANT && attrs.mode <= FR_PAD_WRAP, kArgument,
           "there is no mode ", attrs.mode);
  if (const auto* value = ctx.optional_input(1)) {
    FR_CHECK(attrs.mode == FR_PAD_CONSTANT, kArgument, "only the constant mode takes a value");
    FR_CHECK(value->rank() == 0, kArgument, "value must have shape (), not ", value->shape);
    FR_CHECK(value->dtype == x.dtype, kDType, "value must be ", x.dtype, ", not ", value->dtype);
  }
  auto shape = x.shape;
  for (size_t axis = 0; axis < most; ++axis) {
    for (const int64_t width : {attrs.before[axis], attrs.after[axis]}) {
      if (width == 0) continue;
      FR_CHECK(width > 0 && width <= kMaxBytes, kArgument, "cannot pad by ", width);
      shape[checked_axis(static_cast<int64_t>(axis), x)] += width;
    }
  }
  ctx.dtype = x.dtype;
  ctx.add_output(shape, ctx.dtype);
  check_no_input_is_empty(ctx);
}

void infer_resize(auto& ctx) {
  const auto& attrs = attrs_of<FrResizeAttrs>(ctx);
  const auto& from = ctx.input(0).shape;
  const auto& to = ctx.out().shape;
  FR_CHECK(from.size() == to.size(), kArgument, "shapes ", from, " and ", to, " differ in rank");
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const int64_t n = std::max<int64_t>(example_of(from[axis]), 1);
    const int64_t m = example_of(to[axis]);
    FR_CHECK(n == m || m < kMaxBytes / n, kArgument, "axis ", axis, " is too long to resize from ",
             n, " to ", m);
  }
  FR_CHECK(attrs.coordinates >= 0 && attrs.coordinates <= FR_RESIZE_ALIGN_CORNERS, kArgument,
           "there are no coordinates ", attrs.coordinates);
  FR_CHECK(attrs.mode >= 0 && attrs.mode <= FR_RESIZE_ROUND_HALF_UP, kArgument, "there is no mode ",
           attrs.mode);
  set_promoted_dtype(ctx, attrs.mode == FR_RESIZE_LINEAR ? kRealFloat : kAny);
  ctx.add_output(to, ctx.dtype);
  check_no_input_is_empty(ctx);
}

inline constexpr Traits kRearranges{.is_composite = true, .is_never_widened = true};
inline constexpr Traits kResizes{
    .is_composite = true, .needs_out = true, .is_never_widened = true, .has_normwise_error = true};

inline constexpr std::array kConcatFields{FIELD(FrConcatAttrs, axis)};
inline constexpr std::array kPadFields{FIELD(FrPadAttrs, mode), FIELD(FrPadAttrs, before),
                                       FIELD(FrPadAttrs, after)};
inline constexpr std::array kResizeFields{FIELD(FrResizeAttrs, coordinates),
                                          FIELD(FrResizeAttrs, mode)};

template <class T>
constexpr auto kRearrangingOps = std::to_array<Row<T>>({
    {OP(concat), "x0, x1, x2?, x3?, x4?, x5?, x6?, x7? -> out", infer_concat, kRearranges,
     kConcatFields},
    {OP(pad), "x, value? -> out", infer_pad, kRearranges, kPadFields},
    {OP(resize), "x -> out", infer_resize, kResizes, kResizeFields},
});

}  // namespace ferrule::ops
