// The microkernel for one row of activations, as in decoding. Nothing would reuse a panel, so it
// streams through the weights as they lie, with the lanes along each of their rows.
#pragma once

#include "funcs/quantized/generic_lanes.h"
#include "funcs/quantized/generic_shuffles.h"

namespace ferrule::cpu::quantized {

template <class Isa>
class RowProduct {
  using L = Lanes<Isa>;
  using Words = L::Words;
  using Floats = L::Floats;
  static constexpr int kLanes = L::kLanes;
  static constexpr int64_t kBytes = kLanes * kWordBytes;

 public:
  static void multiply_row(float* out, const LaneActivations& x, const BlockRows& weights) {
    if (weights.bits == 4) return with_blocks_per_vector<4>(out, x, weights);
    with_blocks_per_vector<8>(out, x, weights);
  }

 private:
  template <int Bits, int Blocks = kMaxBlocksPerVector>
  static void with_blocks_per_vector(float* out, const LaneActivations& x, const BlockRows& w) {
    if constexpr (Blocks > 1) {
      if (w.block_bytes * Blocks != kBytes)
        return with_blocks_per_vector<Bits, Blocks / 2>(out, x, w);
    }
    if constexpr (Blocks <= kLanes) {
      for (int64_t first = 0; first < w.packed.rows; first += kLanes) {
        Words totals[kLanes];
        for (int i = 0; i < kLanes; ++i)
          totals[i] = L::bits_of(row_total<Bits, Blocks>(x, w, first + i));
        Shuffles<Isa>::transpose_words(totals);
        Floats sums{};
        CPU_UNROLL_FULLY
        for (int i = 0; i < kLanes; ++i) sums += L::from_bits(totals[i]);
        L::store(out + first, sums);
      }
    }
  }

  // Its lanes add up to the result for row n.
  template <int Bits, int Blocks>
  [[gnu::always_inline]] static Floats row_total(const LaneActivations& x, const BlockRows& w,
                                                 int64_t n) {
    constexpr int64_t kAhead = 4096;
    constexpr auto kEachLane = std::make_integer_sequence<int, kLanes>{};
    const uint8_t* packed = &w.packed(n, 0);
    const float* scales = &w.scales(n, 0);
    const uint8_t* zero_points = w.zero_points.start != nullptr ? &w.zero_points(n, 0) : nullptr;
    Floats total{};
    for (int64_t at = 0, block = 0, block_end = w.block_bytes; at < x.words; at += kLanes) {
      prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(packed) + kAhead));
      prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(scales + block) +
                                             (kAhead / 4)));
      const Words words = L::load(packed);
      packed += kBytes;
      Words sums = L::load(x.addends + at);
      if constexpr (Bits == 4) {
        sums = Isa::dot_nibbles(sums, L::load(x.codes + at), words & 0x0F0F0F0F);
        sums = Isa::dot_nibbles(sums, L::load(x.odd_codes + at), (words >> 4) & 0x0F0F0F0F);
      } else {
        const Words flips = L::repeat(Isa::kHasMixedSigns ? 0 : 0x80808080);
        sums = Isa::template dot<true>(sums, L::load(x.codes + at), words ^ flips);
      }
      if (zero_points != nullptr)
        sums -= spread_bytes<Blocks>(zero_points + block, kEachLane) * L::load(x.sums + at);
      // The lanes past the end of the row have another row's scales, which may not be finite.
      const Words scale = spread_words<Blocks>(scales + block, kEachLane) & L::load(x.masks + at);
      total += L::to_floats(sums) * L::load(x.scales + at) * L::from_bits(scale);
      if (Blocks > 1 || (at + kLanes) * kWordBytes == block_end) {
        block += Blocks;
        block_end += w.block_bytes;
      }
    }
    return total;
  }

  // These two repeat each of Blocks elements over its share of the lanes.
  template <int Blocks, int... I>
  static Words spread_words(const float* from, std::integer_sequence<int, I...> /*lanes*/) {
    if constexpr (Blocks == 1) {
      return L::repeat(std::bit_cast<uint32_t>(*from));
    } else {
      const Words all = L::bits_of(L::load(from));
      return CPU_SHUFFLE(all, all, (I * Blocks / kLanes)...);
    }
  }

  template <int Blocks, int... I>
  static Words spread_bytes(const uint8_t* from, std::integer_sequence<int, I...> /*lanes*/) {
    return (L::repeat(L::word_at(from)) >> Words{(I * Blocks / kLanes * 8)...}) & 0xFF;
  }
};

}  // namespace ferrule::cpu::quantized
