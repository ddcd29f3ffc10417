#include <ferrule/kernels/rounding_kernel.h>

#include <cmath>

#include "funcs/loops/elementwise.h"

namespace ferrule::cpu {
namespace {

using AnyReal = Union<Reals, Halves>;

template <Real T>
T next_after(T a, T b) {
  return std::nextafter(a, b);
}

// Floats of one sign are ordered like their bits.
template <Half T>
T next_after(T a, T b) {
  const float from = a.to_float();
  const float to = b.to_float();
  if (std::isnan(from)) return a;
  if (std::isnan(to) || from == to) return b;
  if (from == 0) return {static_cast<uint16_t>((b.bits & 0x8000) | 1)};
  const bool away_from_zero = (from < to) == (from > 0);
  return {static_cast<uint16_t>(a.bits + (away_from_zero ? 1 : -1))};
}

}  // namespace

CPU_UNARY(floor, Reals, kCheap, std::floor(x));
CPU_UNARY(ceil, Reals, kCheap, std::ceil(x));
CPU_UNARY(trunc, Reals, kCheap, std::trunc(x));
CPU_UNARY(round, Reals, kCheap, std::nearbyint(x));
CPU_BINARY(nextafter, AnyReal, kCostly, next_after(a, b));

FR_REGISTER_KERNELS(rounding, registry) {
  register_elementwise(registry, {floor_op, ceil_op, trunc_op, round_op, nextafter_op});
}

}  // namespace ferrule::cpu
