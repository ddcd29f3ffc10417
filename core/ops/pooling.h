// Max and average pooling.
#pragma once

#include <ferrule/kernels/pool_kernel.h>

#include "ops/row.h"
#include "ops/sliding_window.h"

namespace ferrule::ops {

auto pool_shape(const auto& ctx) {
  const FrPoolAttrs& attrs = attrs_of<FrPoolAttrs>(ctx);
  const auto& x = ctx.input(0);
  const size_t spatial_rank = checked_spatial_rank(x);
  auto shape = x.shape;
  for (size_t axis = 0; axis < spatial_rank; ++axis) {
    shape[axis + 2] = output_length(attrs, x, axis, attrs.window[axis], attrs.ceil_mode != 0);
  }
  return shape;
}

void infer_pool(auto& ctx) {
  const auto shape = pool_shape(ctx);
  set_promoted_dtype(ctx, kRealFloat);
  ctx.add_output(shape, ctx.dtype);
}

inline constexpr std::array kPoolFields{
    FIELD(FrPoolAttrs, window),       FIELD(FrPoolAttrs, stride),    FIELD(FrPoolAttrs, dilation),
    FIELD(FrPoolAttrs, pad_before),   FIELD(FrPoolAttrs, pad_after), FIELD(FrPoolAttrs, ceil_mode),
    FIELD(FrPoolAttrs, count_padding)};

template <class T>
constexpr auto kPoolingOps = std::to_array<Row<T>>({
    {OP(max_pool), "x -> out", infer_pool, {}, kPoolFields},
    {OP(avg_pool), "x -> out", infer_pool, kSumsTerms, kPoolFields},
});

}  // namespace ferrule::ops
