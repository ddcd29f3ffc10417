// Softmax and the norms. A thread group makes up to three passes over its row, all but the first
// from cache. Several blocks may share a long row of a softmax, which then takes two launches.
#pragma once

#include "ops.h"
#include "thread_group.h"

namespace gpu {

// Compensated summation, since one thread may have thousands of terms.
template <class Real>
struct KahanSum {
  Real total = 0;
  Real compensation = 0;

  void add(Real term) {
    const Real corrected = term - compensation;
    const Real next = total + corrected;
    // An infinite total has no rounding error to carry, and must not turn into NaN.
    compensation = next - next == 0 ? (next - total) - corrected : 0;
    total = next;
  }
};

// The sum of exp(x - max) is `ties + rest`. The terms of 1, from the elements that equal the
// maximum, are kept out of `rest`, where they would swamp the small ones that log_softmax needs.
template <class Real>
struct Normalizer {
  Real max;
  Real ties;
  Real rest;

  static Normalizer combine(Normalizer a, Normalizer b) {
    if (a.max == b.max) return {a.max, a.ties + b.ties, a.rest + b.rest};
    const Normalizer high = a.max > b.max ? a : b, low = a.max > b.max ? b : a;
    const Real scale = math::exp(low.max - high.max);
    return {high.max, high.ties, high.rest + (low.ties + low.rest) * scale};
  }
};

template <class IndexSpace, class T>
struct Row {
  using Index = typename IndexSpace::Index;
  using Real = OpMath<T>;

  const ThreadGroup& group;
  const Rows& rows;
  const T* in;
  T* out;

  // Calls `visit(Width, position)` for each of this lane's vectors and tail elements.
  template <class Visit>
  void for_each_vector(Visit visit) const {
    if (group.is_idle) return;
    constexpr int kWidth = kWidthOf<T>;
    const Index vectors = rows.split.vectors, length = rows.length;
    const Index first = blockIdx.y * group.size + group.lane, step = rows.parts * group.size;
    for (Index i = first; i < vectors; i += step) visit(Width<kWidth>{}, i * kWidth);
    for (Index i = vectors * kWidth + first; i < length; i += step) visit(Width<1>{}, i);
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for_each_vector([&](auto width, Index position) {
      const auto vec = load<decltype(width)::value>(in + position * Index(rows.stride));
#pragma unroll
      for (int k = 0; k < vec.kSize; ++k) visit(upcast(vec.at[k]));
    });
  }

  template <class Term>
  Real sum(Term term) const {
    KahanSum<Real> partial;
    for_each([&](Real x) { partial.add(term(x)); });
    return group.all_reduce(partial.total, op::add{});
  }

  // out = result(x) * weight + bias, with either of those only if the call has it.
  template <class Result>
  void write(Result result) const {
    for_each_vector([&](auto width, Index position) {
      constexpr int kWidth = decltype(width)::value;
      const Index offset = position * Index(rows.stride);
      Vec<T, kWidth> vec = load<kWidth>(in + offset), weight{}, bias{};
      if (rows.weight) weight = load<kWidth>(reinterpret_cast<const T*>(rows.weight) + position);
      if (rows.bias) bias = load<kWidth>(reinterpret_cast<const T*>(rows.bias) + position);
#pragma unroll
      for (int k = 0; k < kWidth; ++k) {
        Real y = result(upcast(vec.at[k]));
        if (rows.weight) y *= upcast(weight.at[k]);
        if (rows.bias) y += upcast(bias.at[k]);
        vec.at[k] = convert<T>(y);
      }
      store(out + offset, vec);
    });
  }

  // Of this block's part of the row. The maximum skips a NaN, which propagates through `rest`.
  Normalizer<Real> own_normalizer() const {
    Real max = -infinity(), ties = 0;
    for_each([&](Real x) { max = MaxOfNumbers{}(max, x); });
    max = group.all_reduce(max, MaxOfNumbers{});
    const Real rest = sum([&](Real x) {
      ties += x == max;
      return x == max ? Real(0) : math::exp(x - max);
    });
    return {max, group.all_reduce(ties, op::add{}), rest};
  }

  Normalizer<Real>* partials() const {
    return reinterpret_cast<Normalizer<Real>*>(rows.partials) + group.row * rows.parts;
  }

  void write_partial() const {
    const Normalizer<Real> own = own_normalizer();
    if (!group.is_idle && group.lane == 0) partials()[blockIdx.y] = own;
  }

  // Of the whole row. If its maximum is infinite, every result is NaN.
  Normalizer<Real> normalizer() const {
    Normalizer<Real> all{-infinity(), 0, 0};
    if (rows.parts == 1) {
      all = own_normalizer();
    } else {
      for (int part = group.lane; part < rows.parts; part += group.size)
        all = all.combine(all, partials()[part]);
      all = group.all_reduce(all, [](auto a, auto b) { return a.combine(a, b); });
    }
    all.rest += all.max - all.max;
    return all;
  }

  void softmax() const {
    const Normalizer<Real> all = normalizer();
    const Real total = all.ties + all.rest;
    write([&](Real x) { return math::exp(x - all.max) / total; });
  }

  void log_softmax() const {
    const Normalizer<Real> all = normalizer();
    const Real log_total = math::log1p(all.rest + (all.ties - 1));
    write([&](Real x) { return (x - all.max) - log_total; });
  }

  void rms_norm() const {
    const Real mean_square = sum([](Real x) { return x * x; }) / Real(rows.length);
    const Real scale = 1 / math::sqrt(mean_square + Real(rows.eps));
    write([&](Real x) { return x * scale; });
  }

  void layer_norm() const {
    const Real mean = sum([](Real x) { return x; }) / Real(rows.length);
    const Real variance = sum([&](Real x) { return (x - mean) * (x - mean); }) / Real(rows.length);
    const Real scale = 1 / math::sqrt(variance + Real(rows.eps));
    write([&](Real x) { return (x - mean) * scale; });
  }
};

enum class RowOp { softmax, log_softmax, layer_norm, rms_norm };

template <class IndexSpace, class T, RowOp kOp>
struct Rowwise {
  struct Arguments {
    OffsetCalculator<IndexSpace, 2>
        calculator;  // Over the first element of each row, in the output and the input.
    Rows rows;
  };

  static void run(const Arguments& a) {
    const ThreadGroup group(a.rows.groups);
    const auto at = a.calculator.offsets_of(group.row);
    const Row<IndexSpace, T> row{group, a.rows, a.calculator.template element<T>(1, at),
                                 a.calculator.template element<T>(0, at)};
    if constexpr (kOp == RowOp::softmax || kOp == RowOp::log_softmax) {
      if (a.rows.writes_partials) return row.write_partial();
    }
    if constexpr (kOp == RowOp::rms_norm) row.rms_norm();
    if constexpr (kOp == RowOp::softmax) row.softmax();
    if constexpr (kOp == RowOp::log_softmax) row.log_softmax();
    if constexpr (kOp == RowOp::layer_norm) row.layer_norm();
  }
};

}  // namespace gpu
