#include "runtime/symbolic/polynomial.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <numeric>

namespace ferrule {
namespace {

constexpr size_t kMaxTerms = 256;
constexpr size_t kMaxDegree = 64;

// The lowest integer counts as an overflow, so that every result can be negated.
int64_t checked(bool overflowed, int64_t result) {
  if (overflowed || result == std::numeric_limits<int64_t>::min()) throw TooComplex();
  return result;
}

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  const bool overflowed = __builtin_add_overflow(a, b, &sum);
  return checked(overflowed, sum);
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  const bool overflowed = __builtin_mul_overflow(a, b, &product);
  return checked(overflowed, product);
}

Polynomial Polynomial::variable(int32_t id) {
  Polynomial result;
  result.add_term({id}, 1);
  return result;
}

int64_t Polynomial::constant_term() const {
  return !terms_.empty() && terms_.rbegin()->first.empty() ? terms_.rbegin()->second : 0;
}

std::optional<int32_t> Polynomial::as_variable() const {
  if (terms_.size() != 1) return std::nullopt;
  const auto& [monomial, coefficient] = *terms_.begin();
  return monomial.size() == 1 && coefficient == 1 ? std::optional(monomial[0]) : std::nullopt;
}

int64_t Polynomial::content() const {
  int64_t divisor = 0;
  for (const auto& [monomial, coefficient] : terms_) {
    if (!monomial.empty()) divisor = std::gcd(divisor, coefficient);
  }
  return divisor;
}

// Long division: each round cancels the leading term of what is left.
std::optional<Polynomial> Polynomial::divided_exactly(const Polynomial& divisor) const {
  const auto& [leading, factor] = *divisor.terms_.begin();
  Polynomial quotient;
  for (Polynomial rest = *this; !rest.terms_.empty();) {
    const auto& [monomial, coefficient] = *rest.terms_.begin();
    if (coefficient % factor != 0 || !std::ranges::includes(monomial, leading)) return std::nullopt;
    Monomial cofactor;
    std::ranges::set_difference(monomial, leading, std::back_inserter(cofactor));
    Polynomial term;
    term.add_term(cofactor, coefficient / factor);
    quotient = quotient + term;
    rest = rest - term * divisor;
  }
  return quotient;
}

int64_t Polynomial::at(std::span<const int64_t> values) const {
  int64_t sum = 0;
  for (const auto& [monomial, coefficient] : terms_) {
    int64_t product = coefficient;
    for (const int32_t id : monomial) product = checked_multiply(product, values[id]);
    sum = checked_add(sum, product);
  }
  return sum;
}

void Polynomial::add_term(const Monomial& monomial, int64_t coefficient) {
  if (coefficient == 0) return;
  if (terms_.size() == kMaxTerms || monomial.size() > kMaxDegree) throw TooComplex();
  const auto term = terms_.try_emplace(monomial, 0).first;
  term->second = checked_add(term->second, coefficient);
  if (term->second == 0) terms_.erase(term);
}

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const auto& [monomial, coefficient] : b.terms_) a.add_term(monomial, coefficient);
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [first, first_coefficient] : a.terms_) {
    for (const auto& [second, second_coefficient] : b.terms_) {
      Polynomial::Monomial monomial;
      std::ranges::merge(first, second, std::back_inserter(monomial));
      product.add_term(monomial, checked_multiply(first_coefficient, second_coefficient));
    }
  }
  return product;
}

}  // namespace ferrule
