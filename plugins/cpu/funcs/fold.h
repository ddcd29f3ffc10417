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

namespace detail {

// Enough independent totals to keep the vector units busy, and one register's worth.
template <class T>
inline constexpr int64_t kWide = (Real<T> ? 256 : 128) / sizeof(T);
template <class T>
inline constexpr int64_t kNarrow = 32 / sizeof(T);

// Combines lanes pairwise until `To` of them are left.
template <int64_t To, class Op, class T, size_t From>
std::array<T, To> merge_lanes(const std::array<T, From>& lanes) {
  if constexpr (From == To) {
    return lanes;
  } else {
    std::array<T, From / 2> merged;
    CPU_NOT_UNROLLED
    for (size_t i = 0; i < From / 2; ++i) merged[i] = Op{}(lanes[i], lanes[i + (From / 2)]);
    return merge_lanes<To, Op>(merged);
  }
}

template <class Op, class T, class Term>
T fold_chunk(int64_t begin, int64_t end, Term term) {
  std::array<T, kNarrow<T>> narrow;
  narrow.fill(Op::template identity<T>());
  if (end - begin >= kWide<T>) {
    std::array<T, kWide<T>> wide;
    for (int64_t i = 0; i < kWide<T>; ++i) wide[i] = term(begin + i);
    for (begin += kWide<T>; begin + kWide<T> <= end; begin += kWide<T>) {
      for (int64_t i = 0; i < kWide<T>; ++i) wide[i] = Op{}(wide[i], term(begin + i));
    }
    narrow = merge_lanes<kNarrow<T>, Op>(wide);
  }
  for (; begin + kNarrow<T> <= end; begin += kNarrow<T>) {
    CPU_NOT_UNROLLED
    for (int64_t i = 0; i < kNarrow<T>; ++i) narrow[i] = Op{}(narrow[i], term(begin + i));
  }
  T total = merge_lanes<1, Op>(narrow)[0];
  CPU_NOT_UNROLLED
  for (; begin < end; ++begin) total = Op{}(total, term(begin));
  return total;
}

}  // namespace detail

// Combines term(0) to term(count - 1), at least one, with an Op from arithmetic.h. Call it inside
// with_simd().
template <class Op, class Term>
auto fold(int64_t count, Term term) {
  using T = decltype(term(0));
  constexpr int64_t kChunk = kMaxChain * detail::kWide<T>;
  if (count == 1) return term(0);

  // Like the digits of a binary counter: two partial results of equal length merge into one.
  std::array<T, 64> partials;
  int depth = 0;
  for (int64_t chunk = 0;; ++chunk) {
    const int64_t end = std::min(count, (chunk + 1) * kChunk);
    T total = detail::fold_chunk<Op, T>(chunk * kChunk, end, term);
    const int merges = end == count ? depth : std::countr_one(static_cast<uint64_t>(chunk));
    for (int i = 0; i < merges; ++i) total = Op{}(partials[--depth], total);
    if (end == count) return total;
    partials[depth++] = total;
  }
}

}  // namespace ferrule::cpu
