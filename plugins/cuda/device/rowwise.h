// Softmax and layer norm. A thread group makes three passes over its row, the last two from cache.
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
    compensation = (next - total) - corrected;
    total = next;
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
    for (Index i = group.lane; i < vectors; i += group.size) visit(Width<kWidth>{}, i * kWidth);
    for (Index i = vectors * kWidth + group.lane; i < length; i += group.size) visit(Width<1>{}, i);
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

  // It may skip a NaN, which then propagates through the sum of exponentials instead.
  Real row_max() const {
    const auto larger = [](Real a, Real b) { return b > a ? b : a; };
    Real partial = -infinity();
    for_each([&](Real x) { partial = larger(partial, x); });
    return group.all_reduce(partial, larger);
  }

  void softmax() const {
    const Real shift = row_max();
    const Real total = sum([&](Real x) { return math::exp(x - shift); });
    write([&](Real x) { return math::exp(x - shift) / total; });
  }

  // The maximum's exp(0) = 1 is kept out of the sum, where it would swamp the small terms.
  void log_softmax() const {
    const Real shift = row_max();
    Index max_count = 0;
    const Real rest = sum([&](Real x) {
      max_count += x - shift == 0;
      return x - shift == 0 ? Real(0) : math::exp(x - shift);
    });
    const Real log_total = math::log1p(rest + Real(group.all_reduce(max_count, op::add{}) - 1));
    write([&](Real x) { return (x - shift) - log_total; });
  }

  void layer_norm() const {
    const Real mean = sum([](Real x) { return x; }) / Real(rows.length);
    const Real variance = sum([&](Real x) { return (x - mean) * (x - mean); }) / Real(rows.length);
    const Real scale = 1 / math::sqrt(variance + Real(rows.eps));
    write([&](Real x) { return (x - mean) * scale; });
  }
};

enum class RowOp { softmax, log_softmax, layer_norm };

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
    if constexpr (kOp == RowOp::softmax) row.softmax();
    if constexpr (kOp == RowOp::log_softmax) row.log_softmax();
    if constexpr (kOp == RowOp::layer_norm) row.layer_norm();
  }
};

}  // namespace gpu
