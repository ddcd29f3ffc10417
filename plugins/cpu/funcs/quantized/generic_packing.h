// The microkernels that fill panels.
#pragma once

#include "funcs/quantized/generic_lanes.h"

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
    const int64_t columns = panel.columns;
    for (int64_t word = 0; word < panel.rows; ++word) {
      const int64_t first = word * kWordBytes;
      const Words mask = L::repeat(mask_of(rows.count - first));
      const uint8_t* from[kWordBytes];
      bool has_room = true;
      CPU_UNROLL_FULLY
      for (int i = 0; i < kWordBytes; ++i) {
        const int64_t row = std::min(first + i, rows.count - 1);
        from[i] = rows.start + (rows.offsets != nullptr ? rows.offsets[row] : row * rows.stride);
        has_room &= rows.limit - from[i] >= columns;
      }
      uint32_t* to = &panel(word, 0);
      const int64_t direct = has_room ? columns : rows.length / kLanes * kLanes;
      for (int64_t c = 0; c < direct; c += kLanes) {
        const Words words = Isa::interleave(from[0] + c, from[1] + c, from[2] + c, from[3] + c);
        L::store(to + c, (words ^ flips) & mask);
      }
      if (direct == columns) continue;
      uint8_t rest[kWordBytes][kLanes] = {};
      for (int i = 0; i < kWordBytes; ++i)
        std::memcpy(rest[i], from[i] + direct, rows.length - direct);
      L::store(to + direct, (Isa::interleave(rest[0], rest[1], rest[2], rest[3]) ^ flips) & mask);
    }
  }

  static void transpose(const Panel& panel, const ByteRows& rows, uint8_t flip) {
    transpose_rows<false>(panel, rows, flip);
    const int64_t last = (rows.length - 1) / kWordBytes;
    const uint32_t mask = mask_of(rows.length - (last * kWordBytes));
    if (mask == ~0U) return;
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
  // Keeps the first `bytes` of a word, or all four.
  static uint32_t mask_of(int64_t bytes) {
    return bytes >= kWordBytes ? ~0U : (1U << (8 * bytes)) - 1;
  }

  // Swaps the odd blocks of Size lanes in `a` with the even ones in `b`.
  template <int Size, int... I>
  static void swap_blocks(Words& a, Words& b, std::integer_sequence<int, I...> /*lanes*/) {
#ifdef __clang__
    const Words evens = __builtin_shufflevector(a, b, (I & Size ? kLanes + I - Size : I)...);
    b = __builtin_shufflevector(a, b, (I & Size ? kLanes + I : I + Size)...);
#else
    const Words evens = __builtin_shuffle(a, b, Words{(I & Size ? kLanes + I - Size : I)...});
    b = __builtin_shuffle(a, b, Words{(I & Size ? kLanes + I : I + Size)...});
#endif
    a = evens;
  }

  template <int Size = kLanes / 2>
  [[gnu::always_inline]] static void transpose_square(Words* square) {
    if constexpr (Size > 0) {
      CPU_UNROLL_FULLY
      for (int i = 0; i < kLanes; ++i) {
        if ((i & Size) == 0)
          swap_blocks<Size>(square[i], square[i + Size], std::make_integer_sequence<int, kLanes>{});
      }
      transpose_square<Size / 2>(square);
    }
  }

  // Each square prefetches as many bytes of the rows that come next.
  template <bool SplitsNibbles>
  static void transpose_rows(const Panel& panel, const ByteRows& rows, uint8_t flip) {
    constexpr int64_t kBytes = sizeof(Words);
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
        transpose_square(square);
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
