// Maps a flat index to an offset in each of several strided tensors. funcs/launch.cpp fills in
// these structs.
#pragma once

#include "types.h"

namespace gpu {

// The integer type of indices and offsets, and the maximum rank.
template <class IndexType, int kAxes>
struct IndexSpace {
  using Index = IndexType;
  static constexpr int kRank = kAxes;
};

template <class Index>
struct IntDivider;

// The GPU has no integer division instruction, so this multiplies by a magic number and shifts.
template <>
struct alignas(8) IntDivider<i32> {
  i32 value;
  u32 multiplier;
  u32 shift;

  i32 divide(i32 n) const { return i32((__umulhi(u32(n), multiplier) + u32(n)) >> shift); }
};

template <>
struct IntDivider<i64> {
  i64 value;

  i64 divide(i64 n) const { return n / value; }
};

template <class Index, int kTensors>
struct Offsets {
  Index of[kTensors];  // In elements.
};

// Axes go from the innermost out, and there is at least one.
template <class IndexSpace, int kTensors>
struct OffsetCalculator {
  using Index = typename IndexSpace::Index;

  i64 rank;
  IntDivider<Index> lengths[IndexSpace::kRank];
  struct {
    u64 address;
    Index strides[IndexSpace::kRank];
  } tensors[kTensors];

  Offsets<Index, kTensors> offsets_of(Index position) const {
    Offsets<Index, kTensors> offsets{};
#pragma unroll
    for (int axis = 0; axis < IndexSpace::kRank; ++axis) {
      const bool is_last = axis + 1 == rank;
      const Index outer = is_last ? 0 : lengths[axis].divide(position);
      const Index along = position - outer * lengths[axis].value;
#pragma unroll
      for (int t = 0; t < kTensors; ++t) offsets.of[t] += along * tensors[t].strides[axis];
      if (is_last) break;
      position = outer;
    }
    return offsets;
  }

  template <class T>
  T* element(int tensor, const Offsets<Index, kTensors>& offsets) const {
    return reinterpret_cast<T*>(tensors[tensor].address) + offsets.of[tensor];
  }
};

inline i64 global_thread_id() { return i64(blockIdx.x) * kBlockSize + threadIdx.x; }

}  // namespace gpu
