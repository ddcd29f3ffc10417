// Creation, copy and cast: the ops that take their output's shape or dtype from `out`.
#pragma once

#include <ferrule/kernels/cast_kernel.h>
#include <ferrule/kernels/copy_kernel.h>
#include <ferrule/kernels/creation_kernel.h>

#include "ops/infer.h"
#include "ops/row.h"

namespace ferrule::ops {

void infer_copy(auto& ctx) {
  const auto& x = ctx.input(0);
  const auto& shape = ctx.out().shape;
  FR_CHECK(x.shape == shape || broadcast_shapes(x.shape, shape) == shape, kArgument,
           "cannot write values of shape ", x.shape, " into shape ", shape);
  ctx.dtype = x.dtype;
  ctx.convert_input(0, x.dtype, shape);
  ctx.add_output(shape, x.dtype);
}

void infer_cast(auto& ctx) {
  const auto& x = ctx.input(0);
  const DType to = ctx.out().dtype;
  FR_CHECK(x.dtype != to, kDType, "the array is ", to, " already");
  FR_CHECK(
      kind_of(x.dtype) != Kind::kComplex || kind_of(to) == Kind::kComplex || to == DType::kBool,
      kDType, x.dtype, " to ", to, " would drop the imaginary part; use real() or abs() first");
  ctx.dtype = x.dtype;
  ctx.other_dtypes = set_of(to);
  ctx.add_output(x.shape, to);
}

void infer_fill(auto& ctx) {
  ctx.dtype = ctx.out().dtype;
  ctx.add_output(ctx.out().shape, ctx.dtype);
}

void infer_arange(auto& ctx) {
  set_dtype(ctx, ctx.out().dtype, kRealNumber);
  ctx.add_output({ctx.out().numel()}, ctx.dtype);
}

inline constexpr Traits kCopies{
    .is_elementwise = true, .needs_out = true, .is_never_widened = true};
inline constexpr Traits kCreates{.needs_out = true, .is_never_widened = true};

inline constexpr std::array kFillFields{FIELD(FrFillAttrs, integer), FIELD(FrFillAttrs, real),
                                        FIELD(FrFillAttrs, imag)};
inline constexpr std::array kArangeFields{FIELD(FrArangeAttrs, start), FIELD(FrArangeAttrs, step)};

template <class T>
constexpr auto kCreationOps = std::to_array<Row<T>>({
    {PRIMITIVE(copy), "x -> out", infer_copy, kCopies},
    {PRIMITIVE(cast), "x -> out", infer_cast, kCopies},
    {PRIMITIVE(fill), "-> out", infer_fill, kCreates, kFillFields},
    {PRIMITIVE(arange), "-> out", infer_arange, kCreates, kArangeFields},
});

}  // namespace ferrule::ops
