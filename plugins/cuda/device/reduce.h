// Reductions. A team takes one part of one output's elements. If there are several parts, their
// totals go to scratch memory, and a second launch of the same kernel reduces those.
#pragma once

#include "ops.h"
#include "team.h"

namespace gpu {

template <class T>
T lowest() {
  if constexpr (is_real<T>) {
    return -infinity();
  } else {
    return is_signed<T> ? T(u64(1) << (8 * sizeof(T) - 1)) : T(0);
  }
}

template <class T>
T highest() {
  if constexpr (is_real<T>) {
    return infinity();
  } else {
    return op::bitwise_invert{}(lowest<T>());
  }
}

template <class T, class Op>
struct Fold {
  using In = T;
  using Total = Wide<T>;
  using Out = T;

  static Total lift(T x, i64) { return widen(x); }
  static Total combine(Total a, Total b) { return Op{}(a, b); }
  static Out finish(Total total) { return convert<T>(total); }
};

template <class T, bool kLargest>
struct Find {
  using In = T;
  struct Total {
    Wide<T> value;
    i64 position;
  };
  using Out = i64;

  static Total start() {
    return {kLargest ? lowest<Wide<T>>() : highest<Wide<T>>(), highest<i64>()};
  }
  static Total lift(T x, i64 position) { return {widen(x), position}; }
  static Out finish(Total total) { return total.position; }

  static bool beats(Wide<T> a, Wide<T> b) {
    return (kLargest ? a > b : a < b) || (a != a && b == b);
  }
  static Total combine(Total a, Total b) {
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position) ? a : b;
  }
};

// clang-format off
namespace reducer {
template <class T> struct sum : Fold<T, op::add> { static Wide<T> start() { return {}; } };
template <class T> struct prod : Fold<T, op::multiply> { static Wide<T> start() { return 1; } };
template <class T> struct max : Fold<T, op::maximum> { static Wide<T> start() { return lowest<Wide<T>>(); } };
template <class T> struct min : Fold<T, op::minimum> { static Wide<T> start() { return highest<Wide<T>>(); } };
template <class T> using argmax = Find<T, true>;
template <class T> using argmin = Find<T, false>;
}  // namespace reducer
// clang-format on

template <class Space, class Reducer>
struct Reduce {
  using Index = typename Space::Index;
  using In = typename Reducer::In;
  using Total = typename Reducer::Total;
  static_assert(sizeof(Total) <= 16, "the host leaves this much room for each partial total");

  // So many loads are in flight at once. Adding each batch up first also keeps rounding errors low.
  static constexpr int kBatch = 4;

  struct Arguments {
    Walk<Space, 2> kept;  // The output and the input.
    Walk<Space, 1> reduced;
    Reduction reduction;
  };

  // Item i is the kWidth elements from position first + i * kWidth.
  template <int kWidth>
  static Total fold(const Arguments& a, const In* row, Index first, Index begin, Index end,
                    int step) {
    Total total = Reducer::start();
    for (Index item = begin; item < end; item += kBatch * step) {
      Pack<In, kWidth> packs[kBatch];
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        const Index wanted = item + b * step < end ? item + b * step : item;
        packs[b] = load<kWidth>(row + a.reduced.locate(first + wanted * kWidth).of[0]);
      }
      Total batch = Reducer::start();
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        if (item + b * step >= end) break;
        batch = Reducer::combine(batch, fold(packs[b], first + (item + b * step) * kWidth));
      }
      total = Reducer::combine(total, batch);
    }
    return total;
  }

  template <int kWidth>
  static Total fold(const Pack<In, kWidth>& pack, Index position) {
    Total total = Reducer::lift(pack.at[0], position);
#pragma unroll
    for (int k = 1; k < kWidth; ++k) {
      total = Reducer::combine(total, Reducer::lift(pack.at[k], position + k));
    }
    return total;
  }

  static Total fold_part(const Arguments& a, const Team& team, const In* row) {
    const Index packs = a.reduction.split.packs, singles = a.reduction.split.singles;
    const Index begin = blockIdx.y * a.reduction.part_length, end = begin + a.reduction.part_length;
    const Index first_single = begin > packs ? begin - packs : 0;
    constexpr int kWidth = kWidthOf<In>;
    return Reducer::combine(
        fold<kWidth>(a, row, 0, begin + team.lane, end < packs ? end : packs, team.size),
        fold<1>(a, row, packs * kWidth, first_single + team.lane,
                end - packs < singles ? end - packs : singles, team.size));
  }

  static Total fold_partials(const Arguments& a, const Team& team, const Total* row) {
    Total total = Reducer::start();
    for (int part = team.lane; part < a.reduction.split.singles; part += team.size) {
      total = Reducer::combine(total, row[part]);
    }
    return total;
  }

  static void run(const Arguments& a) {
    const Team team(a.reduction.teams);
    const auto at = a.kept.locate(team.row);
    Total total = Reducer::start();
    if (!team.is_idle) {
      total = a.reduction.reads_partials
                  ? fold_partials(a, team, a.kept.template element<Total>(1, at))
                  : fold_part(a, team, a.kept.template element<In>(1, at));
    }
    total = team.pool(total, [](Total x, Total y) { return Reducer::combine(x, y); });
    if (team.is_idle || team.lane != 0) return;
    if (a.reduction.writes_partials) {
      a.kept.template element<Total>(0, at)[blockIdx.y] = total;
    } else {
      *a.kept.template element<typename Reducer::Out>(0, at) = Reducer::finish(total);
    }
  }
};

}  // namespace gpu
