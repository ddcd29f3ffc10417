// What convolution and pooling share: a window that slides over (N, C, spatial...).
#pragma once

#include <algorithm>

#include "ops/infer.h"

namespace ferrule::ops {

// Keeps the products below within int64_t, and each value within what kernel libraries take.
inline constexpr int64_t kMaxWindowParam = (int64_t{1} << 31) - 1;

void check_window_param(const char* name, const auto& value, int64_t least) {
  FR_CHECK(value >= least && value <= kMaxWindowParam, kArgument, name, " must be from ", least,
           " to 2**31 - 1, not ", value);
}

size_t checked_spatial_rank(const auto& x) {
  FR_CHECK(x.rank() >= 3 && x.rank() <= 5, kArgument,
           "x must be (N, C) and then 1 to 3 spatial axes, not ", x.shape);
  FR_CHECK(std::find(x.shape.begin() + 2, x.shape.end(), 0) == x.shape.end(), kArgument,
           "x has an empty spatial axis: ", x.shape);
  return x.rank() - 2;
}

// Checks the attributes of one spatial axis, and returns how many positions its window spans.
auto dilated_window(const auto& attrs, size_t axis, const auto& window, int64_t least_pad_after) {
  check_window_param("the window", window, 1);
  check_window_param("stride", attrs.stride[axis], 1);
  check_window_param("dilation", attrs.dilation[axis], 1);
  check_window_param("padding", attrs.pad_before[axis], 0);
  check_window_param("padding", attrs.pad_after[axis], least_pad_after);
  return (window - 1) * attrs.dilation[axis] + 1;
}

// The output's length on one spatial axis: how many windows fit.
template <class T>
typename T::Dim output_length(const auto& attrs, const T& x, size_t axis,
                              const typename T::Dim& window, bool ceil_mode) {
  using Dim = typename T::Dim;
  const Dim span = dilated_window(attrs, axis, window, 0);
  const int64_t stride = attrs.stride[axis];
  const Dim end_of_data = attrs.pad_before[axis] + x.shape[axis + 2];
  const Dim padded = end_of_data + attrs.pad_after[axis];
  const Dim room = padded - span + (ceil_mode ? stride - 1 : 0);
  FR_CHECK(room >= 0, kArgument, "the window spans ", span, " positions but axis ", axis + 2,
           " of x has ", padded, " with its padding (x is ", x.shape, ')');
  const Dim count = room / stride + 1;
  // Rounding up must not add a window that starts beyond the data.
  return ceil_mode && (count - 1) * stride >= end_of_data ? count - 1 : count;
}

}  // namespace ferrule::ops
