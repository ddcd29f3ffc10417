// A symbolic integer: the dimension type of tracing. See shape.h.
#pragma once

#include <memory>
#include <ostream>
#include <string>

#include "runtime/base/shape.h"
#include "runtime/symbolic/shape_env.h"

namespace ferrule {

// It behaves as its example does. Comparing it records a guard, under which every other value
// behaves in the same way.
class SymInt {
 public:
  using Operator = ShapeEnv::Operator;

  SymInt(int64_t constant = 0) : formula_{constant} {}
  SymInt(const Formula& formula, const std::shared_ptr<ShapeEnv>& env)
      : formula_(formula), env_(formula.is_constant() ? nullptr : env) {}

  // A constant if the guards so far leave it one value.
  SymInt simplified() const { return env_ ? SymInt(env_->simplified(formula_), env_) : *this; }
  bool is_constant() const { return env_ == nullptr; }

  // Whether it belongs to a trace that has not ended.
  bool is_live() const { return env_ && !env_->is_frozen(); }

  // Equal sizes of a live trace have equal ids, which no other trace uses. Empty if it has only one
  // value, or is not live.
  std::optional<int64_t> live_id() const;

  // Numbers that name the symbols that it depends on, within its trace. Empty unless it is live.
  std::set<int32_t> symbols() const {
    return is_live() ? env_->symbols_of(formula_) : std::set<int32_t>();
  }

  // The example, with a guard that it has no other value.
  int64_t specialize() const { return env_ ? env_->specialize(formula_) : formula_.example; }

  // Its formula in that environment, or in none. Another's symbols are specialized.
  Formula formula_in(const ShapeEnv* env) const;

  // The expression of its quotient by a positive `unit`, even after its trace has ended.
  std::string text(int64_t unit) const;

  // As in Python. Empty, with both specialized, on overflow or division by zero. It is a constant
  // unless one of them is live, so a trace that has ended does not grow.
  static std::optional<SymInt> apply(Operator op, const SymInt& a, const SymInt& b);

  // As for int64_t, but they throw an Error on overflow or division by zero.
  friend SymInt operator+(const SymInt& a, const SymInt& b);
  friend SymInt operator-(const SymInt& a, const SymInt& b);
  friend SymInt operator*(const SymInt& a, const SymInt& b);
  friend SymInt operator/(const SymInt& a, const SymInt& b);
  friend SymInt operator%(const SymInt& a, const SymInt& b);
  SymInt operator-() const { return SymInt() - *this; }
  void operator+=(const SymInt& other) { *this = *this + other; }
  void operator*=(const SymInt& other) { *this = *this * other; }
  void operator/=(const SymInt& other) { *this = *this / other; }

  friend bool operator==(const SymInt& a, const SymInt& b);
  friend bool operator<(const SymInt& a, const SymInt& b);
  friend bool operator>(const SymInt& a, const SymInt& b) { return b < a; }
  friend bool operator<=(const SymInt& a, const SymInt& b) { return !(b < a); }
  friend bool operator>=(const SymInt& a, const SymInt& b) { return !(a < b); }

  // These record no guard, so no result may depend on them.
  friend int64_t example_of(const SymInt& a) { return a.formula_.example; }
  friend std::ostream& operator<<(std::ostream& stream, const SymInt& a) {
    return stream << example_of(a);
  }

 private:
  static const std::shared_ptr<ShapeEnv>& env_for(const SymInt& a, const SymInt& b) {
    return a.is_live() || !b.env_ ? a.env_ : b.env_;
  }

  Formula formula_;
  std::shared_ptr<ShapeEnv> env_;  // Null for a constant.
};

using SymDims = BasicDims<SymInt>;

}  // namespace ferrule
