// Describing convolutions and reorders to oneDNN. Only for builds that have it.
#pragma once

#include "funcs/blas/onednn_library.h"
#include "funcs/nn/convolution.h"

namespace ferrule::cpu::onednn {

using Layout = dnnl::memory::desc;

// The float32 tensors of a convolution. `bias` is empty if there is none.
struct Layouts {
  Layout x;
  Layout w;
  Layout bias;
  Layout out;
};

Layouts row_major_layouts(const Convolution& conv, bool has_bias);

// The same shape, in whatever layout the primitive prefers.
Layout any(const Layout& layout);

// Whether a convolution is safe to give to oneDNN.
bool is_supported(const Convolution& conv);

// Call these two inside in_library().

// Empty if oneDNN has no fast primitive. The caller is to supply the scratchpad.
dnnl::primitive_desc choose_primitive(const Convolution& conv, const Layouts& layouts);

// Empty if the layouts are the same.
dnnl::reorder reorder_between(const Layout& from, const Layout& to);

}  // namespace ferrule::cpu::onednn
