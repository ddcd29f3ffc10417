// The threads that share one row, and how they pool what each has found.
#pragma once

#include "walk.h"

namespace gpu {

// What the thread whose number differs in `bit` holds. Every thread of the block must call it.
template <class T>
T exchange(const T& own, int bit) {
  constexpr int kWords = (sizeof(T) + 3) / 4;
  __shared__ u32 posted[kWords][kBlockSize];
  u32 words[kWords] = {};
  memcpy(words, &own, sizeof own);
  const int partner = int(threadIdx.x) ^ (1 << bit);
  if (bit < 5) {
#pragma unroll
    for (int w = 0; w < kWords; ++w) words[w] = __shfl_xor_sync(0xffffffff, words[w], 1 << bit);
  } else {
#pragma unroll
    for (int w = 0; w < kWords; ++w) posted[w][threadIdx.x] = words[w];
    __syncthreads();
#pragma unroll
    for (int w = 0; w < kWords; ++w) words[w] = posted[w][partner];
    __syncthreads();
  }
  T other;
  memcpy(&other, words, sizeof other);
  return other;
}

struct Team {
  explicit Team(const Teams& layout) : teams(layout), size(1 << layout.lane_bits) {
    const int thread = int(threadIdx.x);
    const int low = thread & ((1 << teams.first_bit) - 1);
    const int high = thread >> (teams.first_bit + teams.lane_bits) << teams.first_bit;
    lane = thread >> teams.first_bit & (size - 1);
    row = (i64(blockIdx.x) << (kBlockBits - teams.lane_bits)) + (high | low);
    // A team past the last row touches no memory, but must still reach every barrier.
    is_idle = row >= teams.rows;
    if (is_idle) row = 0;
  }

  // Gives every lane the combination of all their values. `combine` is commutative.
  template <class T, class Combine>
  T pool(T value, Combine combine) const {
    for (int bit = 0; bit < teams.lane_bits; ++bit) {
      value = combine(value, exchange(value, teams.first_bit + bit));
    }
    return value;
  }

  const Teams& teams;
  int size;
  int lane;
  i64 row;
  bool is_idle;
};

}  // namespace gpu
