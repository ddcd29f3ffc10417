// Discrete Fourier transforms.
#pragma once

#include <ferrule/kernels/fft_kernel.h>

#include "ops/infer.h"
#include "ops/row.h"

namespace ferrule::ops {

int64_t signal_length(const auto& ctx) { return attrs_of<FrFftAttrs>(ctx).length; }
int64_t half_spectrum_length(const auto& ctx) { return (signal_length(ctx) / 2) + 1; }

// For a transform whose last axis has length `from` in the input, and `to` in the output.
void infer_transform(auto& ctx, const DTypeConstraint& constraint, int64_t from, int64_t to,
                     DType result) {
  const auto& x = ctx.input(0);
  const int64_t rank = attrs_of<FrFftAttrs>(ctx).rank;
  FR_CHECK(rank >= 1 && rank <= std::ssize(x.shape), kArgument, "cannot transform ", rank,
           " axes of shape ", x.shape);
  FR_CHECK(signal_length(ctx) >= 1 && x.shape.back() == from, kArgument, "shape ", x.shape,
           " does not suit a signal of length ", signal_length(ctx));
  set_dtype(ctx, x.dtype, constraint);
  check_not_half(ctx.dtype);
  auto shape = x.shape;
  shape.back() = to;
  ctx.add_output(shape, result);
}

void infer_fft(auto& ctx) {
  infer_transform(ctx, kComplex, signal_length(ctx), signal_length(ctx), ctx.input(0).dtype);
}

void infer_rfft(auto& ctx) {
  infer_transform(ctx, kRealFloat, signal_length(ctx), half_spectrum_length(ctx),
                  complex_dtype(ctx.input(0).dtype));
}

void infer_irfft(auto& ctx) {
  infer_transform(ctx, kComplex, half_spectrum_length(ctx), signal_length(ctx),
                  real_dtype(ctx.input(0).dtype));
}

inline constexpr std::array kFftFields{FIELD(FrFftAttrs, rank), FIELD(FrFftAttrs, scale),
                                       FIELD(FrFftAttrs, length)};

template <class T>
constexpr auto kFftOps = std::to_array<Row<T>>({
    {OP(fft), "x -> out", infer_fft, kNormwise, kFftFields},
    {OP(ifft), "x -> out", infer_fft, kNormwise, kFftFields},
    {OP(rfft), "x -> out", infer_rfft, kNormwise, kFftFields},
    {OP(irfft), "x -> out", infer_irfft, kNormwise, kFftFields},
});

}  // namespace ferrule::ops
