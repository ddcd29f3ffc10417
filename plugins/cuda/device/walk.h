// Finding the same element in several strided tensors. funcs/launch.cpp writes these structs.
#pragma once

#include "types.h"

namespace gpu {

// The type of positions and offsets, and the room for axes.
template <class IndexType, int kAxes>
struct Space {
  using Index = IndexType;
  static constexpr int kRank = kAxes;
};

template <class Index>
struct Length;

// The GPU has no integer division, so this multiplies by a reciprocal.
template <>
struct alignas(8) Length<i32> {
  i32 value;
  u32 multiplier;
  u32 shift;

  i32 divide(i32 n) const { return i32((__umulhi(u32(n), multiplier) + u32(n)) >> shift); }
};

template <>
struct Length<i64> {
  i64 value;

  i64 divide(i64 n) const { return n / value; }
};

template <class Index, int kTensors>
struct Offsets {
  Index of[kTensors];  // In elements.
};

// Axes go from the innermost out, and there is at least one.
template <class Space, int kTensors>
struct Walk {
  using Index = typename Space::Index;

  i64 rank;
  Length<Index> lengths[Space::kRank];
  struct {
    u64 address;
    Index strides[Space::kRank];
  } tensors[kTensors];

  Offsets<Index, kTensors> locate(Index position) const {
    Offsets<Index, kTensors> offsets{};
#pragma unroll
    for (int axis = 0; axis < Space::kRank; ++axis) {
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

inline i64 thread_number() { return i64(blockIdx.x) * kBlockSize + threadIdx.x; }

}  // namespace gpu
