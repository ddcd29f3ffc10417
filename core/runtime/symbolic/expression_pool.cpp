#include "runtime/symbolic/expression_pool.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace ferrule {
namespace {

using Kind = ExpressionPool::Expression::Kind;

// An expression's text is as long as its tree, so this also bounds each recursion over one.
constexpr size_t kMaxTextSize = 4096;

// polynomial = divisor * whole + rest, where each coefficient of `rest` is from 0 to divisor - 1.
struct Reduced {
  Reduced(const Polynomial& polynomial, int64_t divisor) {
    for (const auto& [monomial, coefficient] : polynomial.terms()) {
      whole.add_term(monomial, floor_divide(coefficient, divisor));
      rest.add_term(monomial, coefficient % divisor + (coefficient % divisor < 0 ? divisor : 0));
    }
  }

  Polynomial whole;
  Polynomial rest;
};

bool never_negative_coefficients(const Polynomial& polynomial) {
  return std::ranges::all_of(polynomial.terms(), [](const auto& term) { return term.second > 0; });
}

}  // namespace

Formula ExpressionPool::add_symbol(std::string name, size_t input, int64_t example) {
  name.resize(std::min(name.size(), kMaxTextSize / 16));
  return add({Kind::kSymbol, std::move(name), input}, example, {kLeastSymbol, kGreatestSymbol});
}

Formula ExpressionPool::intern(const Polynomial& polynomial) {
  if (polynomial.is_constant()) return {polynomial.constant_term()};
  if (const auto id = polynomial.as_variable()) return formula_of(*id);
  if (const auto found = polynomials_.find(polynomial.terms()); found != polynomials_.end()) {
    return formula_of(found->second);
  }
  const Formula result =
      add({Kind::kPolynomial, text_of(polynomial), 0, polynomial}, polynomial.at(examples_), {});
  polynomials_[polynomial.terms()] = result.id;
  return result;
}

Polynomial ExpressionPool::polynomial_of(const Formula& formula) const {
  if (formula.is_constant()) return formula.example;
  const Expression& expression = expressions_[formula.id];
  return expression.kind == Kind::kPolynomial ? expression.polynomial
                                              : Polynomial::variable(formula.id);
}

Formula ExpressionPool::quotient(const Formula& dividend, const Formula& divisor) {
  const Polynomial top = polynomial_of(dividend);
  if (const auto exact = top.divided_exactly(polynomial_of(divisor))) return intern(*exact);
  if (!divisor.is_constant()) return division(Kind::kQuotient, dividend, divisor);

  const auto [whole, rest] = Reduced(top, divisor.example);
  const int64_t common = std::gcd(rest.content(), divisor.example);
  Formula inner = intern(Reduced(rest, common).whole);
  int64_t by = divisor.example / common;
  // (a // b + c) // d is (a + b * c) // (b * d), which keeps a chain of strided layers flat.
  const int64_t addend = polynomial_of(inner).constant_term();
  if (const auto id = (polynomial_of(inner) - addend).as_variable()) {
    const Expression nested = expressions_[*id];
    if (nested.kind == Kind::kQuotient && nested.divisor.is_constant()) {
      const int64_t first = nested.divisor.example;
      inner = intern(polynomial_of(nested.dividend) + checked_multiply(first, addend));
      by = checked_multiply(by, first);
    }
  }
  return intern(whole + polynomial_of(division(Kind::kQuotient, inner, {by})));
}

Formula ExpressionPool::remainder(const Formula& dividend, const Formula& divisor) {
  const Polynomial top = polynomial_of(dividend);
  if (top.divided_exactly(polynomial_of(divisor))) return {0};
  const Formula rest =
      divisor.is_constant() ? intern(Reduced(top, divisor.example).rest) : dividend;
  return division(Kind::kRemainder, rest, divisor);
}

Formula ExpressionPool::division(Kind kind, const Formula& dividend, const Formula& divisor) {
  const int64_t example = floor_divide(dividend.example, divisor.example);
  const Interval quotients = bounds_of_quotient(bounds(dividend), bounds(divisor));
  if (quotients.low == quotients.high) {
    if (kind == Kind::kQuotient) return {example};
    return intern(polynomial_of(dividend) - polynomial_of(divisor) * example);
  }
  const std::tuple key(kind, dividend, divisor);
  if (const auto found = divisions_.find(key); found != divisions_.end()) {
    return simplified(formula_of(found->second));
  }
  const bool is_quotient = kind == Kind::kQuotient;
  std::string text = operand_text(dividend) + (is_quotient ? "//" : "%") + operand_text(divisor);
  const int64_t most = bounds(divisor).high;
  const Formula result =
      add({kind, std::move(text), 0, {}, dividend, divisor},
          is_quotient ? example
                      : checked_add(dividend.example, -checked_multiply(example, divisor.example)),
          is_quotient ? quotients : Interval{0, most == Interval::kUnbounded ? most : most - 1});
  divisions_[key] = result.id;
  return result;
}

Formula ExpressionPool::simplified(const Formula& formula) {
  if (formula.is_constant() || replacements_.empty()) return formula;
  if (const auto found = simplified_.find(formula.id); found != simplified_.end()) {
    return found->second;
  }
  simplified_[formula.id] = formula;  // It stands if the rest throws, or meets this formula again.
  const Expression expression = expressions_[formula.id];
  Formula result = formula;
  try {
    if (const auto found = replacements_.find(formula.id); found != replacements_.end()) {
      result = simplified(found->second);
    } else if (expression.kind == Kind::kPolynomial) {
      result = intern(expression.polynomial.substituted(
          [&](int32_t id) { return polynomial_of(simplified(formula_of(id))); }));
    } else if (expression.kind != Kind::kSymbol) {
      const Formula dividend = simplified(expression.dividend);
      const Formula divisor = simplified(expression.divisor);
      if (dividend != expression.dividend || divisor != expression.divisor) {
        result = expression.kind == Kind::kQuotient ? quotient(dividend, divisor)
                                                    : remainder(dividend, divisor);
      }
    }
  } catch (const TooComplex&) {
    return formula;
  }
  return simplified_[formula.id] = result;
}

// Later variables go first, so that the arguments' names stay. One that becomes a sum is better
// than one that becomes a difference, whose sign would need guards.
void ExpressionPool::assume_constant(const Formula& formula) {
  const Polynomial zero = polynomial_of(formula) - formula.example;
  std::optional<std::pair<int32_t, Polynomial>> best;
  for (const auto& [monomial, coefficient] : zero.terms()) {
    if (monomial.size() != 1 || std::abs(coefficient) != 1) continue;
    const Polynomial solution = Polynomial::variable(monomial[0]) - zero * coefficient;
    if (depends_on(solution, monomial[0])) continue;
    if (!best || never_negative_coefficients(solution) ||
        !never_negative_coefficients(best->second)) {
      best.emplace(monomial[0], solution);
    }
  }
  if (!best) return;
  replacements_.emplace(best->first, intern(best->second));
  simplified_.clear();
}

void ExpressionPool::collect_symbols(const Formula& formula, std::set<int32_t>& symbols) const {
  const Polynomial polynomial = polynomial_of(formula);
  for (const auto& term : polynomial.terms()) {
    for (const int32_t id : term.first) {
      const Expression& variable = expressions_[id];
      if (variable.kind == Kind::kSymbol) symbols.insert(id);
      collect_symbols(variable.dividend, symbols);
      collect_symbols(variable.divisor, symbols);
    }
  }
}

Interval ExpressionPool::bounds(const Formula& formula) const {
  if (formula.is_constant()) return {formula.example, formula.example};
  const Interval known = intervals_[formula.id];
  if (expressions_[formula.id].kind != Kind::kPolynomial) return known;
  const Interval derived = bounds_of(expressions_[formula.id].polynomial, intervals_);
  return {std::max(known.low, derived.low), std::min(known.high, derived.high)};
}

void ExpressionPool::narrow(const Formula& formula, const Interval& interval) {
  Interval& known = intervals_[formula.id];
  known = {std::max(known.low, interval.low), std::min(known.high, interval.high)};
}

Formula ExpressionPool::add(Expression expression, int64_t example, const Interval& interval) {
  if (expression.text.size() > kMaxTextSize || std::abs(example) > kGreatestExpression) {
    throw TooComplex();
  }
  const size_t id = expressions_.size();
  examples_.resize(id + 1);  // First, so that a failed allocation leaves every id valid.
  intervals_.resize(id + 1);
  examples_[id] = example;
  intervals_[id] = interval;
  expressions_.push_back(std::move(expression));
  return formula_of(static_cast<int32_t>(id));
}

bool ExpressionPool::depends_on(const Polynomial& polynomial, int32_t variable) const {
  const auto is_or_holds_it = [&](int32_t id) {
    const Expression& expression = expressions_[id];
    return id == variable || depends_on(polynomial_of(expression.dividend), variable) ||
           depends_on(polynomial_of(expression.divisor), variable);
  };
  return std::ranges::any_of(polynomial.terms(), [&](const auto& term) {
    return std::ranges::any_of(term.first, is_or_holds_it);
  });
}

std::string ExpressionPool::text_of(const Polynomial& polynomial) const {
  std::string text;
  for (const auto& [monomial, coefficient] : polynomial.terms()) {
    text += coefficient < 0 ? "-" : (text.empty() ? "" : "+");
    const bool has_number = monomial.empty() || std::abs(coefficient) != 1;
    if (has_number) text += std::to_string(std::abs(coefficient));
    for (size_t index = 0; index < monomial.size(); ++index) {
      text += index > 0 || has_number ? "*" : "";
      text += operand_text(formula_of(monomial[index]));
    }
  }
  return text;
}

std::string ExpressionPool::operand_text(const Formula& formula) const {
  if (formula.is_constant()) return std::to_string(formula.example);
  const Expression& expression = expressions_[formula.id];
  return expression.kind == Kind::kSymbol ? expression.text : '(' + expression.text + ')';
}

}  // namespace ferrule
