// Reducing a sequence to one value, in a way that vectorises and keeps long float sums accurate.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "funcs/dtypes.h"
#include "funcs/simd.h"

namespace ferrule::cpu {

// No more terms than this are combined one after another. Longer stretches combine pairwise.
inline constexpr int64_t kMaxChain = 16;

// Combines term(first) to term(first + (Count - 1) * step) pairwise, with no loop.
template <class Op, int64_t Count, class Term>
auto fold_tree(int64_t first, int64_t step, const Term& term) {
  if constexpr (Count == 1) {
    return term(first);
  } else {
    return Op{}(fold_tree<Op, Count / 2>(first, step, term),
                fold_tree<Op, Count / 2>(first + (Count / 2 * step), step, term));
  }
}

namespace detail {

// One register's worth of totals.
template <class T>
inline constexpr int64_t kLanes = 32 / sizeof(T);

// The terms of each lane that are combined before they join its total.
inline constexpr int64_t kTree = 8;

// Combines lanes pairwise until one is left.
template <class Op, class T, size_t Count>
T merge_lanes(const std::array<T, Count>& lanes) {
  if constexpr (Count == 1) {
    return lanes[0];
  } else {
    std::array<T, Count / 2> merged;
    CPU_NOT_UNROLLED
    for (size_t i = 0; i < Count / 2; ++i) merged[i] = Op{}(lanes[i], lanes[i + (Count / 2)]);
    return merge_lanes<Op>(merged);
  }
}

// It may read the terms from `end - kLanes` on, even if those come before `begin`.
template <class Op, class T, class Term>
T fold_chunk(int64_t begin, int64_t end, Term term) {
  constexpr auto kIdentity = Op::template identity<T>();
  std::array<T, kLanes<T>> lanes;
  const auto join = [&](const auto& value_of) {
    CPU_NOT_UNROLLED
    for (int lane = 0; lane < kLanes<T>; ++lane) lanes[lane] = Op{}(lanes[lane], value_of(lane));
  };
  lanes.fill(kIdentity);
  for (; begin + (kTree * kLanes<T>) <= end; begin += kTree * kLanes<T>) {
    join([&](int lane) { return fold_tree<Op, kTree>(begin + lane, kLanes<T>, term); });
  }
  CPU_NOT_UNROLLED
  for (; begin + kLanes<T> <= end; begin += kLanes<T>) {
    join([&](int lane) { return term(begin + lane); });
  }
  if (const auto taken = static_cast<int>(kLanes<T> - (end - begin)); begin < end) {
    join([&](int lane) {
      const T value = term(end - kLanes<T> + lane);
      return lane < taken ? kIdentity : value;
    });
  }
  return merge_lanes<Op>(lanes);
}

template <class Op, class T, class Term>
T fold_chunks(int64_t count, Term term) {
  constexpr int64_t kChunk = kMaxChain / 2 * kTree * kLanes<T>;
  // Like the digits of a binary counter: two partial results of equal length merge into one.
  std::array<T, 64> partials;
  int depth = 0;
  for (int64_t chunk = 0;; ++chunk) {
    const int64_t end = std::min(count, (chunk + 1) * kChunk);
    T total = fold_chunk<Op, T>(chunk * kChunk, end, term);
    const int merges = end == count ? depth : std::countr_one(static_cast<uint64_t>(chunk));
    CPU_NOT_UNROLLED
    for (int i = 0; i < merges; ++i) total = Op{}(partials[--depth], total);
    if (end == count) return total;
    partials[depth++] = total;
  }
}

}  // namespace detail

// Combines term(0) to term(count - 1), at least one, with an Op from arithmetic.h. Call it inside
// with_simd().
template <class Op, class Term>
auto fold(int64_t count, Term term) {
  using T = decltype(term(0));
  // Narrow integers need no lanes of ours: the compiler may reorder them, and fits many in a
  // vector.
  if constexpr (!Integer<T> || sizeof(T) >= 4) {
    if (count >= detail::kLanes<T>) return detail::fold_chunks<Op, T>(count, term);
  }
  if (count == 1) return term(0);
  auto total = Op::template identity<T>();
  CPU_NOT_UNROLLED
  for (int64_t i = 0; i < count; ++i) total = Op{}(total, term(i));
  return total;
}

}  // namespace ferrule::cpu
