// float16 and bfloat16 as storage types: they convert to and from float, and have no arithmetic.
#pragma once

#include <bit>
#include <cstdint>

namespace ferrule::cpu {

struct Float16 {
  static constexpr uint16_t kInfinity = 0x7C00;

  uint16_t bits;

  // Rounds to nearest, ties to even.
  static Float16 from_float(float value) {
    const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
    const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7FFFFFFF;
    const auto absolute = std::bit_cast<float>(magnitude);
    // Floats just above 0.5 are spaced like float16's subnormals, so the addition rounds for us.
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(absolute + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    const uint32_t normal = (magnitude - kRebias + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
    uint32_t result = absolute < 0x1p-14F ? subnormal : normal;
    result = absolute >= 0x1p16F ? kInfinity : result;
    result = magnitude > 0x7F800000 ? kInfinity | 0x200 | ((magnitude >> 13) & 0x3FF) : result;
    return {static_cast<uint16_t>(sign | result)};
  }

  [[nodiscard]] float to_float() const {
    const uint32_t sign = (bits & 0x8000U) << 16;
    const int32_t magnitude = bits & 0x7FFF;
    const uint32_t normal = (magnitude << 13) + (magnitude >= kInfinity ? 2 * kRebias : kRebias);
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(sign | (magnitude < 0x400 ? subnormal : normal));
  }

 private:
  static constexpr uint32_t kRebias = (127U - 15U) << 23;
};

struct BFloat16 {
  static constexpr uint16_t kInfinity = 0x7F80;

  uint16_t bits;

  // Rounds to nearest, ties to even.
  static BFloat16 from_float(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = wide + 0x7FFF + ((wide >> 16) & 1);
    const bool is_nan = (wide & 0x7FFFFFFF) > 0x7F800000;
    return {static_cast<uint16_t>((is_nan ? wide | 0x400000 : rounded) >> 16)};
  }

  [[nodiscard]] float to_float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace ferrule::cpu
