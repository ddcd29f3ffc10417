// Polynomials with integer coefficients, in a canonical form: equal ones have equal terms.
#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace ferrule {

// Thrown when a number overflows, or an expression grows too large to be worth keeping.
struct TooComplex : std::exception {};

// These throw TooComplex on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);

// As Python's //, for a positive divisor.
inline int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

class Polynomial {
 public:
  // The ids of the variables that are multiplied, in ascending order. A square has one twice.
  using Monomial = std::vector<int32_t>;

  // Graded lexicographic order, so the leading term is the first and the constant the last.
  struct Order {
    bool operator()(const Monomial& a, const Monomial& b) const {
      return a.size() != b.size() ? a.size() > b.size() : a < b;
    }
  };
  using Terms = std::map<Monomial, int64_t, Order>;

  Polynomial(int64_t constant = 0) { add_term({}, constant); }
  static Polynomial variable(int32_t id);

  const Terms& terms() const { return terms_; }  // No coefficient is 0.
  int64_t constant_term() const;
  bool is_constant() const { return terms_.empty() || terms_.begin()->first.empty(); }

  // The variable's id, if the polynomial is just that variable.
  std::optional<int32_t> as_variable() const;

  // The greatest common divisor of the coefficients, without the constant term.
  int64_t content() const;

  // Empty if the division leaves a remainder. The divisor is not 0.
  std::optional<Polynomial> divided_exactly(const Polynomial& divisor) const;

  // `values` is indexed by id.
  int64_t at(std::span<const int64_t> values) const;

  // With `replacement(id)`, a Polynomial, in the place of each variable.
  Polynomial substituted(const auto& replacement) const {
    Polynomial sum;
    for (const auto& [monomial, coefficient] : terms_) {
      Polynomial product = coefficient;
      for (const int32_t id : monomial) product = product * replacement(id);
      sum = sum + product;
    }
    return sum;
  }

  void add_term(const Monomial& monomial, int64_t coefficient);

  friend Polynomial operator+(Polynomial a, const Polynomial& b);
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + b * -1; }

 private:
  Terms terms_;
};

}  // namespace ferrule
