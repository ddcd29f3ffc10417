// Reducing a sequence to one value, in a way that vectorises and keeps long float sums accurate.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "funcs/simd.h"

namespace ferrule::cpu {

// No more terms than this are combined one after another. Longer stretches combine pairwise.
inline constexpr int64_t kMaxChain = 16;

namespace detail {

template <class T>
inline constexpr int64_t kLanes = std::min<int64_t>(64, 256 / sizeof(T));

template <int64_t Count, class Op, class T>
T fold_lanes(T* lanes) {
  if constexpr (Count == 1) {
    return lanes[0];
  } else {
#pragma GCC unroll 1  // Unrolled early, the loop would be left scalar.
    for (int64_t i = 0; i < Count / 2; ++i) lanes[i] = Op{}(lanes[i], lanes[i + (Count / 2)]);
    return fold_lanes<Count / 2, Op>(lanes);
  }
}

template <class Op, class T, class Term>
T fold_chunk(int64_t begin, int64_t end, Term term) {
  std::array<T, kLanes<T>> lanes;
  lanes.fill(Op::template identity<T>());
  for (; begin + kLanes<T> <= end; begin += kLanes<T>) {
    for (int64_t i = 0; i < kLanes<T>; ++i) lanes[i] = Op{}(lanes[i], term(begin + i));
  }
  for (int64_t i = 0; i < end - begin; ++i) lanes[i] = Op{}(lanes[i], term(begin + i));
  return fold_lanes<kLanes<T>, Op>(lanes.data());
}

}  // namespace detail

// Combines term(0) to term(count - 1) with Op, from arithmetic.h. Call it inside with_simd().
template <class Op, class Term>
auto fold(int64_t count, Term term) {
  using T = decltype(term(0));
  constexpr int64_t kChunk = kMaxChain * detail::kLanes<T>;
  T total = Op::template identity<T>();
  if (count < kMaxChain) {
    for (int64_t i = 0; i < count; ++i) total = Op{}(total, term(i));
    return total;
  }

  // Like the digits of a binary counter: two partial results of equal length merge into one.
  std::array<T, 64> partials;
  int depth = 0;
  for (int64_t chunk = 0; chunk * kChunk < count; ++chunk) {
    T value =
        detail::fold_chunk<Op, T>(chunk * kChunk, std::min(count, (chunk + 1) * kChunk), term);
    for (int64_t carry = chunk; carry % 2 == 1; carry /= 2) value = Op{}(partials[--depth], value);
    partials[depth++] = value;
  }
  while (depth > 0) total = Op{}(partials[--depth], total);
  return total;
}

}  // namespace ferrule::cpu
