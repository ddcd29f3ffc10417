// The C++ type of each dtype, the dtype sets that kernels support, and dispatch over a set.
#pragma once

#include <ferrule/extension.h>

#include <array>
#include <complex>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "funcs/base/error.h"
#include "funcs/base/half.h"

namespace ferrule::cpu {

using Complex64 = std::complex<float>;
using Complex128 = std::complex<double>;

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;
template <class T>
concept Real = std::floating_point<T>;
template <class T>
concept Complex = std::same_as<T, Complex64> || std::same_as<T, Complex128>;
template <class T>
concept Half = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

template <class T>
consteval FrDType dtype_of() {
  constexpr FrDType kBits = 8 * sizeof(T);
  if (std::same_as<T, bool>) return FR_BOOL;
  if (std::same_as<T, BFloat16>) return FR_BFLOAT16;
  if (Complex<T>) return (FR_COMPLEX64 & ~0xFFU) | kBits;
  if (Integer<T>) return ((std::is_signed_v<T> ? FR_INT8 : FR_UINT8) & ~0xFFU) | kBits;
  return (FR_FLOAT32 & ~0xFFU) | kBits;
}

constexpr bool is_half(FrDType dtype) { return dtype == FR_FLOAT16 || dtype == FR_BFLOAT16; }

template <class... Ts>
struct TypeSet {
  // The list for FrKernel.dtypes.
  static const FrDType* dtypes() {
    static constexpr std::array<FrDType, sizeof...(Ts) + 1> kList = {dtype_of<Ts>()..., 0};
    return kList.data();
  }

  // Calls `body.operator()<T>()` for the T that has this dtype.
  template <class Body>
  static void dispatch(FrDType dtype, const Body& body) {
    if (!((dtype == dtype_of<Ts>() && (body.template operator()<Ts>(), true)) || ...)) {
      throw Error(FR_UNSUPPORTED, "the kernel does not take this dtype");
    }
  }

  template <class... Us>
  TypeSet<Ts..., Us...> operator|(TypeSet<Us...>) const;
};

template <class... Sets>
using Union = decltype((Sets{} | ...));

// Only Halves and AnyType include float16 and bfloat16. The runtime upcasts those for arithmetic.
using Bools = TypeSet<bool>;
using Integers = TypeSet<int64_t, int32_t, int16_t, int8_t, uint64_t, uint32_t, uint16_t, uint8_t>;
using Halves = TypeSet<Float16, BFloat16>;
using Reals = TypeSet<float, double>;
using Complexes = TypeSet<Complex64, Complex128>;
using Floats = Union<Reals, Complexes>;
using RealNumbers = Union<Reals, Integers>;
using Numbers = Union<RealNumbers, Complexes>;
using Ordered = Union<RealNumbers, Bools>;
using AnyType = Union<Numbers, Bools, Halves>;

// Calls `body.operator()<Size>()` with the element size as a compile-time constant.
template <class Body>
void dispatch_size(int64_t size, const Body& body) {
  switch (size) {
    case 1: return body.template operator()<1>();
    case 2: return body.template operator()<2>();
    case 4: return body.template operator()<4>();
    case 8: return body.template operator()<8>();
    default: return body.template operator()<16>();
  }
}

}  // namespace ferrule::cpu
