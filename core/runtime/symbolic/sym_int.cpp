#include "runtime/symbolic/sym_int.h"

#include <limits>

namespace ferrule {
namespace {

using Operator = SymInt::Operator;

std::optional<int64_t> apply_to_constants(Operator op, int64_t a, int64_t b) try {
  constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  if (a == kLowest || b == kLowest) return std::nullopt;
  if (op == Operator::kAdd) return checked_add(a, b);
  if (op == Operator::kSubtract) return checked_add(a, -b);
  if (op == Operator::kMultiply) return checked_multiply(a, b);
  if (b == 0) return std::nullopt;
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  if (op == Operator::kFloorDivide) return a / b - (rounded_up ? 1 : 0);
  return a % b + (rounded_up ? b : 0);
} catch (const TooComplex&) {
  return std::nullopt;
}

SymInt checked(Operator op, const SymInt& a, const SymInt& b) {
  std::optional<SymInt> result = SymInt::apply(op, a, b);
  if (!result)
    fail(ErrorKind::kArgument, "a size that is made from ", a, " and ", b, " is too large");
  return *std::move(result);
}

// C++ rounds a quotient towards zero, and its remainder has the sign of the dividend.
SymInt truncating(Operator op, const SymInt& a, const SymInt& b) {
  if (a < 0) return -truncating(op, -a, b);
  if (b < 0) return op == Operator::kModulo ? checked(op, a, -b) : -checked(op, a, -b);
  return checked(op, a, b);
}

}  // namespace

Formula SymInt::formula_in(const ShapeEnv* env) const {
  return env_ && env_.get() == env ? env_->simplified(formula_) : Formula{specialize()};
}

std::optional<int64_t> SymInt::live_id() const {
  const Formula simple = is_live() ? env_->simplified(formula_) : Formula();
  if (simple.is_constant()) return std::nullopt;
  return (env_->serial() << 31) + simple.id;
}

std::string SymInt::text(int64_t unit) const {
  FR_CHECK(unit > 0, kArgument, "a unit must be positive, not ", unit);
  const auto quotient = env_ ? env_->apply(Operator::kFloorDivide, formula_, {unit}) : std::nullopt;
  return quotient ? env_->program().text(*quotient)
                  : std::to_string(floor_divide(formula_.example, unit));
}

std::optional<SymInt> SymInt::apply(Operator op, const SymInt& a, const SymInt& b) {
  if (a.is_live() || b.is_live()) {
    const auto& env = env_for(a, b);
    const auto result = env->apply(op, a.formula_in(env.get()), b.formula_in(env.get()));
    if (result) return SymInt(*result, env);
  }
  return apply_to_constants(op, a.specialize(), b.specialize());
}

SymInt operator+(const SymInt& a, const SymInt& b) { return checked(Operator::kAdd, a, b); }
SymInt operator-(const SymInt& a, const SymInt& b) { return checked(Operator::kSubtract, a, b); }
SymInt operator*(const SymInt& a, const SymInt& b) { return checked(Operator::kMultiply, a, b); }
SymInt operator%(const SymInt& a, const SymInt& b) { return truncating(Operator::kModulo, a, b); }

SymInt operator/(const SymInt& a, const SymInt& b) {
  return truncating(Operator::kFloorDivide, a, b);
}

bool operator==(const SymInt& a, const SymInt& b) {
  ShapeEnv* env = SymInt::env_for(a, b).get();
  return env ? env->is_equal(a.formula_in(env), b.formula_in(env)) : example_of(a) == example_of(b);
}

bool operator<(const SymInt& a, const SymInt& b) {
  ShapeEnv* env = SymInt::env_for(a, b).get();
  return env ? env->is_less(a.formula_in(env), b.formula_in(env)) : example_of(a) < example_of(b);
}

}  // namespace ferrule
