#include "runtime/symbolic/shape_program.h"

#include <array>
#include <cstdlib>

namespace ferrule {
namespace {

using Kind = ShapeProgram::Expression::Kind;

int64_t value_of(const ShapeProgram::Expression& expression, std::span<const int64_t> inputs,
                 std::span<const int64_t> values) {
  if (expression.kind == Kind::kSymbol) return inputs[expression.input];
  if (expression.kind == Kind::kPolynomial) {
    const int64_t value = expression.polynomial.at(values);
    if (std::abs(value) > kGreatestExpression) throw TooComplex();
    return value;
  }
  const int64_t dividend = expression.dividend.at(values);
  const int64_t divisor = expression.divisor.at(values);
  if (divisor <= 0) throw TooComplex();
  const int64_t quotient = floor_divide(dividend, divisor);
  return expression.kind == Kind::kQuotient ? quotient : dividend - quotient * divisor;
}

}  // namespace

bool ShapeProgram::Guard::holds(int64_t value) const {
  switch (relation) {
    case Relation::kAtLeast: return value >= bound;
    case Relation::kAtMost: return value <= bound;
    case Relation::kEqual: return value == bound;
    default: return value != bound;
  }
}

std::optional<ShapeProgram::Violation> ShapeProgram::evaluate(
    std::span<const int64_t> actual_inputs, std::vector<int64_t>& values) const {
  const std::string arguments = "the arguments";
  if (actual_inputs.size() != inputs.size()) return Violation{"the ranks are the same", arguments};
  const auto differs = [&](size_t index) {
    return Violation{inputs[index].name + " == " + text(inputs[index].expected), arguments};
  };
  // These rule out most calls, and need no arithmetic.
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Formula& expected = inputs[index].expected;
    const int64_t actual = actual_inputs[index];
    if (expected.is_constant()) {
      if (expected.example != actual) return differs(index);
    } else if (expressions[expected.id].kind == Kind::kSymbol) {
      if (actual < kLeastSymbol) return Violation{inputs[index].name + " >= 2", arguments};
      if (actual > kGreatestSymbol) return Violation{inputs[index].name + " < 2**31", arguments};
    }
  }

  values.assign(expressions.size(), 0);
  for (size_t id = 0; id < expressions.size(); ++id) {
    const Expression& expression = expressions[id];
    try {
      values[id] = value_of(expression, actual_inputs, values);
    } catch (const TooComplex&) {
      return Violation{expression.text + " is in range", arguments};
    }
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].expected.at(values) != actual_inputs[index]) return differs(index);
  }
  for (const Guard& guard : guards) {
    if (!guard.holds(values[guard.id])) return Violation{text(guard), guard.place};
  }
  return std::nullopt;
}

std::string ShapeProgram::text(const Formula& formula) const {
  return formula.is_constant() ? std::to_string(formula.example) : expressions[formula.id].text;
}

std::string ShapeProgram::text(const Guard& guard) const {
  constexpr std::array kSigns{" >= ", " <= ", " == ", " != "};
  return expressions[guard.id].text + kSigns[static_cast<size_t>(guard.relation)] +
         std::to_string(guard.bound);
}

}  // namespace ferrule
