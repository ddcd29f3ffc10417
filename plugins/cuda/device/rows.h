// Softmax and layer norm. A team passes over its row three times, the last two mostly in the cache.
#pragma once

#include "ops.h"
#include "team.h"

namespace gpu {

// Kahan's sum, since one thread may have thousands of terms.
template <class Real>
struct CarefulSum {
  Real total = 0;
  Real excess = 0;

  void add(Real term) {
    const Real corrected = term - excess;
    const Real next = total + corrected;
    excess = (next - total) - corrected;
    total = next;
  }
};

template <class Space, class T>
struct Row {
  using Index = typename Space::Index;
  using Real = Wide<T>;

  const Team& team;
  const Rows& rows;
  const T* in;
  T* out;

  // Calls `visit(Width, position)` for each of this lane's packs and singles.
  template <class Visit>
  void for_each_pack(Visit visit) const {
    if (team.is_idle) return;
    constexpr int kWidth = kWidthOf<T>;
    const Index packs = rows.split.packs, length = rows.length;
    for (Index i = team.lane; i < packs; i += team.size) visit(Width<kWidth>{}, i * kWidth);
    for (Index i = packs * kWidth + team.lane; i < length; i += team.size) visit(Width<1>{}, i);
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for_each_pack([&](auto width, Index position) {
      const auto pack = load<decltype(width)::value>(in + position * Index(rows.stride));
#pragma unroll
      for (int k = 0; k < pack.kSize; ++k) visit(widen(pack.at[k]));
    });
  }

  template <class Term>
  Real sum(Term term) const {
    CarefulSum<Real> own;
    for_each([&](Real x) { own.add(term(x)); });
    return team.pool(own.total, op::add{});
  }

  // out = result(x) * weight + bias, with either of those only if the call has it.
  template <class Result>
  void write(Result result) const {
    for_each_pack([&](auto width, Index position) {
      constexpr int kWidth = decltype(width)::value;
      const Index offset = position * Index(rows.stride);
      Pack<T, kWidth> pack = load<kWidth>(in + offset), weight{}, bias{};
      if (rows.weight) weight = load<kWidth>(reinterpret_cast<const T*>(rows.weight) + position);
      if (rows.bias) bias = load<kWidth>(reinterpret_cast<const T*>(rows.bias) + position);
#pragma unroll
      for (int k = 0; k < kWidth; ++k) {
        Real y = result(widen(pack.at[k]));
        if (rows.weight) y *= widen(weight.at[k]);
        if (rows.bias) y += widen(bias.at[k]);
        pack.at[k] = convert<T>(y);
      }
      store(out + offset, pack);
    });
  }

  // It may pass a NaN over, which then spoils the sum of powers instead.
  Real peak() const {
    const auto larger = [](Real a, Real b) { return b > a ? b : a; };
    Real own = -infinity();
    for_each([&](Real x) { own = larger(own, x); });
    return team.pool(own, larger);
  }

  void softmax() const {
    const Real shift = peak();
    const Real total = sum([&](Real x) { return math::exp(x - shift); });
    write([&](Real x) { return math::exp(x - shift) / total; });
  }

  // One peak's 1 is kept out of the sum, where it would swamp the small terms.
  void log_softmax() const {
    const Real shift = peak();
    Index peaks = 0;
    const Real rest = sum([&](Real x) {
      peaks += x - shift == 0;
      return x - shift == 0 ? Real(0) : math::exp(x - shift);
    });
    const Real log_total = math::log1p(rest + Real(team.pool(peaks, op::add{}) - 1));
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

template <class Space, class T, RowOp kOp>
struct EachRow {
  struct Arguments {
    Walk<Space, 2> walk;  // Over the first element of each row, in the output and the input.
    Rows rows;
  };

  static void run(const Arguments& a) {
    const Team team(a.rows.teams);
    const auto at = a.walk.locate(team.row);
    const Row<Space, T> row{team, a.rows, a.walk.template element<T>(1, at),
                            a.walk.template element<T>(0, at)};
    if constexpr (kOp == RowOp::softmax) row.softmax();
    if constexpr (kOp == RowOp::log_softmax) row.log_softmax();
    if constexpr (kOp == RowOp::layer_norm) row.layer_norm();
  }
};

}  // namespace gpu
