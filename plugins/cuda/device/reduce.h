// Reductions. A thread group reduces one part of one output's elements. If there are several parts,
// their partial totals go to scratch memory, and a second launch of the same kernel reduces those.
#pragma once

#include "ops.h"
#include "thread_group.h"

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
struct OpReducer {
  using In = T;
  using Total = OpMath<T>;
  using Out = T;

  static Total from_element(T x, i64) { return upcast(x); }
  static Total combine(Total a, Total b) { return Op{}(a, b); }
  static Out project(Total total) { return convert<T>(total); }
};

template <class T, bool kLargest>
struct ArgReducer {
  using In = T;
  struct Total {
    OpMath<T> value;
    i64 position;
  };
  using Out = i64;

  static Total identity() {
    return {kLargest ? lowest<OpMath<T>>() : highest<OpMath<T>>(), highest<i64>()};
  }
  static Total from_element(T x, i64 position) { return {upcast(x), position}; }
  static Out project(Total total) { return total.position; }

  static bool is_better(OpMath<T> a, OpMath<T> b) {
    return (kLargest ? a > b : a < b) || (a != a && b == b);
  }
  static Total combine(Total a, Total b) {
    return is_better(a.value, b.value) || (!is_better(b.value, a.value) && a.position < b.position)
               ? a
               : b;
  }
};

// A product of floats with its exponent apart, so that only the result can overflow or underflow.
template <class T>
struct ScaledProduct {
  using In = T;
  struct Total {
    OpMath<T> fraction;
    i64 exponent;
  };
  using Out = T;

  static Total identity() { return {1, 0}; }
  static Total from_element(T x, i64) { return normalized(upcast(x), 0); }
  static Total combine(Total a, Total b) {
    return normalized(a.fraction * b.fraction, a.exponent + b.exponent);
  }
  static Out project(Total total) {
    constexpr i64 kBeyondRange = 4096;
    const i64 exponent = op::minimum{}(op::maximum{}(total.exponent, -kBeyondRange), kBeyondRange);
    return convert<T>(ldexp(f64(total.fraction), int(exponent)));
  }

  static Total normalized(OpMath<T> x, i64 exponent) {
    int more = 0;
    const OpMath<T> fraction = math::frexp(x, &more);
    return {fraction, exponent + more};
  }
};

// clang-format off
namespace reducer {
template <class T> struct sum : OpReducer<T, op::add> { static OpMath<T> identity() { return {}; } };
template <class T> struct prod : OpReducer<T, op::multiply> { static OpMath<T> identity() { return 1; } };
template <class T> using scaled_prod = ScaledProduct<T>;
// Adding -0 changes nothing, not even the sign of a zero.
template <class T> struct running_sum : sum<T> { static OpMath<T> identity() { return negated(OpMath<T>{}); } };
template <class T> struct max : OpReducer<T, op::maximum> { static OpMath<T> identity() { return lowest<OpMath<T>>(); } };
template <class T> struct min : OpReducer<T, op::minimum> { static OpMath<T> identity() { return highest<OpMath<T>>(); } };
template <class T> using argmax = ArgReducer<T, true>;
template <class T> using argmin = ArgReducer<T, false>;
}  // namespace reducer
// clang-format on

template <class IndexSpace, class Reducer>
struct Reduce {
  using Index = typename IndexSpace::Index;
  using In = typename Reducer::In;
  using Total = typename Reducer::Total;
  static_assert(sizeof(Total) <= kMaxTotalSize);

  // The loads in flight at once. Summing each such batch first also reduces rounding error.
  static constexpr int kUnroll = 4;

  struct Arguments {
    OffsetCalculator<IndexSpace, 2> kept;  // The output and the input.
    OffsetCalculator<IndexSpace, 1> reduced;
    Reduction reduction;
  };

  // Item i is the kWidth elements from position first + i * kWidth.
  template <int kWidth>
  static Total reduce(const Arguments& a, const In* row, Index first, Index begin, Index end,
                      int step) {
    Total total = Reducer::identity();
    for (Index item = begin; item < end; item += kUnroll * step) {
      Vec<In, kWidth> vectors[kUnroll];
#pragma unroll
      for (int b = 0; b < kUnroll; ++b) {
        const Index wanted = item + b * step < end ? item + b * step : item;
        vectors[b] = load<kWidth>(row + a.reduced.offsets_of(first + wanted * kWidth).of[0]);
      }
      Total batch = Reducer::identity();
#pragma unroll
      for (int b = 0; b < kUnroll; ++b) {
        if (item + b * step >= end) break;
        batch = Reducer::combine(batch, reduce(vectors[b], first + (item + b * step) * kWidth));
      }
      total = Reducer::combine(total, batch);
    }
    return total;
  }

  template <int kWidth>
  static Total reduce(const Vec<In, kWidth>& vec, Index position) {
    Total total = Reducer::from_element(vec.at[0], position);
#pragma unroll
    for (int k = 1; k < kWidth; ++k) {
      total = Reducer::combine(total, Reducer::from_element(vec.at[k], position + k));
    }
    return total;
  }

  static Total reduce_part(const Arguments& a, const ThreadGroup& group, const In* row) {
    const Index vectors = a.reduction.split.vectors, tail = a.reduction.split.tail;
    const Index begin = blockIdx.y * a.reduction.part_length, end = begin + a.reduction.part_length;
    const Index first_tail = begin > vectors ? begin - vectors : 0;
    constexpr int kWidth = kWidthOf<In>;
    return Reducer::combine(
        reduce<kWidth>(a, row, 0, begin + group.lane, end < vectors ? end : vectors, group.size),
        reduce<1>(a, row, vectors * kWidth, first_tail + group.lane,
                  end - vectors < tail ? end - vectors : tail, group.size));
  }

  static Total reduce_partials(const Arguments& a, const ThreadGroup& group, const Total* row) {
    Total total = Reducer::identity();
    for (int part = group.lane; part < a.reduction.split.tail; part += group.size) {
      total = Reducer::combine(total, row[part]);
    }
    return total;
  }

  static void run(const Arguments& a) {
    const ThreadGroup group(a.reduction.groups);
    const auto at = a.kept.offsets_of(group.row);
    Total total = Reducer::identity();
    if (!group.is_idle) {
      total = a.reduction.reads_partials
                  ? reduce_partials(a, group, a.kept.template element<Total>(1, at))
                  : reduce_part(a, group, a.kept.template element<In>(1, at));
    }
    total = group.all_reduce(total, [](Total x, Total y) { return Reducer::combine(x, y); });
    if (group.is_idle || group.lane != 0) return;
    if (a.reduction.writes_partials) {
      a.kept.template element<Total>(0, at)[blockIdx.y] = total;
    } else {
      *a.kept.template element<typename Reducer::Out>(0, at) = Reducer::project(total);
    }
  }
};

}  // namespace gpu
