// Convolutions through oneDNN. Its relu drops NaN, so the residual and the activation are ours.
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "engine/convolution.h"
#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/nn/onednn_primitives.h"

namespace ferrule::cpu::engine {
namespace {

using onednn::in_library;
using onednn::Layout;
using onednn::Layouts;

Layout channels_last(const Layout& layout) {
  using Tag = dnnl::memory::format_tag;
  return {layout.get_dims(), layout.get_data_type(),
          layout.get_ndims() == 4 ? Tag::nhwc : Tag::ndhwc};
}

// Empty if oneDNN would only unfold the image, as the kernel does without changing its order.
dnnl::primitive_desc choose_channels_last(const Convolution& conv, bool has_bias) {
  if (!onednn::is_supported(conv)) return {};
  const Layouts plain = onednn::row_major_layouts(conv, has_bias);
  const dnnl::primitive_desc choice = onednn::choose_primitive(
      conv, {channels_last(plain.x), onednn::any(plain.w), plain.bias, channels_last(plain.out)});
  const bool unfolds =
      choice && std::string_view(choice.impl_info_str()).find(":gemm") != std::string_view::npos;
  return unfolds ? dnnl::primitive_desc() : choice;
}

// Says all that there is to a layout, since the one preferred for weights depends on the image.
std::string name_of(const Layout& layout) {
  std::string name = "oneDNN";
  for (const auto& numbers : {layout.get_dims(), layout.get_padded_dims(), layout.get_strides(),
                              layout.get_inner_blks(), layout.get_inner_idxs()}) {
    for (const int64_t number : numbers) name.append(" ").append(std::to_string(number));
    name += ';';
  }
  return name;
}

Builder::Pack reordering(const Layout& from, const Layout& to) {
  return [=](std::byte* packed, const FrTensor& w) {
    with_row_major(w, [&](const std::byte* elements) {
      in_library(available_threads(), [&] {
        dnnl::memory source(from, onednn::engine(), const_cast<std::byte*>(elements));
        dnnl::memory target(to, onednn::engine(), packed);
        dnnl::stream stream(onednn::engine());
        dnnl::reorder(source, target).execute(stream, source, target);
        stream.wait();
      });
    });
  };
}

struct OnednnLayer {
  ConvLayer layer;
  View w;
  View scratchpad;
  int64_t scratchpad_size;
  Layouts layouts;
  // A primitive is made for one number of threads.
  int threads;
  dnnl::primitive_desc choice;
  dnnl::primitive primitive;

  // The weights stay as they are packed. If that rules out a new primitive, the old one goes on.
  void adapt_to(int count) {
    in_library(count, [&] {
      const dnnl::primitive_desc another = onednn::choose_primitive(layer.conv, layouts);
      if (!another) return;
      primitive = dnnl::primitive(another);
      choice = another;
      threads = count;
    });
  }

  void operator()(const Frame& frame) {
    if (available_threads() != threads) adapt_to(available_threads());
    in_library(threads, [&] {
      const Layout needed = choice.scratchpad_desc();
      const auto size = static_cast<int64_t>(needed.get_size());
      const Workspace<std::byte> larger(size > scratchpad_size ? size : 0);
      std::unordered_map<int, dnnl::memory> arguments;
      const auto bind = [&](int argument, const Layout& layout, std::byte* start) {
        if (start != nullptr) arguments[argument] = {layout, onednn::engine(), start};
      };
      bind(DNNL_ARG_SRC, layouts.x, frame.data(layer.x));
      bind(DNNL_ARG_WEIGHTS, layouts.w, frame.data(w));
      bind(DNNL_ARG_BIAS, layouts.bias, frame.data(layer.bias));
      bind(DNNL_ARG_DST, layouts.out, frame.data(layer.out));
      bind(DNNL_ARG_SCRATCHPAD, needed,
           size > scratchpad_size ? larger.data() : frame.data(scratchpad));
      dnnl::stream stream(onednn::engine());
      primitive.execute(stream, arguments);
      stream.wait();
    });

    const int64_t count = layer.conv.batch * layer.conv.out_pixels() * layer.out.shape[1];
    const Epilogue<float> rest = {.residual = {frame.data<float>(layer.residual), 1, count, count},
                                  .activation = layer.activation};
    rest.apply({frame.data<float>(layer.out), 1, count, count});
  }
};

}  // namespace

bool suits_onednn(const Convolution& conv, bool has_bias) {
  return in_library(1, [&] { return static_cast<bool>(choose_channels_last(conv, has_bias)); });
}

bool lower_onednn(Builder& builder, const ConvLayer& layer, const FrTensor& w) {
  const bool has_bias = layer.bias.slot >= 0;
  const int threads = available_threads();
  const auto choice =
      in_library(threads, [&] { return choose_channels_last(layer.conv, has_bias); });
  if (!choice) return false;

  const Layouts plain = onednn::row_major_layouts(layer.conv, has_bias);
  const Layout packed = choice.weights_desc(0);
  const auto scratchpad_size = static_cast<int64_t>(choice.scratchpad_desc().get_size());
  builder.add(OnednnLayer{
      .layer = layer,
      .w =
          builder.read_packed(w, name_of(plain.w) + name_of(packed),
                              static_cast<int64_t>(packed.get_size()), reordering(plain.w, packed)),
      .scratchpad = builder.temporary(scratchpad_size),
      .scratchpad_size = scratchpad_size,
      .layouts = {choice.src_desc(0), packed, plain.bias, choice.dst_desc(0)},
      .threads = threads,
      .choice = choice,
      .primitive = in_library(threads, [&] { return dnnl::primitive(choice); }),
  });
  return true;
}

}  // namespace ferrule::cpu::engine
