// The microkernels that multiply by a panel, a tile of Rows by Vectors registers at a time.
#pragma once

#include "funcs/quantized/generic_lanes.h"

namespace ferrule::cpu::quantized {

template <class Isa>
class Products {
  using L = Lanes<Isa>;
  using Words = L::Words;
  using Floats = L::Floats;
  static constexpr int64_t kLanes = L::kLanes;

 public:
  static uint32_t sum_bytes(const uint8_t* row, int64_t words, bool is_signed) {
    return is_signed ? sum_row<int8_t>(row, words) : sum_row<uint8_t>(row, words);
  }

  static void multiply(const Matrix<uint32_t>& sums, const Matrix<const uint8_t>& a, bool is_signed,
                       const Panel& panel, Upcoming upcoming) {
    if (is_signed) {
      for_each_tile(IntegerTile<Bytes::kSigned>{sums, a, panel, upcoming}, sums.rows, sums.columns);
    } else {
      for_each_tile(IntegerTile<Bytes::kUnsigned>{sums, a, panel, upcoming}, sums.rows,
                    sums.columns);
    }
  }

  static void multiply_blocks(const Matrix<float>& out, const BlockActivations& a,
                              const BlockPanel& weights) {
    if (weights.bits == 4) {
      for_each_tile(BlockTile<Bytes::kSignedByNibbles>{out, a, weights}, out.rows, out.columns);
    } else {
      for_each_tile(BlockTile<Bytes::kSigned>{out, a, weights}, out.rows, out.columns);
    }
  }

  static void multiply_floats(const GemmArgs<float>& gemm) {
    for_each_tile(FloatTile{gemm}, gemm.c.rows, gemm.c.columns);
  }

 private:
  // What A holds.
  enum class Bytes : uint8_t { kUnsigned, kSigned, kSignedByNibbles };

  template <class Byte>
  static uint32_t sum_row(const uint8_t* row, int64_t words) {
    constexpr bool kIsSigned = Byte(-1) < 0;
    const Words ones = L::repeat(0x01010101);
    Words totals{};
    int64_t at = 0;
    // Each dot product starts from 0, so that it need not wait for the one before.
    for (; at + kLanes <= words; at += kLanes) {
      const auto bytes = L::load(row + (at * kWordBytes));
      totals += Isa::template dot<kIsSigned>(Words{}, bytes, ones);
    }
    uint32_t lanes[kLanes];
    L::store(lanes, totals);
    uint32_t total = 0;
    for (const uint32_t lane : lanes) total += lane;
    for (at *= kWordBytes; at < words * kWordBytes; ++at) total += static_cast<Byte>(row[at]);
    return total;
  }

  template <Bytes Kind, int Rows, int Vectors>
  [[gnu::always_inline]] static void accumulate(Words (&sums)[Rows][Vectors], const uint8_t* a,
                                                int64_t a_stride, const uint32_t* b,
                                                int64_t b_stride, int64_t words,
                                                Upcoming upcoming = {}) {
    for (const uint8_t* end = a + (words * kWordBytes); a != end; a += kWordBytes, b += b_stride) {
      if (upcoming.first != 0) prefetch(reinterpret_cast<const void*>(upcoming.first));
      upcoming.first += upcoming.stride;
      Words right[Vectors];
      CPU_UNROLL_FULLY
      for (int v = 0; v < Vectors; ++v) right[v] = L::load(b + (v * kLanes));
      CPU_UNROLL_FULLY
      for (int r = 0; r < Rows; ++r) {
        const Words left = L::repeat(L::word_at(a + (r * a_stride)));
        CPU_UNROLL_FULLY
        for (int v = 0; v < Vectors; ++v) {
          if constexpr (Kind == Bytes::kSignedByNibbles) {
            sums[r][v] = Isa::dot_nibbles(sums[r][v], left, right[v]);
          } else {
            sums[r][v] = Isa::template dot<Kind == Bytes::kSigned>(sums[r][v], left, right[v]);
          }
        }
      }
    }
  }

  template <Bytes Kind>
  struct IntegerTile {
    Matrix<uint32_t> out;
    Matrix<const uint8_t> a;
    Panel panel;
    Upcoming upcoming;

    template <int Rows, int Vectors>
    void compute(int64_t row, int64_t column) const {
      Words sums[Rows][Vectors] = {};
      const uint32_t* b = &panel(0, column);
      // A tile has a step for every four rows of the source, so four tiles prefetch them all.
      if (const int64_t tile = row / Rows; upcoming.first != 0 && tile < kWordBytes) {
        accumulate<Kind>(sums, &a(row, 0), a.row_stride, b, panel.row_stride, panel.rows,
                         {upcoming.first + (tile * upcoming.stride), kWordBytes * upcoming.stride});
      } else {
        accumulate<Kind>(sums, &a(row, 0), a.row_stride, b, panel.row_stride, panel.rows);
      }
      const Matrix<uint32_t> to = out;
      CPU_UNROLL_FULLY
      for (int r = 0; r < Rows; ++r) {
        CPU_UNROLL_FULLY
        for (int v = 0; v < Vectors; ++v) L::store(&to(row + r, column) + (v * kLanes), sums[r][v]);
      }
    }
  };

  // The sums of each block are integers, and are scaled before they are added to the totals.
  template <Bytes Kind>
  struct BlockTile {
    Matrix<float> out;
    BlockActivations a;
    BlockPanel weights;

    template <int Rows, int Vectors>
    void compute(int64_t row, int64_t column) const {
      constexpr bool kIsFlipped = Kind == Bytes::kSigned && !Isa::kHasMixedSigns;
      const bool has_zero_points = weights.zero_points.start != nullptr;
      const uint32_t common_zero =
          (has_zero_points ? 0 : 1 << (weights.bits - 1)) - (kIsFlipped ? 128 : 0);
      const int64_t block_words = weights.block_size / kWordBytes;
      const auto* codes = reinterpret_cast<const uint8_t*>(&a.codes(row, 0));
      Floats totals[Rows][Vectors] = {};
      for (int64_t block = 0; block < weights.scales.rows; ++block) {
        Words sums[Rows][Vectors];
        CPU_UNROLL_FULLY
        for (int r = 0; r < Rows; ++r) {
          CPU_UNROLL_FULLY
          for (int v = 0; v < Vectors; ++v)
            sums[r][v] =
                L::repeat(-common_zero * a.sums.start[((row + r) * a.sums.row_stride) + block]);
        }
        const int64_t word = block * block_words;
        accumulate<Kind>(sums, codes + (word * kWordBytes), a.codes.row_stride,
                         weights.words.start + (word * weights.words.row_stride) + column,
                         weights.words.row_stride,
                         std::min(block_words, weights.words.rows - word));
        const int64_t at = (block * weights.scales.row_stride) + column;
        CPU_UNROLL_FULLY
        for (int r = 0; r < Rows; ++r) {
          const int64_t own = ((row + r) * a.sums.row_stride) + block;
          CPU_UNROLL_FULLY
          for (int v = 0; v < Vectors; ++v) {
            Floats sum = L::to_floats(sums[r][v]);
            if (has_zero_points) {
              sum -= L::load(weights.zero_points.start + at + (v * kLanes)) *
                     static_cast<float>(a.sums.start[own]);
            }
            totals[r][v] +=
                sum * a.scales.start[own] * L::load(weights.scales.start + at + (v * kLanes));
          }
        }
      }
      const Matrix<float> to = out;
      CPU_UNROLL_FULLY
      for (int r = 0; r < Rows; ++r) {
        CPU_UNROLL_FULLY
        for (int v = 0; v < Vectors; ++v)
          L::store(&to(row + r, column) + (v * kLanes), totals[r][v]);
      }
    }
  };

  struct FloatTile {
    GemmArgs<float> gemm;

    template <int Rows, int Vectors>
    void compute(int64_t row, int64_t column) const {
      Floats sums[Rows][Vectors] = {};
      const float* a = &gemm.a(row, 0);
      const float* b = &gemm.b(0, column);
      for (const float* end = a + gemm.b.rows; a != end; ++a, b += gemm.b.row_stride) {
        Floats right[Vectors];
        CPU_UNROLL_FULLY
        for (int v = 0; v < Vectors; ++v) right[v] = L::load(b + (v * kLanes));
        CPU_UNROLL_FULLY
        for (int r = 0; r < Rows; ++r) {
          const float left = a[r * gemm.a.row_stride];
          CPU_UNROLL_FULLY
          for (int v = 0; v < Vectors; ++v) sums[r][v] += left * right[v];
        }
      }
      const Matrix<float> out = gemm.c;
      const bool accumulates = gemm.accumulate;
      CPU_UNROLL_FULLY
      for (int r = 0; r < Rows; ++r) {
        CPU_UNROLL_FULLY
        for (int v = 0; v < Vectors; ++v) {
          float* to = &out(row + r, column) + (v * kLanes);
          L::store(to, accumulates ? L::load(to) + sums[r][v] : sums[r][v]);
        }
      }
    }
  };

  // Covers the output with the largest tiles that fit.
  template <int Vectors = Isa::kTileVectors, class Tile>
  static void for_each_tile(const Tile& tile, int64_t rows, int64_t columns, int64_t column = 0) {
    for (; column + (Vectors * kLanes) <= columns; column += Vectors * kLanes)
      for_each_tile_down<Isa::kTileRows, Vectors>(tile, 0, rows, column);
    if constexpr (Vectors > 1) for_each_tile<Vectors - 1>(tile, rows, columns, column);
  }

  template <int Rows, int Vectors, class Tile>
  static void for_each_tile_down(const Tile& tile, int64_t row, int64_t rows, int64_t column) {
    for (; row + Rows <= rows; row += Rows) tile.template compute<Rows, Vectors>(row, column);
    if constexpr (Rows > 1) {
      constexpr int kFewer = std::bit_floor(unsigned{Rows - 1});
      for_each_tile_down<kFewer, Vectors>(tile, row, rows, column);
    }
  }
};

}  // namespace ferrule::cpu::quantized
