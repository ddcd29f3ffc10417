// The symbols of one trace. It does arithmetic on formulas, and answers each question about them as
// the example would, with a guard unless the answer is proven.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "runtime/symbolic/expression_pool.h"

namespace ferrule {

// The GIL guards it.
class ShapeEnv {
 public:
  enum class Operator : uint8_t { kAdd, kSubtract, kMultiply, kFloorDivide, kModulo };

  // `locate` names the source of the code that is being traced.
  explicit ShapeEnv(std::function<std::string()> locate) : locate_(std::move(locate)) {}
  ShapeEnv(const ShapeEnv&) = delete;
  ShapeEnv& operator=(const ShapeEnv&) = delete;

  const ShapeProgram& program() const { return program_; }
  int64_t serial() const { return serial_; }  // Each environment has its own.

  // Adds an input that every call must give the example's value, and returns its position.
  size_t add_input(std::string name, int64_t example);

  // Lets an input change, as the symbol of this name, or with none as a new one. A name is shared
  // only where the examples agree. An example that no symbol can stand for stays constant.
  Formula make_symbolic(size_t input, const std::string& name = {});

  // Lets an input change, as long as it equals a formula that has the same example.
  void derive_input(size_t input, const Formula& formula) {
    program_.inputs[input].expected = formula;
  }

  Formula simplified(const Formula& formula) { return pool_.simplified(formula); }

  // The ids of the symbols that a formula still depends on.
  std::set<int32_t> symbols_of(const Formula& formula) {
    std::set<int32_t> symbols;
    pool_.collect_symbols(simplified(formula), symbols);
    return symbols;
  }

  // As in Python. Empty if the result is too large or too complex, or the divisor is 0.
  std::optional<Formula> apply(Operator op, const Formula& a, const Formula& b);

  bool is_less(const Formula& a, const Formula& b) { return compare(Question::kLess, a, b); }
  bool is_equal(const Formula& a, const Formula& b) { return compare(Question::kEqual, a, b); }

  // The example, with a guard that the formula has that value.
  int64_t specialize(const Formula& formula);

  // Ends the trace. From then on there are no new guards, and each answer is just the example's.
  void freeze();
  bool is_frozen() const { return !locate_; }

 private:
  enum class Question : uint8_t { kLess, kEqual };
  using Guard = ShapeProgram::Guard;

  Formula compute(Operator op, const Formula& a, const Formula& b);
  bool compare(Question question, const Formula& a, const Formula& b);
  void guard_sign(Question question, const Polynomial& difference, bool is_conversion);
  void require(const Formula& formula, Guard::Relation relation, int64_t bound, bool is_conversion);

  static inline int64_t next_serial_ = 0;

  int64_t serial_ = next_serial_++;
  std::function<std::string()> locate_;
  ShapeProgram program_;
  ExpressionPool pool_{program_.expressions};
  std::map<std::string, Formula> symbols_;  // The named ones.
  size_t unnamed_symbols_ = 0;

  // A trace does the same few sums, and asks the same few questions, for every layer of a model.
  std::map<std::tuple<Operator, Formula, Formula>, Formula> results_;
  std::map<std::tuple<Question, Formula, Formula>, bool> answers_;
};

}  // namespace ferrule
