// The dtypes, and conversions between them that round once.
#pragma once

#include "arguments.h"

namespace gpu {

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <bool kFirst, class A, class B>
struct ConditionalType {
  using Type = A;
};
template <class A, class B>
struct ConditionalType<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Conditional = typename ConditionalType<kFirst, A, B>::Type;

struct f16 {
  u16 bits;
};

struct bf16 {
  u16 bits;
};

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  using Part = T;
  T real, imag;
};
using c64 = Complex<f32>;
using c128 = Complex<f64>;

template <class T>
constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T>
constexpr bool is_real = is_same<T, f32> || is_same<T, f64>;
template <class T>
constexpr bool is_complex = is_same<T, c64> || is_same<T, c128>;
template <class T>
constexpr bool is_signed = is_same<T, i8> || is_same<T, i16> || is_same<T, i32> || is_same<T, i64>;

// The type in which to compute with a T: float32 for the 16-bit floats.
template <class T>
using OpMath = Conditional<is_half<T>, f32, T>;

inline f32 infinity() { return __uint_as_float(0x7f800000); }

template <class T>
T upcast(T x) {
  return x;
}

inline f32 upcast(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }

inline f32 upcast(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

template <class Half>
Half downcast(f32 x) {
  u16 bits;
  if constexpr (is_same<Half, f16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  } else {
    // There is no instruction for this before sm_80.
    const u32 wide = __float_as_uint(x);
    bits = u16(x != x ? wide >> 16 | 0x40 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16);
  }
  return {bits};
}

// Truncates to a float, and sets the last bit if anything was lost. Rounding that to 16 bits gives
// what rounding the exact value would.
template <class T>
f32 round_to_odd(T x) {
  if constexpr (is_same<T, f32> || sizeof(T) <= 2) {
    return f32(x);
  } else if constexpr (is_same<T, f64>) {
    const f32 nearest = f32(x);
    const u32 overshot = fabs(f64(nearest)) > fabs(x);
    return __uint_as_float((__float_as_uint(nearest) - overshot) | u32(nearest != x));
  } else {
    // A double lacks the last 11 bits of the largest integers, so those go into one sticky bit.
    const bool is_large = fabs(f64(x)) >= 0x1p53;
    return round_to_odd(f64(is_large && (x & 0x7ff) != 0 ? (x & ~T(0x7ff)) | 0x800 : x));
  }
}

template <class To, class From>
To convert(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else if constexpr (is_half<From>) {
    return convert<To>(upcast(x));
  } else if constexpr (is_complex<From> && is_complex<To>) {
    return {typename To::Part(x.real), typename To::Part(x.imag)};
  } else if constexpr (is_complex<From>) {
    static_assert(is_same<To, bool>);
    return x.real != 0 || x.imag != 0;
  } else if constexpr (is_complex<To>) {
    return {typename To::Part(x), 0};
  } else if constexpr (is_half<To>) {
    return downcast<To>(round_to_odd(x));
  } else {
    return To(x);
  }
}

// Adjacent elements, which one instruction loads or stores.
template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Vec {
  static constexpr int kSize = kWidth;
  T at[kWidth];
};

// The elements of T in a 16-byte vector.
template <class T>
constexpr int kWidthOf = 16 / sizeof(T);

// Carries a width into a generic lambda.
template <int kValue>
struct Width {
  static constexpr int value = kValue;
};

template <int kWidth, class T>
Vec<T, kWidth> load(const T* first) {
  return *reinterpret_cast<const Vec<T, kWidth>*>(first);
}

template <class T, int kWidth>
void store(T* first, const Vec<T, kWidth>& vec) {
  *reinterpret_cast<Vec<T, kWidth>*>(first) = vec;
}

}  // namespace gpu
