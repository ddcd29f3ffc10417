// Activations, quantized for a product with weights in blocks.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#include "funcs/base/memory.h"
#include "funcs/base/simd.h"
#include "funcs/quantized/microkernels.h"
#include "funcs/quantized/panel_grid.h"
#include "funcs/quantized/rounding.h"

namespace ferrule::cpu::quantized {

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

// Holds the LaneActivations of one row, for weights whose rows have `words` words.
class LaneRow {
 public:
  // `zero_point` is what all the weights' bytes or nibbles exceed their values by.
  LaneRow(const BlockActivations& row, int64_t bits, int64_t words, int64_t lanes,
          uint32_t zero_point)
      : words_(round_up(words, lanes)), arrays_(kArrays * words_), scales_(words_) {
    std::fill_n(arrays_.data(), kArrays * words_, 0);
    std::fill_n(scales_.data(), words_, 0);
    const int64_t per_word = 32 / bits;
    const int64_t block_words = row.codes.columns / row.scales.columns / per_word;
    for (int64_t i = 0; i < words; ++i) {
      const int8_t* codes = &row.codes(0, i * per_word);
      std::memcpy(array(kCodes) + i, codes, kWordBytes);
      uint32_t sum = codes[0] + codes[1] + codes[2] + codes[3];
      if (bits == 4) {
        std::memcpy(array(kOddCodes) + i, codes + kWordBytes, kWordBytes);
        sum += codes[4] + codes[5] + codes[6] + codes[7];
      }
      array(kSums)[i] = sum;
      array(kAddends)[i] = -zero_point * sum;
      array(kMasks)[i] = ~0U;
    }
    for (int64_t block = 0, i = 0; i < words; ++block, i += block_words)
      std::fill_n(scales_.data() + i, std::min(block_words, words - i), row.scales(0, block));
  }

  [[nodiscard]] LaneActivations view() const {
    return {words_,          array(kCodes),  array(kOddCodes), array(kSums),
            array(kAddends), scales_.data(), array(kMasks)};
  }

 private:
  enum Array : uint8_t { kCodes, kOddCodes, kSums, kAddends, kMasks, kArrays };

  [[nodiscard]] uint32_t* array(Array which) const { return arrays_.data() + (which * words_); }

  int64_t words_;
  Workspace<uint32_t> arrays_;
  Workspace<float> scales_;
};

}  // namespace ferrule::cpu::quantized
