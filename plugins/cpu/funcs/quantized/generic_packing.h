// The microkernels that fill panels.
#pragma once

#include "funcs/quantized/generic_lanes.h"
#include "funcs/quantized/generic_shuffles.h"

namespace ferrule::cpu::quantized {

template <class Isa>
class Packing : public Lanes<Isa> {
  using L = Lanes<Isa>;
  using Words = L::Words;
  using Floats = L::Floats;

 public:
  using L::kLanes;

  static void interleave(const Panel& panel, const ByteRows& rows, uint8_t flip) {
    const Words flips = L::repeat(flip * 0x01010101U);
    const Panel to = panel;
    const ByteRows from = rows;
    for (int64_t c = 0; c < to.columns; c += kBytes) {
      const int64_t vectors = (to.columns - c) / kLanes;
      const auto row = [&](int64_t i) {
        return from.start + c + (from.offsets != nullptr ? from.offsets[i] : i * from.stride);
      };
      for (int64_t word = 0; word < to.rows; ++word) {
        Words four[kWordBytes];
        CPU_UNROLL_FULLY
        for (int i = 0; i < kWordBytes; ++i) {
          const int64_t index = (word * kWordBytes) + i;
          if (index >= from.count) [[unlikely]] {
            four[i] = Words{};
          } else if (const uint8_t* bytes = row(index); from.limit - bytes >= kBytes) [[likely]] {
            four[i] = L::load(bytes) ^ flips;
          } else {
            four[i] = load_first(bytes, from.limit - bytes) ^ flips;
          }
        }
        Shuffles<Isa>::interleave_bytes(four);
        CPU_UNROLL_FULLY
        for (int i = 0; i < kWordBytes; ++i) {
          if (i < vectors) L::store(&to(word, c) + (i * kLanes), four[i]);
        }
      }
    }
  }

  static void transpose(const Panel& panel, const ByteRows& rows, uint8_t flip) {
    transpose_rows<false>(panel, rows, flip);
    const int64_t last = (rows.length - 1) / kWordBytes;
    if (rows.length % kWordBytes == 0) return;
    const uint32_t mask = (1U << (8 * (rows.length % kWordBytes))) - 1;
    for (int64_t c = 0; c < panel.columns; ++c) panel(last, c) &= mask;
  }

  static void transpose_nibbles(const Panel& panel, const ByteRows& rows) {
    transpose_rows<true>(panel, rows, 0);
  }

  static void dequantize(const Matrix<float>& out, const BlockPanel& weights, int64_t first) {
    for (int64_t begin = first; begin < first + out.rows;) {
      const int64_t block = begin / weights.block_size;
      const int64_t count =
          std::min(weights.block_size - (begin % weights.block_size), first + out.rows - begin);
      for (int64_t c = 0; c < out.columns; c += kLanes) {
        const auto run = weights.bits == 4 ? dequantize_run<4> : dequantize_run<8>;
        run(&out(begin - first, c), out.row_stride, weights, block, c, begin, begin + count);
      }
      begin += count;
    }
  }

  static void bytes_to_floats(const Matrix<float>& out, const Panel& words) {
    for (int64_t row = 0; row < out.rows; ++row) {
      for (int64_t c = 0; c < out.columns; c += kLanes) {
        const auto word = L::load(&words(row / kWordBytes, c));
        L::store(&out(row, c), L::to_floats((word >> (8 * (row % kWordBytes))) & 0xFF));
      }
    }
  }

 private:
  static constexpr int64_t kBytes = sizeof(Words);

  [[gnu::noinline]] static Words load_first(const uint8_t* from, int64_t count) {
    uint8_t bytes[kBytes] = {};
    std::memcpy(bytes, from, count);
    return L::load(bytes);
  }

  // Each square prefetches as many bytes of the rows that come next.
  template <bool SplitsNibbles>
  static void transpose_rows(const Panel& panel, const ByteRows& rows, uint8_t flip) {
    const Words flips = L::repeat(flip * 0x01010101U);
    const int64_t stride = rows.stride;
    const int64_t to_stride = panel.row_stride;
    const int64_t length = rows.length;
    for (int64_t c = 0; c < panel.columns; c += kLanes) {
      const int64_t count = std::min(kLanes, rows.count - c);
      const uint8_t* first = rows.start + (c * stride);
      const uint8_t* last = std::max(first, first + ((count - 1) * stride));
      const auto ahead = reinterpret_cast<uintptr_t>(first) + (panel.columns * stride);
      uint32_t* to = &panel(0, c);
      for (int64_t at = 0; at < length; at += kBytes) {
        const uint8_t* from = first + at;
        int64_t step = stride;
        uint8_t edge[kLanes][kBytes];
        if (count < kLanes || rows.limit - last < at + kBytes) {
          std::memset(edge, 0, sizeof edge);
          for (int64_t i = 0; i < count; ++i)
            std::memcpy(edge[i], from + (i * stride), std::min(kBytes, length - at));
          from = edge[0];
          step = kBytes;
        }
        Words square[kLanes];
        CPU_UNROLL_FULLY
        for (int i = 0; i < kLanes; ++i) {
          square[i] = L::load(from + (i * step));
          prefetch(reinterpret_cast<const void*>(ahead + (at * kLanes) + (i * kBytes)));
        }
        Shuffles<Isa>::transpose_words(square);
        CPU_UNROLL_FULLY
        for (int i = 0; i < kLanes; ++i) {
          if (at + (i * kWordBytes) >= length) break;
          if constexpr (SplitsNibbles) {
            L::store(to, square[i] & 0x0F0F0F0F);
            L::store(to + to_stride, (square[i] >> 4) & 0x0F0F0F0F);
            to += 2 * to_stride;
          } else {
            L::store(to, square[i] ^ flips);
            to += to_stride;
          }
        }
      }
    }
  }

  // One vector of columns, for rows that are all in one block.
  template <int Bits>
  static void dequantize_run(float* to, int64_t to_stride, const BlockPanel& weights, int64_t block,
                             int64_t column, int64_t begin, int64_t end) {
    constexpr int kPerWord = 32 / Bits;
    constexpr uint32_t kMask = (1U << Bits) - 1;
    const auto scale = L::load(&weights.scales(block, column));
    const Floats zero = weights.zero_points.start != nullptr
                            ? L::load(&weights.zero_points(block, column))
                            : Floats{} + float{1 << (Bits - 1)};
    const Panel words = weights.words;
    for (int64_t k = begin; k < end;) {
      const auto word = L::load(&words(k / kPerWord, column));
      if (k % kPerWord == 0 && end - k >= kPerWord) {
        CPU_UNROLL_FULLY
        for (int i = 0; i < kPerWord; ++i, to += to_stride)
          L::store(to, (L::to_floats((word >> (Bits * i)) & kMask) - zero) * scale);
        k += kPerWord;
      } else {
        L::store(to, (L::to_floats((word >> (Bits * (k % kPerWord))) & kMask) - zero) * scale);
        to += to_stride;
        ++k;
      }
    }
  }
};

}  // namespace ferrule::cpu::quantized
