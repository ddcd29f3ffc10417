// The integer arithmetic that a trace did on its inputs' sizes, and the guards that it relied on.
// It is plain data. ShapeEnv builds it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/symbolic/polynomial.h"

namespace ferrule {

// The values that a symbol stands for. Lengths 0 and 1 change what broadcasts, is contiguous or is
// empty, so each gets a trace of its own.
inline constexpr int64_t kLeastSymbol = 2;
inline constexpr int64_t kGreatestSymbol = (int64_t{1} << 31) - 1;

// No expression's magnitude is more.
inline constexpr int64_t kGreatestExpression = int64_t{1} << 62;

// A constant, or a reference to an expression.
struct Formula {
  static constexpr int32_t kConstant = -1;

  bool is_constant() const { return id == kConstant; }

  // `values` are those of ShapeProgram::evaluate. With none, it gives the example.
  int64_t at(std::span<const int64_t> values) const {
    return is_constant() || values.empty() ? example : values[id];
  }

  friend auto operator<=>(const Formula&, const Formula&) = default;

  int64_t example = 0;  // Its value in the call that was traced.
  int32_t id = kConstant;
};

struct ShapeProgram {
  // Each refers only to earlier ones.
  struct Expression {
    enum class Kind : uint8_t { kSymbol, kPolynomial, kQuotient, kRemainder };

    Kind kind;
    std::string text;
    size_t input = 0;            // The one that gives a symbol its value.
    Polynomial polynomial = {};  // Its variables are expressions of the other kinds.
    Formula dividend = {};
    Formula divisor = {};  // Positive. The quotient is rounded down.
  };

  // One length, stride or integer argument of a call.
  struct Input {
    std::string name;
    Formula expected;
  };

  struct Guard {
    enum class Relation : uint8_t { kAtLeast, kAtMost, kEqual, kNotEqual };

    bool holds(int64_t value) const;

    int32_t id;  // Of the expression that it compares with `bound`.
    Relation relation;
    int64_t bound;
    std::string place;           // The source of the code that relied on it.
    bool is_conversion = false;  // That code needed a plain integer.
  };

  // What does not hold for a call.
  struct Violation {
    std::string condition;
    std::string place;
  };

  // Sets `values` to that of each expression, unless the call is one that the trace may not serve.
  std::optional<Violation> evaluate(std::span<const int64_t> actual_inputs,
                                    std::vector<int64_t>& values) const;

  std::string text(const Formula& formula) const;
  std::string text(const Guard& guard) const;

  std::vector<Expression> expressions;
  std::vector<Input> inputs;
  std::vector<Guard> guards;
};

}  // namespace ferrule
