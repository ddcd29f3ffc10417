// Builds the expressions of a ShapeProgram in a canonical form, and interns them. So two formulas
// that algebra shows to be equal are the same formula.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>

#include "runtime/symbolic/interval.h"
#include "runtime/symbolic/shape_program.h"

namespace ferrule {

// Any function that builds an expression may throw TooComplex.
class ExpressionPool {
 public:
  using Expression = ShapeProgram::Expression;

  explicit ExpressionPool(std::vector<Expression>& expressions) : expressions_(expressions) {}

  Formula add_symbol(std::string name, size_t input, int64_t example);

  Formula intern(const Polynomial& polynomial);
  Polynomial polynomial_of(const Formula& formula) const;

  // As Python's // and %. The divisor must be known to be positive.
  Formula quotient(const Formula& dividend, const Formula& divisor);
  Formula remainder(const Formula& dividend, const Formula& divisor);

  // With the replacements applied.
  Formula simplified(const Formula& formula);

  // Takes note that a simplified formula always has its example's value. Where that determines one
  // of its variables, the variable is replaced from now on.
  void assume_constant(const Formula& formula);

  // Adds the id of each symbol in a formula.
  void collect_symbols(const Formula& formula, std::set<int32_t>& symbols) const;

  // All the values that a formula can have. Guards narrow it.
  Interval bounds(const Formula& formula) const;
  void narrow(const Formula& formula, const Interval& interval);

 private:
  Formula add(Expression expression, int64_t example, const Interval& interval);
  Formula division(Expression::Kind kind, const Formula& dividend, const Formula& divisor);
  Formula formula_of(int32_t id) const { return {examples_[id], id}; }
  bool depends_on(const Polynomial& polynomial, int32_t variable) const;
  std::string text_of(const Polynomial& polynomial) const;
  std::string operand_text(const Formula& formula) const;

  std::vector<Expression>& expressions_;
  std::vector<int64_t> examples_;  // By id, as is the next.
  std::vector<Interval> intervals_;
  std::map<Polynomial::Terms, int32_t> polynomials_;
  std::map<std::tuple<Expression::Kind, Formula, Formula>, int32_t> divisions_;
  std::map<int32_t, Formula> replacements_;
  std::map<int32_t, Formula> simplified_;  // Since the last replacement.
};

}  // namespace ferrule
