// Discrete Fourier transforms.
#include <ferrule/kernels/fft_kernel.h>

#include "ops/infer.h"

namespace ferrule::ops {
namespace {

int64_t signal_length(const InferContext& op) { return op.attrs<FrFftAttrs>().length; }
int64_t half_spectrum_length(const InferContext& op) { return (signal_length(op) / 2) + 1; }

// The rule of a transform that takes the last axis from one length to another.
void transform(InferContext& op, const Domain& domain, int64_t from, int64_t to, DType result) {
  const Tensor& x = op.input(0);
  const int64_t rank = op.attrs<FrFftAttrs>().rank;
  FR_CHECK(rank >= 1 && rank <= std::ssize(x.shape), kArgument, "cannot transform ", rank,
           " axes of shape ", x.shape);
  FR_CHECK(signal_length(op) >= 1 && x.shape.back() == from, kArgument, "shape ", x.shape,
           " does not suit a signal of length ", signal_length(op));
  set_dtype(op, x.dtype, domain);
  refuse_half_precision(op);
  Dims shape = x.shape;
  shape.back() = to;
  op.returns(shape, result);
}

void fft(InferContext& op) {
  transform(op, kComplex, signal_length(op), signal_length(op), op.input(0).dtype);
}

void rfft(InferContext& op) {
  transform(op, kRealFloat, signal_length(op), half_spectrum_length(op),
            complex_dtype(op.input(0).dtype));
}

void irfft(InferContext& op) {
  transform(op, kComplex, half_spectrum_length(op), signal_length(op),
            real_dtype(op.input(0).dtype));
}

constexpr std::array kFields{FIELD(FrFftAttrs, rank), FIELD(FrFftAttrs, scale),
                             FIELD(FrFftAttrs, length)};

}  // namespace

std::vector<Op> fourier_ops() {
  return {
      {DECLARED(fft), 1, fft, kFields},
      {DECLARED(ifft), 1, fft, kFields},
      {DECLARED(rfft), 1, rfft, kFields},
      {DECLARED(irfft), 1, irfft, kFields},
  };
}

}  // namespace ferrule::ops
