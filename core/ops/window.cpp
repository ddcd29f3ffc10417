// Ops that slide a window over the spatial axes of (N, C, spatial...).
#include <ferrule/kernels/conv_kernel.h>
#include <ferrule/kernels/conv_transpose_kernel.h>
#include <ferrule/kernels/fused_kernel.h>
#include <ferrule/kernels/pool_kernel.h>

#include <algorithm>

#include "ops/infer.h"

namespace ferrule::ops {
namespace {

// Keeps the products below within int64_t, and each value within what kernel libraries take.
constexpr int64_t kLargestSetting = (int64_t{1} << 31) - 1;

void check_setting(const char* name, int64_t value, int64_t least) {
  FR_CHECK(value >= least && value <= kLargestSetting, kArgument, name, " must be from ", least,
           " to 2**31 - 1, not ", value);
}

size_t spatial_rank(const Tensor& x) {
  FR_CHECK(x.rank() >= 3 && x.rank() <= 5, kArgument,
           "x must be (N, C) and then 1 to 3 spatial axes, not ", x.shape);
  FR_CHECK(std::find(x.shape.begin() + 2, x.shape.end(), 0) == x.shape.end(), kArgument,
           "x has an empty spatial axis: ", x.shape);
  return x.rank() - 2;
}

// How many positions a dilated window spans, once the settings of its axis are checked.
template <class Settings>
int64_t checked_span(const Settings& attrs, size_t axis, int64_t window, int64_t least_pad_after) {
  check_setting("the window", window, 1);
  check_setting("stride", attrs.stride[axis], 1);
  check_setting("dilation", attrs.dilation[axis], 1);
  check_setting("padding", attrs.pad_before[axis], 0);
  check_setting("padding", attrs.pad_after[axis], least_pad_after);
  return (window - 1) * attrs.dilation[axis] + 1;
}

template <class Settings>
int64_t count_windows(const Settings& attrs, const Tensor& x, size_t axis, int64_t window,
                      bool ceil_mode) {
  const int64_t span = checked_span(attrs, axis, window, 0);
  const int64_t stride = attrs.stride[axis];
  const int64_t end_of_data = attrs.pad_before[axis] + x.shape[axis + 2];
  const int64_t padded = end_of_data + attrs.pad_after[axis];
  const int64_t room = padded - span + (ceil_mode ? stride - 1 : 0);
  FR_CHECK(room >= 0, kArgument, "the window spans ", span, " positions but axis ", axis + 2,
           " of x has ", padded, " with its padding (x is ", x.shape, ')');
  const int64_t count = room / stride + 1;
  // Rounding up must not add a window that starts beyond the data.
  return ceil_mode && (count - 1) * stride >= end_of_data ? count - 1 : count;
}

// Checks x, w and the bias, and gives (N, M). `input_axis` is the one of w that meets x.
Dims start_convolution(InferContext& op, int64_t groups, size_t input_axis) {
  const Tensor& x = op.input(0);
  const Tensor& w = op.input(1);
  const auto shapes = [&] { return str_cat(" (x is ", x.shape, ", w is ", w.shape, ')'); };
  FR_CHECK(w.rank() == spatial_rank(x) + 2, kArgument, "x and w differ in rank", shapes());
  FR_CHECK(w.numel() > 0, kArgument, "w is empty", shapes());
  check_setting("groups", groups, 1);
  FR_CHECK(w.shape[0] % groups == 0, kArgument, "the ", w.shape[0],
           " channels on axis 0 of w do not split into ", groups, " groups", shapes());
  FR_CHECK(w.shape[1] <= kMaxBytes / groups, kArgument, "w is too large", shapes());

  const Dims channels{w.shape[0], w.shape[1] * groups};
  const int64_t in = channels[input_axis];
  const int64_t out = channels[1 - input_axis];
  FR_CHECK(x.shape[1] == in, kArgument, "x has ", x.shape[1], " channels but w expects ", in,
           shapes());
  check_vector(op.optional_input(2), "bias", out, "output channels");
  unify_inputs(op, kRealFloat);
  return {x.shape[0], out};
}

template <class Settings>
void conv(InferContext& op) {
  const auto& attrs = op.attrs<Settings>();
  const Tensor& x = op.input(0);
  Dims shape = start_convolution(op, attrs.groups, 1);
  for (size_t axis = 0; axis < x.rank() - 2; ++axis) {
    shape.push_back(count_windows(attrs, x, axis, op.input(1).shape[axis + 2], false));
  }
  op.returns(shape, op.dtype);
}

template <class Settings>
void conv_transpose(InferContext& op) {
  const auto& attrs = op.attrs<Settings>();
  const Tensor& x = op.input(0);
  Dims shape = start_convolution(op, attrs.groups, 0);
  for (size_t axis = 0; axis < x.rank() - 2; ++axis) {
    const int64_t span = checked_span(attrs, axis, op.input(1).shape[axis + 2], -kLargestSetting);
    check_setting("a spatial length", x.shape[axis + 2], 1);
    const int64_t uncut = (x.shape[axis + 2] - 1) * attrs.stride[axis] + span;
    shape.push_back(uncut - attrs.pad_before[axis] - attrs.pad_after[axis]);
    FR_CHECK(shape.back() > 0, kArgument, "the padding cuts away all ", uncut,
             " positions of axis ", axis + 2, " (x is ", x.shape, ')');
  }
  op.returns(shape, op.dtype);
}

template <InferFn kConvolution>
void fused(InferContext& op) {
  kConvolution(op);
  check_epilogue(op, op.attrs<FrFusedConvAttrs>().activation);
}

void pool(InferContext& op) {
  const auto& attrs = op.attrs<FrPoolAttrs>();
  const Tensor& x = op.input(0);
  const size_t rank = spatial_rank(x);
  Dims shape{x.shape[0], x.shape[1]};
  for (size_t axis = 0; axis < rank; ++axis) {
    shape.push_back(count_windows(attrs, x, axis, attrs.window[axis], attrs.ceil_mode != 0));
  }
  promote_inputs(op, kRealFloat);
  op.returns(shape, op.dtype);
}

template <class Settings>
constexpr std::array kConvFields{FIELD(Settings, stride), FIELD(Settings, dilation),
                                 FIELD(Settings, pad_before), FIELD(Settings, pad_after),
                                 FIELD(Settings, groups)};

constexpr std::array kFusedFields{
    FIELD(FrFusedConvAttrs, stride),     FIELD(FrFusedConvAttrs, dilation),
    FIELD(FrFusedConvAttrs, pad_before), FIELD(FrFusedConvAttrs, pad_after),
    FIELD(FrFusedConvAttrs, groups),     FIELD(FrFusedConvAttrs, activation)};

constexpr std::array kPoolFields{FIELD(FrPoolAttrs, window),       FIELD(FrPoolAttrs, stride),
                                 FIELD(FrPoolAttrs, dilation),     FIELD(FrPoolAttrs, pad_before),
                                 FIELD(FrPoolAttrs, pad_after),    FIELD(FrPoolAttrs, ceil_mode),
                                 FIELD(FrPoolAttrs, count_padding)};

}  // namespace

std::vector<Op> window_ops() {
  return {
      {DECLARED(conv), 3, conv<FrConvAttrs>, kConvFields<FrConvAttrs>},
      {DECLARED(conv_transpose), 3, conv_transpose<FrConvTransposeAttrs>,
       kConvFields<FrConvTransposeAttrs>},
      {DECLARED(fused_conv), 4, fused<conv<FrFusedConvAttrs>>, kFusedFields},
      {DECLARED(fused_conv_transpose), 4, fused<conv_transpose<FrFusedConvAttrs>>, kFusedFields},
      {DECLARED(max_pool), 1, pool, kPoolFields},
      {DECLARED(avg_pool), 1, pool, kPoolFields},
  };
}

}  // namespace ferrule::ops
