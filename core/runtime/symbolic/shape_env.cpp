#include "runtime/symbolic/shape_env.h"

#include <algorithm>
#include <cctype>
#include <utility>

namespace ferrule {
namespace {

using Relation = ShapeProgram::Guard::Relation;

bool is_huge(const Formula& formula) {
  return formula.example > kGreatestExpression || formula.example < -kGreatestExpression;
}

}  // namespace

size_t ShapeEnv::add_input(std::string name, int64_t example) {
  program_.inputs.push_back({std::move(name), {example}});
  return program_.inputs.size() - 1;
}

Formula ShapeEnv::make_symbolic(size_t input, const std::string& name) {
  Formula& expected = program_.inputs[input].expected;
  if (expected.example < kLeastSymbol || expected.example > kGreatestSymbol) return expected;
  const auto found = symbols_.find(name);
  if (found != symbols_.end() && found->second.example == expected.example) {
    return expected = found->second;
  }
  const bool is_named = !name.empty() && found == symbols_.end();
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c > 127; };
  std::string text = std::ranges::all_of(name, is_plain) ? name : '(' + name + ')';
  if (!is_named) text = 's' + std::to_string(unnamed_symbols_++);
  expected = pool_.add_symbol(std::move(text), input, expected.example);
  if (is_named) symbols_[name] = expected;
  return expected;
}

std::optional<Formula> ShapeEnv::apply(Operator op, const Formula& a, const Formula& b) {
  if (is_huge(a) || is_huge(b)) return std::nullopt;
  const std::tuple key(op, simplified(a), simplified(b));
  if (const auto found = results_.find(key); found != results_.end()) {
    return simplified(found->second);
  }
  try {
    const Formula result = compute(op, std::get<1>(key), std::get<2>(key));
    return simplified(results_[key] = result);
  } catch (const TooComplex&) {
    return std::nullopt;
  }
}

Formula ShapeEnv::compute(Operator op, const Formula& a, const Formula& b) {
  const Polynomial left = pool_.polynomial_of(a);
  const Polynomial right = pool_.polynomial_of(b);
  if (op == Operator::kAdd) return pool_.intern(left + right);
  if (op == Operator::kSubtract) return pool_.intern(left - right);
  if (op == Operator::kMultiply) return pool_.intern(left * right);
  if (is_less({0}, b)) {
    return op == Operator::kFloorDivide ? pool_.quotient(a, b) : pool_.remainder(a, b);
  }
  if (is_equal(b, {0})) throw TooComplex();
  const Formula mirrored = compute(op, pool_.intern(left * -1), pool_.intern(right * -1));
  return op == Operator::kFloorDivide ? mirrored : pool_.intern(pool_.polynomial_of(mirrored) * -1);
}

bool ShapeEnv::compare(Question question, const Formula& a, const Formula& b) {
  const bool answer = question == Question::kLess ? a.example < b.example : a.example == b.example;
  if (a == b || is_frozen() || is_huge(a) || is_huge(b)) return answer;
  const std::tuple key(question, a, b);
  if (answers_.contains(key)) return answer;
  try {
    const Polynomial left = pool_.polynomial_of(simplified(a));
    guard_sign(question, left - pool_.polynomial_of(simplified(b)), false);
  } catch (const TooComplex&) {
    specialize(a);
    specialize(b);
  }
  return answers_[key] = answer;
}

int64_t ShapeEnv::specialize(const Formula& formula) {
  const Formula simple = simplified(formula);
  if (simple.is_constant() || is_frozen()) return simple.example;
  try {
    guard_sign(Question::kEqual, pool_.polynomial_of(simple) - simple.example, true);
  } catch (const TooComplex&) {
    program_.guards.push_back({simple.id, Relation::kEqual, simple.example, locate_(), true});
  }
  return simple.example;
}

// Writes the difference as factor * primitive + constant, so that all questions about multiples of
// one expression become bounds on that expression.
void ShapeEnv::guard_sign(Question question, const Polynomial& difference, bool is_conversion) {
  if (difference.is_constant()) return;
  const int64_t constant = difference.constant_term();
  const int64_t content = difference.content();
  const int64_t factor = difference.terms().begin()->second > 0 ? content : -content;
  const Formula primitive =
      pool_.intern((difference - constant).divided_exactly(factor).value_or(0));
  if (question == Question::kEqual) {
    if (constant % factor != 0) return;
    const int64_t root = -constant / factor;
    require(primitive, primitive.example == root ? Relation::kEqual : Relation::kNotEqual, root,
            is_conversion);
    return;
  }
  // The sign changes between this value of the primitive and the next.
  const int64_t last = floor_divide(factor > 0 ? checked_add(-constant, -1) : constant, content);
  if (primitive.example <= last) {
    require(primitive, Relation::kAtMost, last, false);
  } else {
    require(primitive, Relation::kAtLeast, last + 1, false);
  }
}

void ShapeEnv::require(const Formula& formula, Relation relation, int64_t bound,
                       bool is_conversion) {
  Interval known = pool_.bounds(formula);
  Guard guard{formula.id, relation, bound, {}, is_conversion};
  const bool is_proven = relation == Relation::kNotEqual
                             ? bound < known.low || bound > known.high
                             : guard.holds(known.low) && guard.holds(known.high);
  const auto is_same = [&](const Guard& other) {
    return other.id == guard.id && other.relation == relation && other.bound == bound;
  };
  if (is_proven || std::ranges::any_of(program_.guards, is_same)) return;

  if (relation == Relation::kNotEqual && bound == known.low) {
    return require(formula, Relation::kAtLeast, bound + 1, false);
  }
  if (relation == Relation::kNotEqual && bound == known.high) {
    return require(formula, Relation::kAtMost, bound - 1, false);
  }
  if (relation == Relation::kAtLeast || relation == Relation::kEqual) known.low = bound;
  if (relation == Relation::kAtMost || relation == Relation::kEqual) known.high = bound;

  guard.place = locate_();
  program_.guards.push_back(std::move(guard));
  std::erase_if(program_.guards, [&](const Guard& other) {
    const bool is_implied = relation == Relation::kEqual ||
                            (relation != Relation::kNotEqual && other.relation == relation);
    return other.id == formula.id && is_implied && !is_same(other);
  });
  pool_.narrow(formula, known);
  if (known.low == known.high) pool_.assume_constant(formula);
}

void ShapeEnv::freeze() {
  locate_ = nullptr;
  results_.clear();
  answers_.clear();
}

}  // namespace ferrule
