// The microkernels for any Isa. See target.h for how to include this, and what an Isa is.
#pragma once

#include "funcs/quantized/generic_packing.h"
#include "funcs/quantized/generic_products.h"
#include "funcs/quantized/generic_row_product.h"

namespace ferrule::cpu::quantized {

template <class Isa>
constexpr Microkernels microkernels_of() noexcept {
  using Pack = Packing<Isa>;
  using Multiply = Products<Isa>;
  return {.lanes = Pack::kLanes,
          .tile_columns = Pack::kLanes * Isa::kTileVectors,
          .has_mixed_signs = Isa::kHasMixedSigns,
          .interleave = Pack::interleave,
          .transpose = Pack::transpose,
          .transpose_nibbles = Pack::transpose_nibbles,
          .sum_bytes = Multiply::sum_bytes,
          .multiply = Multiply::multiply,
          .multiply_blocks = Multiply::multiply_blocks,
          .multiply_row = RowProduct<Isa>::multiply_row,
          .dequantize = Pack::dequantize,
          .bytes_to_floats = Pack::bytes_to_floats,
          .multiply_floats = Multiply::multiply_floats};
}

}  // namespace ferrule::cpu::quantized
