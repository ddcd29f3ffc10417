#include "runtime/symbolic/interval.h"

#include <algorithm>
#include <cstdlib>

namespace ferrule {
namespace {

constexpr int64_t kUnbounded = Interval::kUnbounded;

// `b` is not negative.
int64_t saturating_add(int64_t a, int64_t b) {
  return b == kUnbounded || a >= kUnbounded - b ? kUnbounded : a + b;
}

// Neither is negative.
int64_t saturating_multiply(int64_t a, int64_t b) {
  return b != 0 && a >= kUnbounded / b ? kUnbounded : a * b;
}

}  // namespace

// Each variable is first rewritten as its least value plus an excess. That keeps what a product
// such as (m - 1) * (n - 1) says about its sign, which bounding its terms one by one would lose.
Interval bounds_of(const Polynomial& polynomial, std::span<const Interval> variables) try {
  const Polynomial in_excesses = polynomial.substituted([&](int32_t id) {
    if (variables[id].low == -kUnbounded) throw TooComplex();
    return Polynomial::variable(id) + variables[id].low;
  });
  int64_t rise = 0;
  int64_t fall = 0;
  for (const auto& [monomial, coefficient] : in_excesses.terms()) {
    if (monomial.empty()) continue;
    int64_t largest = std::abs(coefficient);
    for (const int32_t id : monomial) {
      const auto [low, high] = variables[id];
      largest = saturating_multiply(largest, high == kUnbounded ? high : checked_add(high, -low));
    }
    int64_t& total = coefficient > 0 ? rise : fall;
    total = saturating_add(total, largest);
  }
  const int64_t start = in_excesses.constant_term();
  return {-saturating_add(-start, fall), saturating_add(start, rise)};
} catch (const TooComplex&) {
  return {};
}

Interval bounds_of_quotient(const Interval& dividend, const Interval& divisor) {
  const int64_t least = std::max<int64_t>(divisor.low, 1);
  const int64_t most = std::max(divisor.high, least);
  Interval result;
  if (dividend.low != -kUnbounded) {
    result.low = floor_divide(dividend.low, dividend.low < 0 ? least : most);
  }
  if (dividend.high != kUnbounded) {
    result.high = floor_divide(dividend.high, dividend.high < 0 ? most : least);
  }
  return result;
}

}  // namespace ferrule
