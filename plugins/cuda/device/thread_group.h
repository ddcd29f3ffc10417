// The group of threads that cooperate on one row, and its all-reduce.
#pragma once

#include "offset_calculator.h"

namespace gpu {

// Returns the value of the thread whose index differs in `bit`: by a shuffle within a warp, and
// through shared memory between warps. Every thread of the block must call it.
template <class T>
T shuffle_xor(const T& own, int bit) {
  constexpr int kWords = (sizeof(T) + 3) / 4;
  __shared__ u32 shared[kWords][kBlockSize];
  u32 words[kWords] = {};
  memcpy(words, &own, sizeof own);
  const int partner = int(threadIdx.x) ^ (1 << bit);
  if (bit < kWarpBits) {
#pragma unroll
    for (int w = 0; w < kWords; ++w) words[w] = __shfl_xor_sync(0xffffffff, words[w], 1 << bit);
  } else {
#pragma unroll
    for (int w = 0; w < kWords; ++w) shared[w][threadIdx.x] = words[w];
    __syncthreads();
#pragma unroll
    for (int w = 0; w < kWords; ++w) words[w] = shared[w][partner];
    __syncthreads();
  }
  T other;
  memcpy(&other, words, sizeof other);
  return other;
}

// As ThreadGroup::all_reduce, for a warp by itself: the block's other warps need not call it.
template <class T, class Combine>
T warp_all_reduce(T value, Combine combine) {
#pragma unroll
  for (int bit = 0; bit < kWarpBits; ++bit) value = combine(value, shuffle_xor(value, bit));
  return value;
}

template <class T>
struct Scanned {
  T before;  // The initial value, and those of the earlier lanes.
  T total;   // The values of all lanes.
};

struct ThreadGroup {
  explicit ThreadGroup(const GroupLayout& layout) : groups(layout), size(1 << layout.lane_bits) {
    const int thread = int(threadIdx.x);
    const int low = thread & ((1 << groups.first_bit) - 1);
    const int high = thread >> (groups.first_bit + groups.lane_bits) << groups.first_bit;
    lane = thread >> groups.first_bit & (size - 1);
    row = (i64(blockIdx.x) << (kBlockBits - groups.lane_bits)) + (high | low);
    // A group past the last row touches no memory, but must still reach every barrier.
    is_idle = row >= groups.rows;
    if (is_idle) row = 0;
  }

  // Gives every lane the combination of all their values. `combine` is commutative.
  template <class T, class Combine>
  T all_reduce(T value, Combine combine) const {
    for (int bit = 0; bit < groups.lane_bits; ++bit) {
      value = combine(value, shuffle_xor(value, groups.first_bit + bit));
    }
    return value;
  }

  // `combine` is commutative.
  template <class T, class Combine>
  Scanned<T> scan(T value, T initial, Combine combine) const {
    Scanned<T> result{initial, value};
    for (int bit = 0; bit < groups.lane_bits; ++bit) {
      const T other = shuffle_xor(result.total, groups.first_bit + bit);
      if (lane >> bit & 1) result.before = combine(result.before, other);
      result.total = combine(result.total, other);
    }
    return result;
  }

  const GroupLayout& groups;
  int size;
  int lane;
  i64 row;
  bool is_idle;
};

}  // namespace gpu
