// The elementwise ops, as functors on OpMath scalars. Each has the name of its op.
#pragma once

#include "types.h"

namespace gpu {

// Casts an integer to an unsigned type that is not promoted to int. A float is unchanged.
template <class T>
auto as_unsigned(T x) {
  return Conditional<is_real<T>, T, Conditional<sizeof(T) == 8, u64, u32>>(x);
}

// clang-format off
template <class T> T plus(T a, T b) { return T(as_unsigned(a) + as_unsigned(b)); }
template <class T> T minus(T a, T b) { return T(as_unsigned(a) - as_unsigned(b)); }
template <class T> T times(T a, T b) { return T(as_unsigned(a) * as_unsigned(b)); }
template <class T> T negated(T x) { return T(-as_unsigned(x)); }
template <class T> bool same(T a, T b) { return a == b; }

template <class T> Complex<T> plus(Complex<T> a, Complex<T> b) { return {a.real + b.real, a.imag + b.imag}; }
template <class T> Complex<T> minus(Complex<T> a, Complex<T> b) { return {a.real - b.real, a.imag - b.imag}; }
template <class T> Complex<T> negated(Complex<T> x) { return {-x.real, -x.imag}; }
template <class T> bool same(Complex<T> a, Complex<T> b) { return a.real == b.real && a.imag == b.imag; }
// clang-format on

template <class T>
Complex<T> times(Complex<T> a, Complex<T> b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

template <class T>
bool is_negative(T x) {
  if constexpr (is_signed<T> || is_real<T>) {
    return x < 0;
  } else {
    return false;
  }
}

// The C library's functions, for either precision.
#define GPU_UNARY(name)                           \
  inline f32 name(f32 x) { return ::name##f(x); } \
  inline f64 name(f64 x) { return ::name(x); }
#define GPU_BINARY(name)                                    \
  inline f32 name(f32 a, f32 b) { return ::name##f(a, b); } \
  inline f64 name(f64 a, f64 b) { return ::name(a, b); }

// clang-format off
namespace math {
GPU_UNARY(exp) GPU_UNARY(expm1) GPU_UNARY(log) GPU_UNARY(log1p) GPU_UNARY(log2) GPU_UNARY(log10)
GPU_UNARY(sqrt) GPU_UNARY(erf) GPU_UNARY(erfc) GPU_UNARY(fabs)
GPU_UNARY(sin) GPU_UNARY(cos) GPU_UNARY(tan) GPU_UNARY(asin) GPU_UNARY(acos) GPU_UNARY(atan)
GPU_UNARY(sinh) GPU_UNARY(cosh) GPU_UNARY(tanh) GPU_UNARY(asinh) GPU_UNARY(acosh) GPU_UNARY(atanh)
GPU_UNARY(floor) GPU_UNARY(ceil) GPU_UNARY(trunc) GPU_UNARY(rint)
GPU_BINARY(pow) GPU_BINARY(atan2) GPU_BINARY(hypot) GPU_BINARY(copysign) GPU_BINARY(fmod)
inline f32 fma(f32 a, f32 b, f32 c) { return ::fmaf(a, b, c); }
inline f64 fma(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }
inline f32 frexp(f32 x, int* exponent) { return ::frexpf(x, exponent); }
inline f64 frexp(f64 x, int* exponent) { return ::frexp(x, exponent); }
}  // namespace math
// clang-format on

template <class T>
T quotient(T a, T b) {
  if constexpr (is_real<T>) {
    return a / b;
  } else {
    if (b == 0) return 0;
    return is_signed<T> && b == T(-1) ? negated(a) : T(a / b);
  }
}

// With the sign of b.
template <class T>
T modulo(T a, T b) {
  if constexpr (is_real<T>) {
    const T rest = math::fmod(a, b);
    return rest == 0 ? math::copysign(rest, b) : (rest < 0) != (b < 0) ? rest + b : rest;
  } else {
    const T rest = b == 0 ? T(0) : minus(a, times(quotient(a, b), b));
    return rest != 0 && is_negative(rest) != is_negative(b) ? plus(rest, b) : rest;
  }
}

template <class T>
T floored_quotient(T a, T b) {
  if constexpr (is_real<T>) {
    if (b == 0 || math::fabs(a) == infinity() || math::fabs(b) == infinity()) return a / b;
    const T rest = math::fmod(a, b);
    const T whole = math::rint((a - rest) / b) - T(rest != 0 && (rest < 0) != (b < 0));
    return whole == 0 ? math::copysign(whole, a / b) : whole;
  } else {
    return quotient(a, b) - T(modulo(a, b) != 0 && is_negative(a) != is_negative(b));
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (is_real<T>) {
    return math::pow(base, exponent);
  } else {
    if (is_negative(exponent) && base != 1 && base != T(-1)) return 0;
    T result = 1;
    for (auto rest = as_unsigned(exponent); rest != 0; rest /= 2, base = times(base, base)) {
      if (rest % 2 == 1) result = times(result, base);
    }
    return result;
  }
}

template <class T>
T magnitude(T x) {
  if constexpr (is_real<T>) {
    return math::fabs(x);
  } else {
    return is_negative(x) ? negated(x) : x;
  }
}

template <class T>
T with_sign_of(T a, T b) {
  if constexpr (is_half<T>) {
    return {u16((a.bits & 0x7fff) | (b.bits & 0x8000))};
  } else {
    return math::copysign(a, b);
  }
}

// exp(-x) would overflow while the result is still above 0.
template <class T>
T logistic(T x) {
  const T small = math::exp(-math::fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

// x * (1 + tanh(y)) / 2 is x * logistic(2 y), in which nothing cancels.
template <class T>
T tanh_gelu(T x) {
  return x * logistic(T(1.5957691216057307118) * (x + T(0.044715) * x * x * x));
}

// The maximum, skipping a NaN in b.
struct MaxOfNumbers {
  template <class T>
  T operator()(T a, T b) const {
    return b > a ? b : a;
  }
};

template <class T>
bool shifts_all_out(T count) {
  return u64(count) >= 8 * sizeof(T);
}

namespace op {

#define GPU_OP(name, parameters, result) \
  struct name {                          \
    template <class T>                   \
    auto operator() parameters const {   \
      return result;                     \
    }                                    \
  };
#define GPU_MATH_OP(name) GPU_OP(name, (T x), math::name(x))

// clang-format off
GPU_OP(copy, (T x), x)
GPU_OP(cast, (T x), x)
GPU_OP(where, (bool condition, T a, T b), condition ? a : b)

GPU_OP(add, (T a, T b), plus(a, b))
GPU_OP(subtract, (T a, T b), minus(a, b))
GPU_OP(multiply, (T a, T b), times(a, b))
GPU_OP(divide, (T a, T b), quotient(a, b))
GPU_OP(floor_divide, (T a, T b), floored_quotient(a, b))
GPU_OP(remainder, (T a, T b), modulo(a, b))
GPU_OP(pow, (T a, T b), power(a, b))
GPU_OP(maximum, (T a, T b), b > a || b != b ? b : a)
GPU_OP(minimum, (T a, T b), b < a || b != b ? b : a)

GPU_OP(negative, (T x), negated(x))
GPU_OP(abs, (T x), magnitude(x))
GPU_OP(sign, (T x), x > 0 ? T(1) : is_negative(x) ? T(-1) : x)
GPU_OP(copysign, (T a, T b), with_sign_of(a, b))
GPU_OP(conj, (T x), (T{x.real, -x.imag}))

GPU_OP(equal, (T a, T b), same(a, b))
GPU_OP(not_equal, (T a, T b), !same(a, b))
GPU_OP(less, (T a, T b), a < b)
GPU_OP(less_equal, (T a, T b), a <= b)

GPU_OP(bitwise_and, (T a, T b), T(a & b))
GPU_OP(bitwise_or, (T a, T b), T(a | b))
GPU_OP(bitwise_xor, (T a, T b), T(a ^ b))
GPU_OP(bitwise_invert, (T x), T(x ^ T(-1)))
GPU_OP(bitwise_left_shift, (T a, T b), shifts_all_out(b) ? T(0) : T(as_unsigned(a) << b))
GPU_OP(bitwise_right_shift, (T a, T b), shifts_all_out(b) ? T(-is_negative(a)) : T(a >> b))

GPU_MATH_OP(exp) GPU_MATH_OP(expm1) GPU_MATH_OP(sqrt) GPU_MATH_OP(erf)
GPU_MATH_OP(log) GPU_MATH_OP(log1p) GPU_MATH_OP(log2) GPU_MATH_OP(log10)
GPU_MATH_OP(sin) GPU_MATH_OP(cos) GPU_MATH_OP(tan) GPU_MATH_OP(asin) GPU_MATH_OP(acos) GPU_MATH_OP(atan)
GPU_MATH_OP(sinh) GPU_MATH_OP(cosh) GPU_MATH_OP(tanh) GPU_MATH_OP(asinh) GPU_MATH_OP(acosh) GPU_MATH_OP(atanh)
GPU_MATH_OP(floor) GPU_MATH_OP(ceil) GPU_MATH_OP(trunc)
GPU_OP(round, (T x), math::rint(x))
GPU_OP(atan2, (T y, T x), math::atan2(y, x))
GPU_OP(hypot, (T a, T b), math::hypot(a, b))

GPU_OP(relu, (T x), is_negative(x) ? T(0) : x)
GPU_OP(sigmoid, (T x), logistic(x))
GPU_OP(gelu, (T x), x * (math::erfc(x * T(-0.70710678118654752440)) / 2))
GPU_OP(gelu_tanh, (T x), tanh_gelu(x))
GPU_OP(silu, (T x), x * logistic(x))
    // clang-format on

    struct quantize {
  template <class T, class Q>
  Q operator()(T x, T scale, Q zero_point) const {
    constexpr int kCodes = 1 << 8 * sizeof(Q);
    constexpr T kLowest = is_signed<Q> ? -kCodes / 2 : 0, kHighest = kLowest + (kCodes - 1);
    const T code = math::rint(x / scale) + T(zero_point);
    return Q(code > kHighest ? kHighest : code > kLowest ? code : kLowest);  // NaN is the lowest.
  }
};

struct dequantize {
  template <class T, class Q>
  T operator()(Q x, T scale, Q zero_point) const {
    return T(Conditional<sizeof(Q) == 4, i64, i32>(x) - zero_point) * scale;
  }
};

}  // namespace op

// These ops get 16-bit floats without an upcast, which would drop the sign and payload of a NaN.
template <class Op>
constexpr bool keeps_bits =
    is_same<Op, op::copy> || is_same<Op, op::where> || is_same<Op, op::copysign>;

}  // namespace gpu
