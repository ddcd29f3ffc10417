// The inner loops of the quantized products, of which there is a set for each instruction set.
//
// Every product is A times a panel. A is read in place, by broadcasting four bytes of a row at a
// time. The panel is a few columns of the other operand, which each thread packs as it goes, so no
// packed copy of any weights is ever kept. It has a row of 32-bit words for every four steps of the
// depth: word (i, c) holds elements 4 i to 4 i + 3 of column c.
#pragma once

#include <cstdint>

#include "funcs/base/matrix.h"

namespace ferrule::cpu::quantized {

inline constexpr int64_t kWordBytes = 4;

// Its rows are contiguous, and its columns are a multiple of Microkernels::lanes.
using Panel = Matrix<uint32_t>;

// Rows of bytes to pack. A microkernel may read on past the end of a row, but not past `limit`.
struct ByteRows {
  const uint8_t* start;
  const uint8_t* limit;
  int64_t count;
  int64_t length;
  int64_t stride = 0;
  const int64_t* offsets = nullptr;  // For `interleave`, where each row is, in place of `stride`.
};

// A cache line in each row of the next panel's source, to prefetch during this one's product.
struct Upcoming {
  uintptr_t first = 0;  // 0 for none.
  int64_t stride = 0;
};

// Activations that have been quantized in blocks along each row.
struct BlockActivations {
  Matrix<const int8_t> codes;  // Rows are padded with zeros to whole blocks.
  Matrix<const float> scales;  // One for each block, as is the next.
  Matrix<const int32_t> sums;
};

// Columns of weights in blocks. `scales` and `zero_points` have a row for each block.
struct BlockPanel {
  Panel words;
  Matrix<const float> scales;
  Matrix<const float> zero_points;  // Its start is null if all are 2 ^ (bits - 1).
  int64_t bits;
  int64_t block_size;
};

// One row of BlockActivations, with an element of each array for every word in a row of the
// weights. They are padded with zeros to whole vectors.
struct LaneActivations {
  int64_t words;
  const uint32_t* codes;  // With 4 bits, those for the low nibbles.
  const uint32_t* odd_codes;
  const uint32_t* sums;     // Of the word's codes.
  const uint32_t* addends;  // What the zero point adds, apart from those that the weights list.
  const float* scales;
  const uint32_t* masks;  // All ones.
};

inline constexpr int kMaxBlocksPerVector = 4;

// Rows of weights as they lie. A vector may be read from any element of any of these matrices, and
// their rows are contiguous. A block is whole vectors, or a vector is 2 or 4 blocks.
struct BlockRows {
  Matrix<const uint8_t> packed;
  Matrix<const float> scales;
  Matrix<const uint8_t> zero_points;
  int64_t bits;
  int64_t block_bytes;
};

struct Microkernels {
  int64_t lanes;         // The words in a vector.
  int64_t tile_columns;  // A panel is best this wide, or a multiple of it.
  // Whether the panel's bytes must be unsigned if A's are signed, and the reverse, as on x86.
  // Otherwise both must be of one kind.
  bool has_mixed_signs;

  // These two pack a panel from rows that run across the depth, or along it. Each byte is xored
  // with `flip`, and those past the depth are 0.
  void (*interleave)(const Panel& panel, const ByteRows& rows, uint8_t flip);
  void (*transpose)(const Panel& panel, const ByteRows& rows, uint8_t flip);
  // As `transpose`, but each word becomes two: its low nibbles, and then its high ones.
  void (*transpose_nibbles)(const Panel& panel, const ByteRows& rows);

  // The sum of a row of A, modulo 2 ^ 32.
  uint32_t (*sum_bytes)(const uint8_t* row, int64_t words, bool is_signed);
  // sums = a * panel, modulo 2 ^ 32. Each row of `a` has all of the panel's depth.
  void (*multiply)(const Matrix<uint32_t>& sums, const Matrix<const uint8_t>& a, bool is_signed,
                   const Panel& panel, Upcoming upcoming);
  // out = a * weights. With 4 bits, those are from transpose_nibbles, and `a` is in their order.
  // With 8 bits and no mixed signs, they have been flipped by 0x80. A block is whole words.
  void (*multiply_blocks)(const Matrix<float>& out, const BlockActivations& a,
                          const BlockPanel& weights);
  // The same for one row, with no panel. The weights have a multiple of `lanes` rows.
  void (*multiply_row)(float* out, const LaneActivations& x, const BlockRows& weights);

  // Fills `out` with the rows of the weights from `first` on. Their words are from `transpose`.
  void (*dequantize)(const Matrix<float>& out, const BlockPanel& weights, int64_t first);
  // Gives each byte of the words a row of `out`.
  void (*bytes_to_floats)(const Matrix<float>& out, const Panel& words);
  void (*multiply_floats)(const GemmArgs<float>& gemm);
};

// Those for the selected SIMD level, with the processor's dot product if it has one.
const Microkernels& microkernels();

// Lets tests and benchmarks run the code of a processor that lacks the dot product.
void allow_dot_product(bool is_allowed);

extern const Microkernels kPortable, kAvx2, kAvx2Vnni, kAvx512, kAvx512Vnni, kNeonDot;

}  // namespace ferrule::cpu::quantized
