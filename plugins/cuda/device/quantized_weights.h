// Weights that are packed in 4 or 8 bits: a product that reads them as they are, and their
// unpacking.
#pragma once

#include "indexing.h"
#include "thread_group.h"

namespace gpu {

// 2^23 + q as a float, for which an OR is enough. A conversion has far less throughput.
inline f32 biased(u32 q) { return __uint_as_float(0x4b000000 | q); }

// One row of W.
template <class T, int kBits>
class PackedRow {
 public:
  static constexpr u32 kMask = (1U << kBits) - 1;

  struct Block {
    OpMath<T> scale;
    f32 biased_zero_point;

    // The exact q - zero_point.
    OpMath<T> steps(u32 q) const { return biased(q) - biased_zero_point; }
  };

  PackedRow(const PackedWeights& w, i64 row)
      : bytes(reinterpret_cast<const u8*>(w.codes) + row * w.row_bytes),
        w_(w),
        first_block_(row * w.blocks) {}

  Block block_at(u32 k) const {
    const i64 at = first_block_ + k / u32(w_.block_size);
    const u8* zero_points = reinterpret_cast<const u8*>(w_.zero_points);
    return {upcast(reinterpret_cast<const T*>(w_.scales)[at]),
            biased(zero_points != nullptr ? zero_points[at] : 1U << (kBits - 1))};
  }

  u32 code_at(u32 k) const { return bytes[k / (8 / kBits)] >> k % (8 / kBits) * kBits & kMask; }

  const u8* bytes;

 private:
  const PackedWeights& w_;
  i64 first_block_;
};

// A GEMV for kRows rows of x, whose time is that of reading w once. A group of lanes takes each row
// of w. With kVectors, a lane loads 16 bytes of it at a time: rows are then aligned, and no run of
// kPackedRun weights crosses a block.
template <class T, int kBits, int kRows, bool kVectors>
struct QuantizedGemv {
  using Arguments = GemvArguments;
  using Real = OpMath<T>;
  using Row = PackedRow<T, kBits>;

  static constexpr int kPerWord = 32 / kBits;
  static constexpr int kPerLoad = kVectors ? 4 * kPerWord : 1;

  static void add_vector(const Row& row, u32 k, const T* const (&x)[kRows], Real (&totals)[kRows]) {
    constexpr int kWidth = kWidthOf<T>;
    const auto words = load<4>(reinterpret_cast<const u32*>(row.bytes) + k / kPerWord);
#pragma unroll
    for (int run = 0; run < kPerLoad; run += kPackedRun) {
      const auto block = row.block_at(k + run);
      Real steps[kPackedRun];
#pragma unroll
      for (int i = 0; i < kPackedRun; ++i) {
        const u32 word = words.at[(run + i) / kPerWord];
        steps[i] = block.steps(word >> (run + i) % kPerWord * kBits & Row::kMask);
      }
#pragma unroll
      for (int m = 0; m < kRows; ++m) {
        Real sum = 0;
#pragma unroll
        for (int i = 0; i < kPackedRun; i += kWidth) {
          const auto factors = load<kWidth>(x[m] + k + run + i);
#pragma unroll
          for (int j = 0; j < kWidth; ++j)
            sum = math::fma(upcast(factors.at[j]), steps[i + j], sum);
        }
        totals[m] = math::fma(sum, block.scale, totals[m]);
      }
    }
  }

  static void add_one(const Row& row, u32 k, const T* const (&x)[kRows], Real (&totals)[kRows]) {
    const auto block = row.block_at(k);
    const Real weight = block.steps(row.code_at(k)) * block.scale;
#pragma unroll
    for (int m = 0; m < kRows; ++m) totals[m] = math::fma(upcast(x[m][k]), weight, totals[m]);
  }

  static void run(const Arguments& a) {
    const ThreadGroup group(a.groups);
    const Row row(a.w, group.row);
    const i64 first = i64(blockIdx.y) * kRows;
    const T* x[kRows];  // Past the last row, the first is read again and its result dropped.
#pragma unroll
    for (int m = 0; m < kRows; ++m) {
      x[m] = reinterpret_cast<const T*>(a.x) + (first + m < a.rows ? first + m : 0) * a.w.columns;
    }

    Real totals[kRows] = {};
    const u32 end = group.is_idle ? 0 : u32(a.w.columns);
    for (u32 k = group.lane * kPerLoad; k < end; k += group.size * kPerLoad) {
      if constexpr (kVectors) {
        add_vector(row, k, x, totals);
      } else {
        add_one(row, k, x, totals);
      }
    }
#pragma unroll
    for (int m = 0; m < kRows; ++m) {
      Real total = group.all_reduce(totals[m], op::add{});
      if (group.is_idle || group.lane != 0 || first + m >= a.rows) continue;
      if (a.bias != 0) total += upcast(reinterpret_cast<const T*>(a.bias)[group.row]);
      reinterpret_cast<T*>(a.out)[(first + m) * a.groups.rows + group.row] = convert<T>(total);
    }
  }
};

// Writes rows of W as T: those that the indices pick, or all. Each thread writes kWidth elements,
// which are in one block.
template <class T, int kBits, int kWidth>
struct UnpackRows {
  using Arguments = UnpackArguments;

  static void run(const Arguments& a) {
    const i64 thread = global_thread_id(), per_row = a.w.columns / kWidth;
    if (thread >= a.indexing.count) return;
    i64 n = thread / per_row;
    const u32 k = u32(thread - n * per_row) * kWidth;
    if (a.indices != 0) {
      const i64 given = reinterpret_cast<const i64*>(a.indices)[n];
      n = given < 0 ? given + a.indexing.axis_length : given;
      if (n < 0 || n >= a.indexing.axis_length) return report(a.indexing, given);
    }
    const PackedRow<T, kBits> row(a.w, n);
    const auto block = row.block_at(k);
    Vec<T, kWidth> weights;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      weights.at[i] = convert<T>(block.steps(row.code_at(k + i)) * block.scale);
    }
    store(reinterpret_cast<T*>(a.out) + thread * kWidth, weights);
  }
};

}  // namespace gpu
