#include "funcs/quantized/block_gemm.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <vector>

#include "funcs/base/memory.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/quantized/byte_rows.h"
#include "funcs/quantized/microkernels.h"
#include "funcs/quantized/panel_grid.h"
#include "funcs/quantized/rounding.h"

namespace ferrule::cpu::quantized {
namespace {

constexpr int64_t kPackingCost = 6;  // In rows.
constexpr int64_t kProductsPerAddition = 8;
constexpr int64_t kRowsAtOnce = 192;
constexpr int64_t kFloatsAtOnce = 6144;  // Dequantized weights, which should stay in the L1 cache.
constexpr int64_t kMaxIntegerBlock = 32768;  // A longer one's sums could pass 32 bits.

// x in int8, with a scale for each block of each row.
class QuantizedRows {
 public:
  QuantizedRows(const Matrix<const float>& x, int64_t block_size, int64_t blocks, bool for_nibbles)
      : rows_(x.rows),
        block_size_(block_size),
        blocks_(blocks),
        codes_(rows_ * blocks * block_size),
        scales_(rows_ * blocks),
        sums_(rows_ * blocks) {
    parallel_for(rows_, 4 * x.columns, [&](int64_t begin, int64_t end) {
      with_simd<float>([&] {
        for (int64_t row = begin; row < end; ++row) quantize(x, row, for_nibbles);
      });
    });
  }

  [[nodiscard]] BlockActivations row_range(int64_t first, int64_t count) const {
    const int64_t depth = blocks_ * block_size_;
    return {{codes_.data() + (first * depth), count, depth, depth},
            {scales_.data() + (first * blocks_), count, blocks_, blocks_},
            {sums_.data() + (first * blocks_), count, blocks_, blocks_}};
  }

 private:
  void quantize(const Matrix<const float>& x, int64_t row, bool for_nibbles) const {
    const int64_t depth = blocks_ * block_size_;
    int8_t* codes = codes_.data() + (row * depth);
    for (int64_t block = 0; block < blocks_; ++block) {
      const int64_t first = block * block_size_;
      const int64_t at = (row * blocks_) + block;
      quantize_block(codes + first, &x(row, first), std::min(block_size_, x.columns - first),
                     scales_.data()[at], sums_.data()[at]);
    }
    std::fill(codes + x.columns, codes + depth, 0);
    if (for_nibbles) put_evens_first(codes, depth);
  }

  // Magnitudes are ordered like their bits, with NaN above all. So the scale is finite only if the
  // whole block is.
  static void quantize_block(int8_t* codes, const float* x, int64_t count, float& scale,
                             int32_t& sum) {
    int32_t bits = 0;
    for (int64_t i = 0; i < count; ++i)
      bits = std::max(bits, std::bit_cast<int32_t>(x[i]) & INT32_MAX);
    const auto largest = std::bit_cast<float>(bits);
    int32_t total = 0;
    CPU_IVDEP
    for (int64_t i = 0; i < count; ++i) {
      const int32_t code = round_within(x[i] / largest * 127, -127.0F, 127.0F);
      codes[i] = static_cast<int8_t>(code);
      total += code;
    }
    scale = largest / 127;
    sum = total;
  }

  // Of every eight, as transpose_nibbles orders the weights.
  static void put_evens_first(int8_t* codes, int64_t count) {
    for (int64_t at = 0; at < count; at += 8) {
      uint64_t bytes = 0;
      std::memcpy(&bytes, codes + at, sizeof bytes);
      uint64_t moved = (bytes ^ (bytes >> 8)) & 0x0000FF000000FF00;
      bytes ^= moved ^ (moved << 8);
      moved = (bytes ^ (bytes >> 16)) & 0x00000000FFFF0000;
      bytes ^= moved ^ (moved << 16);
      std::memcpy(codes + at, &bytes, sizeof bytes);
    }
  }

  int64_t rows_;
  int64_t block_size_;
  int64_t blocks_;
  Workspace<int8_t> codes_;
  Workspace<float> scales_;
  Workspace<int32_t> sums_;
};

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
  // With one row nothing is reused, and a narrow panel stays in the L1 cache.
  const int64_t width = codes && x.rows == 1 ? kernels.lanes : kernels.tile_columns;
  const PanelGrid grid(1, x.rows, out.columns, width, kPackingCost);
  const int64_t work =
      (grid.part_rows + kPackingCost) * width * ceil_div(x.columns, kProductsPerAddition);
  parallel_for(grid.count, work, [&](int64_t begin, int64_t end) {
    PanelPacker packer(weights, kernels, width);
    const Workspace<float> totals(std::min(grid.part_rows, kRowsAtOnce) * width);
    const Workspace<float> floats(codes ? 0 : kFloatsAtOnce);
    for (int64_t index = begin; index < end; ++index) {
      const auto [matrix, first_row, column] = grid[index];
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
