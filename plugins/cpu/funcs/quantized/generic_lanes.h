// The vector types of an Isa, and what the microkernels do with them besides arithmetic.
#pragma once

#include "funcs/quantized/target.h"

namespace ferrule::cpu::quantized {

template <class Isa>
struct Lanes {
  using Words = Vector<uint32_t, Isa::kBytes>;
  using Floats = Vector<float, Isa::kBytes>;

  static constexpr int64_t kLanes = sizeof(Words) / kWordBytes;

  static Words load(const uint32_t* from) { return *reinterpret_cast<const Words*>(from); }
  static Floats load(const float* from) { return *reinterpret_cast<const Floats*>(from); }
  static void store(uint32_t* to, Words words) { *reinterpret_cast<Words*>(to) = words; }
  static void store(float* to, Floats floats) { *reinterpret_cast<Floats*>(to) = floats; }

  // From any address, as is the next.
  static Words load(const uint8_t* from) {
#ifdef __GNUC__
    return Words(*reinterpret_cast<const Vector<uint8_t, Isa::kBytes>*>(from));
#else
    return word_at(from);
#endif
  }

  static uint32_t word_at(const uint8_t* from) {
    uint32_t word = 0;
    std::memcpy(&word, from, sizeof word);
    return word;
  }

  static Words repeat(uint32_t word) { return Words{} + word; }

  // Of signed words.
  static Floats to_floats(Words words) {
#ifdef __GNUC__
    using Signed = Vector<int32_t, Isa::kBytes>;
    return __builtin_convertvector(reinterpret_cast<Signed>(words), Floats);
#else
    return static_cast<float>(static_cast<int32_t>(words));
#endif
  }

#ifdef __GNUC__
  static Words bits_of(Floats floats) { return Words(floats); }
  static Floats from_bits(Words words) { return Floats(words); }
#else
  static Words bits_of(Floats floats) { return std::bit_cast<Words>(floats); }
  static Floats from_bits(Words words) { return std::bit_cast<Floats>(words); }
#endif
};

}  // namespace ferrule::cpu::quantized
