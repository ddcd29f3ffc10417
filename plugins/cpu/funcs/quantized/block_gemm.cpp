#include "funcs/quantized/block_gemm.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "funcs/base/memory.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/quantized/byte_rows.h"
#include "funcs/quantized/microkernels.h"
#include "funcs/quantized/panel_grid.h"
#include "funcs/quantized/quantized_rows.h"

namespace ferrule::cpu::quantized {
namespace {

constexpr int64_t kPackingCost = 6;  // In rows.
constexpr int64_t kProductsPerAddition = 8;
constexpr int64_t kRowsAtOnce = 192;
constexpr int64_t kFloatsAtOnce = 6144;  // Dequantized weights, which should stay in the L1 cache.
constexpr int64_t kMaxIntegerBlock = 32768;  // A longer one's sums could pass 32 bits.

// One thread's panel of the weights, with its scales and zero points.
class PanelPacker {
 public:
  PanelPacker(const BlockWeights& weights, const Microkernels& kernels, int64_t width)
      : weights_(weights),
        kernels_(kernels),
        blocks_(weights.scales.columns),
        words_(2 * ceil_div(weights.packed.columns, kWordBytes) * width),
        scales_(blocks_ * width),
        zero_points_(weights.zero_points.start != nullptr ? blocks_ * width : 0) {}

  BlockPanel pack(int64_t first, int64_t count, bool for_integers) {
    const int64_t columns = round_up(count, kernels_.lanes);
    const auto panel = [&]<class T>(T* start, int64_t rows) {
      return Matrix<T>{start, rows, columns, columns};
    };
    const float* zero_points = nullptr;
    if (weights_.zero_points.start != nullptr) {
      const Panel words = panel(words_.data(), ceil_div(blocks_, kWordBytes));
      kernels_.transpose(words, rows_of(weights_.zero_points, first, count), 0);
      kernels_.bytes_to_floats(panel(zero_points_.data(), blocks_), words);
      zero_points = zero_points_.data();
    }
    kernels_.transpose(panel(reinterpret_cast<uint32_t*>(scales_.data()), blocks_),
                       rows_of(weights_.scales, first, count), 0);

    const ByteRows rows = rows_of(weights_.packed, first, count);
    Panel words = panel(words_.data(), ceil_div(rows.length, kWordBytes));
    if (for_integers && weights_.bits == 4) {
      words.rows *= 2;
      kernels_.transpose_nibbles(words, rows);
    } else {
      kernels_.transpose(words, rows, for_integers && !kernels_.has_mixed_signs ? 0x80 : 0);
    }
    return {words, panel(static_cast<const float*>(scales_.data()), blocks_),
            panel(zero_points, blocks_), weights_.bits, weights_.block_size};
  }

 private:
  template <class T>
  ByteRows rows_of(const Matrix<const T>& whole, int64_t first, int64_t count) {
    return byte_rows(whole, first, count, copy_);
  }

  const BlockWeights& weights_;
  const Microkernels& kernels_;
  int64_t blocks_;
  Workspace<uint32_t> words_;
  Workspace<float> scales_;
  Workspace<float> zero_points_;
  std::vector<uint8_t> copy_;
};

void multiply_dequantized(const Microkernels& kernels, const Matrix<float>& out,
                          const Matrix<const float>& x, const BlockPanel& panel, float* floats) {
  const int64_t step = kFloatsAtOnce / kernels.tile_columns;
  for (int64_t k = 0; k < x.columns; k += step) {
    const Matrix<const float> a = x.column_range(k, step);
    kernels.dequantize({floats, a.columns, out.columns, out.columns}, panel, k);
    kernels.multiply_floats({a, {floats, a.columns, out.columns, out.columns}, out, k > 0});
  }
}

void store_with_bias(const Matrix<float>& out, const Matrix<float>& totals,
                     const Matrix<const float>& bias, int64_t column) {
  with_simd<float>([=] {
    for (int64_t row = 0; row < out.rows; ++row) {
      float* to = &out(row, 0);
      const float* from = &totals(row, 0);
      CPU_IVDEP
      for (int64_t c = 0; c < out.columns; ++c)
        to[c] = bias.start != nullptr ? from[c] + bias(0, column + c) : from[c];
    }
  });
}

// Whether a vector can be read from any element of the matrix's last row but `spare`.
template <class T>
bool has_room_for_vectors(const Matrix<const T>& matrix, int64_t spare, int64_t vector_bytes) {
  const bool is_contiguous = matrix.column_stride == 1 || matrix.columns == 1;
  return is_contiguous && spare * matrix.row_stride * int64_t{sizeof(T)} >= vector_bytes;
}

// One row times as many of the first rows of the weights as multiply_row can take. Returns how
// many.
int64_t multiply_one_row(const Microkernels& kernels, float* out, const BlockActivations& x,
                         const BlockWeights& weights) {
  const int64_t lanes = kernels.lanes;
  const int64_t bytes = lanes * kWordBytes;
  const int64_t block_bytes = weights.scales.columns == 1 ? round_up(weights.packed.columns, bytes)
                                                          : weights.block_size * weights.bits / 8;
  const int64_t groups = (weights.packed.rows / lanes) - 1;
  const bool has_zero_points = weights.zero_points.start != nullptr;
  const bool fits = block_bytes % bytes == 0 ||
                    (bytes % block_bytes == 0 && bytes / block_bytes <= kMaxBlocksPerVector);
  if (groups <= 0 || !fits || !has_room_for_vectors(weights.packed, lanes, bytes) ||
      !has_room_for_vectors(weights.scales, lanes, bytes) ||
      (has_zero_points && !has_room_for_vectors(weights.zero_points, lanes, kWordBytes))) {
    return 0;
  }
  const uint32_t zero_point = (has_zero_points ? 0 : 1 << (weights.bits - 1)) -
                              (weights.bits == 8 && !kernels.has_mixed_signs ? 128 : 0);
  const LaneRow row(x, weights.bits, ceil_div(weights.packed.columns, kWordBytes), lanes,
                    zero_point);
  parallel_for(groups, lanes * weights.depth / 2, [&](int64_t begin, int64_t end) {
    const auto part = [&](const auto& matrix) {
      return matrix.start != nullptr ? matrix.row_range(begin * lanes, (end - begin) * lanes)
                                     : matrix;
    };
    kernels.multiply_row(out + (begin * lanes), row.view(),
                         {part(weights.packed), part(weights.scales), part(weights.zero_points),
                          weights.bits, block_bytes});
  });
  return groups * lanes;
}

}  // namespace

BlockWeights::BlockWeights(const FrCall& call, int64_t bit_count, int64_t block, int64_t columns)
    : packed(matrix_of<const uint8_t>(*call.inputs[1])),
      scales(matrix_of<const float>(*call.inputs[2])),
      bits(bit_count),
      // A lone block may as well be whole words.
      block_size(block >= columns ? round_up(columns, 8) : block),
      depth(columns) {
  if (const FrTensor* given = input_or_null(call, 3))
    zero_points = matrix_of<const uint8_t>(*given);
}

void BlockWeights::dequantize_row(float* out, int64_t n) const {
  for (int64_t block = 0; block < scales.columns; ++block) {
    const int zero = zero_points.start != nullptr ? zero_points(n, block) : 1 << (bits - 1);
    const float scale = scales(n, block);
    const int64_t end = std::min((block + 1) * block_size, depth);
    for (int64_t k = block * block_size; k < end; ++k) {
      const int code = bits == 8 ? packed(n, k) : (packed(n, k >> 1) >> (4 * (k & 1))) & 0xF;
      out[k] = static_cast<float>(code - zero) * scale;
    }
  }
}

void block_gemm(const Matrix<float>& out, const Matrix<const float>& x, const BlockWeights& weights,
                const Matrix<const float>& bias, bool may_quantize_x) {
  if (x.column_stride != 1) {
    const Workspace<float> copy(x.rows * x.columns);
    copy_matrix(Matrix<float>{copy.data(), x.rows, x.columns, x.columns}, x);
    return block_gemm(out, {copy.data(), x.rows, x.columns, x.columns}, weights, bias,
                      may_quantize_x);
  }
  const Microkernels& kernels = microkernels();
  std::optional<QuantizedRows> codes;
  if (may_quantize_x && weights.block_size % (32 / weights.bits) == 0 &&
      weights.block_size <= kMaxIntegerBlock) {
    codes.emplace(x, weights.block_size, weights.scales.columns, weights.bits == 4);
  }
  int64_t done = 0;
  if (codes && x.rows == 1) {
    done = multiply_one_row(kernels, out.start, codes->row_range(0, 1), weights);
    if (bias.start != nullptr) store_with_bias(out.column_range(0, done), out, bias, 0);
  }
  const int64_t width = std::min(kernels.tile_columns, round_up(out.columns - done, kernels.lanes));
  const PanelGrid grid(1, x.rows, out.columns - done, width, kPackingCost);
  const int64_t work =
      (grid.part_rows + kPackingCost) * width * ceil_div(x.columns, kProductsPerAddition);
  parallel_for(grid.count, work, [&](int64_t begin, int64_t end) {
    PanelPacker packer(weights, kernels, width);
    const Workspace<float> totals(std::min(grid.part_rows, kRowsAtOnce) * width);
    const Workspace<float> floats(codes ? 0 : kFloatsAtOnce);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t first_row = grid[index].row;
      const int64_t column = done + grid[index].column;
      const Matrix<float> part =
          out.row_range(first_row, grid.part_rows).column_range(column, width);
      const BlockPanel panel = packer.pack(column, part.columns, codes.has_value());
      for (int64_t row = 0; row < part.rows; row += kRowsAtOnce) {
        const Matrix<float> to = part.row_range(row, kRowsAtOnce);
        const Matrix<float> sums = {totals.data(), to.rows, panel.words.columns, width};
        if (codes) {
          kernels.multiply_blocks(sums, codes->row_range(first_row + row, to.rows), panel);
        } else {
          multiply_dequantized(kernels, sums, x.row_range(first_row + row, to.rows), panel,
                               floats.data());
        }
        store_with_bias(to, sums, bias, column);
      }
    }
  });
}

}  // namespace ferrule::cpu::quantized
