// Pairwise reduction of a sequence, which vectorises and keeps long float sums accurate.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "funcs/base/dtypes.h"
#include "funcs/base/simd.h"

namespace ferrule::cpu {

// At most this many terms are accumulated sequentially. Longer runs are combined pairwise.
inline constexpr int64_t kMaxSequentialTerms = 16;

// Combines term(first) to term(first + (Count - 1) * step) pairwise, fully unrolled.
template <class Op, int64_t Count, class Term>
auto reduce_tree(int64_t first, int64_t step, const Term& term) {
  if constexpr (Count == 1) {
    return term(first);
  } else {
    return Op{}(reduce_tree<Op, Count / 2>(first, step, term),
                reduce_tree<Op, Count / 2>(first + (Count / 2 * step), step, term));
  }
}

namespace detail {

// The accumulators that fit in one SIMD register.
template <class T>
inline constexpr int64_t kLanes = 32 / sizeof(T);

// How many terms of each lane are combined pairwise before they are added to its accumulator.
inline constexpr int64_t kTree = 8;

// Horizontal reduction: combines the lanes pairwise until one is left.
template <class Op, class T, size_t Count>
T merge_lanes(const std::array<T, Count>& lanes) {
  if constexpr (Count == 1) {
    return lanes[0];
  } else {
    std::array<T, Count / 2> merged;
    CPU_NO_UNROLL
    for (size_t i = 0; i < Count / 2; ++i) merged[i] = Op{}(lanes[i], lanes[i + (Count / 2)]);
    return merge_lanes<Op>(merged);
  }
}

// It may read the terms from `end - kLanes` on, even if those come before `begin`.
template <class Op, class T, class Term>
T reduce_chunk(int64_t begin, int64_t end, Term term) {
  constexpr auto kIdentity = Op::template identity<T>();
  std::array<T, kLanes<T>> lanes;
  const auto accumulate = [&](const auto& value_of) {
    CPU_NO_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) lanes[lane] = Op{}(lanes[lane], value_of(lane));
  };
  lanes.fill(kIdentity);
  for (; begin + (kTree * kLanes<T>) <= end; begin += kTree * kLanes<T>) {
    accumulate([&](int lane) { return reduce_tree<Op, kTree>(begin + lane, kLanes<T>, term); });
  }
  CPU_NO_UNROLL
  for (; begin + kLanes<T> <= end; begin += kLanes<T>) {
    accumulate([&](int lane) { return term(begin + lane); });
  }
  if (const auto taken = static_cast<int>(kLanes<T> - (end - begin)); begin < end) {
    accumulate([&](int lane) {
      const T value = term(end - kLanes<T> + lane);
      return lane < taken ? kIdentity : value;
    });
  }
  return merge_lanes<Op>(lanes);
}

template <class Op, class T, class Term>
T reduce_chunks(int64_t count, Term term) {
  constexpr int64_t kChunk = kMaxSequentialTerms / 2 * kTree * kLanes<T>;
  // Like the digits of a binary counter: two partial results of equal length merge into one.
  std::array<T, 64> partials;
  int depth = 0;
  for (int64_t chunk = 0;; ++chunk) {
    const int64_t end = std::min(count, (chunk + 1) * kChunk);
    T total = reduce_chunk<Op, T>(chunk * kChunk, end, term);
    const int merges = end == count ? depth : std::countr_one(static_cast<uint64_t>(chunk));
    CPU_NO_UNROLL
    for (int i = 0; i < merges; ++i) total = Op{}(partials[--depth], total);
    if (end == count) return total;
    partials[depth++] = total;
  }
}

}  // namespace detail

// Combines term(0) to term(count - 1), at least one, with an Op from arithmetic.h. Call it inside
// with_simd().
template <class Op, class Term>
auto pairwise_reduce(int64_t count, Term term) {
  using T = decltype(term(0));
  // Narrow integers need no explicit lanes: the compiler may reorder their ops, and fits more of
  // them in a vector.
  if constexpr (!Integer<T> || sizeof(T) >= 4) {
    if (count >= detail::kLanes<T>) return detail::reduce_chunks<Op, T>(count, term);
  }
  if (count == 1) return term(0);
  auto total = Op::template identity<T>();
  CPU_NO_UNROLL
  for (int64_t i = 0; i < count; ++i) total = Op{}(total, term(i));
  return total;
}

}  // namespace ferrule::cpu
