#include "funcs/nn/onednn_primitives.h"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <vector>

namespace ferrule::cpu::onednn {
namespace {

using Dims = dnnl::memory::dims;

Layout row_major(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t i = dims.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * dims[i];
  return {dims, dnnl::memory::data_type::f32, strides};
}

// One field of each spatial axis, after `leading`. Flat images have two, which is the faster form.
Dims spatial(const Window& window, int64_t WindowAxis::* field, Dims leading = {}) {
  const bool flat = window.axes[0] == WindowAxis{};
  for (size_t i = flat ? 1 : 0; i < window.axes.size(); ++i)
    leading.push_back(window.axes[i].*field);
  return leading;
}

template <class Primitive>
dnnl::primitive_desc describe(const Window& window, const Layouts& layouts,
                              dnnl::algorithm algorithm) {
  Dims gaps = spatial(window, &WindowAxis::dilation);
  for (int64_t& gap : gaps) --gap;
  dnnl::primitive_attr attributes;
  // With scratch space of its own, a primitive could not run on two threads at once.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return typename Primitive::primitive_desc(
      engine(), dnnl::prop_kind::forward_inference, algorithm, layouts.x, layouts.w, layouts.bias,
      layouts.out, spatial(window, &WindowAxis::stride), gaps,
      spatial(window, &WindowAxis::pad_before), spatial(window, &WindowAxis::pad_after), attributes,
      /*allow_empty=*/true);
}

}  // namespace

Layouts row_major_layouts(const Convolution& conv, bool has_bias) {
  const auto x_length = conv.transposed ? &WindowAxis::positions : &WindowAxis::pixels;
  const auto out_length = conv.transposed ? &WindowAxis::pixels : &WindowAxis::positions;
  Layouts layouts;
  layouts.x =
      row_major(spatial(conv.window, x_length, {conv.batch, conv.groups * conv.in_channels}));
  layouts.out =
      row_major(spatial(conv.window, out_length, {conv.batch, conv.groups * conv.out_channels}));
  if (has_bias) layouts.bias = row_major({conv.groups * conv.out_channels});

  // oneDNN always lists the output channels first, where transposed weights store them second.
  Dims channels = {conv.out_channels, conv.in_channels};
  if (conv.transposed) std::swap(channels[0], channels[1]);
  if (conv.groups > 1) channels.insert(channels.begin(), conv.groups);
  layouts.w = row_major(spatial(conv.window, &WindowAxis::taps, channels));
  if (conv.transposed) {
    std::vector<int> order(layouts.w.get_ndims());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[channels.size() - 2], order[channels.size() - 1]);
    layouts.w = layouts.w.permute_axes(order);
  }
  return layouts;
}

Layout any(const Layout& layout) {
  return {layout.get_dims(), layout.get_data_type(), dnnl::memory::format_tag::any};
}

// oneDNN's generated code addresses with 32 bits, and expects each window to touch the image.
bool is_supported(const Convolution& conv) {
  constexpr int64_t kMaxElements = int64_t{1} << 28;
  constexpr int64_t kMaxStep = 1024;
  const int64_t largest =
      conv.groups * std::max({conv.batch * conv.in_channels * conv.x_pixels(),
                              conv.batch * conv.out_channels * conv.out_pixels(),
                              conv.in_channels * conv.out_channels * conv.window.taps()});
  return largest < kMaxElements &&
         std::ranges::all_of(
             conv.window.axes,
             [](const WindowAxis& axis) {
               if (std::max(axis.stride, axis.dilation) > kMaxStep) return false;
               const int64_t reach = (axis.taps - 1) * axis.dilation;
               return axis.pad_after >= 0 && std::max(axis.pad_before, axis.pad_after) <= reach &&
                      reach < axis.pixels;
             });
}

dnnl::primitive_desc choose_primitive(const Convolution& conv, const Layouts& layouts) {
  using enum dnnl::algorithm;
  const dnnl::primitive_desc choice =
      conv.transposed
          ? describe<dnnl::deconvolution_forward>(conv.window, layouts, deconvolution_direct)
          : describe<dnnl::convolution_forward>(conv.window, layouts, convolution_direct);
  const bool is_fast =
      choice && std::string_view(choice.impl_info_str()).find("ref") == std::string_view::npos;
  return is_fast ? choice : dnnl::primitive_desc();
}

dnnl::reorder reorder_between(const Layout& from, const Layout& to) {
  if (from == to) return {};
  return {dnnl::reorder::primitive_desc(engine(), from, engine(), to)};
}

}  // namespace ferrule::cpu::onednn
