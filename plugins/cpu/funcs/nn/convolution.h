// What convolution and transposed convolution have in common.
#pragma once

#include <ferrule/extension.h>

#include <algorithm>
#include <cstdint>

#include "funcs/base/parallel.h"
#include "funcs/nn/window.h"

namespace ferrule::cpu {

// The window slides over x in a convolution, and over the output in a transposed one.
struct Convolution {
  bool transposed;
  int64_t batch;
  int64_t groups;
  int64_t in_channels;   // Of one group.
  int64_t out_channels;  // Of one group.
  Window window;

  // `call` is an FrCall or an FrNode.
  template <class Op, class Attrs>
  Convolution(const Op& call, const Attrs& attrs, bool is_transposed)
      : transposed(is_transposed),
        batch(call.inputs[0]->shape[0]),
        groups(attrs.groups),
        in_channels(call.inputs[0]->shape[1] / groups),
        out_channels(call.outputs[0]->shape[1] / groups),
        window(transposed ? *call.outputs[0] : *call.inputs[0],
               transposed ? *call.inputs[0] : *call.outputs[0], call.inputs[1]->shape + 2, attrs) {}

  [[nodiscard]] int64_t x_pixels() const {
    return transposed ? window.positions() : window.pixels();
  }
  [[nodiscard]] int64_t out_pixels() const {
    return transposed ? window.pixels() : window.positions();
  }
  auto operator<=>(const Convolution&) const = default;
};

// Both are matrix products with the unfolded image, which has a row for each channel and tap, and a
// column for each position. This is how many columns to hold at once: about a cache's worth.
inline int64_t im2col_block_size(int64_t rows, int64_t positions) {
  constexpr int64_t kElements = 131072;
  constexpr int64_t kWorthAProduct = 128;
  const int64_t most = std::clamp<int64_t>(kElements / rows, kWorthAProduct, 4096);
  return even_chunk_size(positions, most);
}

}  // namespace ferrule::cpu
