// The vector types of an Isa, and what the microkernels do with them besides arithmetic.
#pragma once

#include "funcs/quantized/target.h"

namespace ferrule::cpu::quantized {

template <class Isa>
struct Lanes {
  using Words = Vector<uint32_t, Isa::kBytes>;
  using Floats = Vector<float, Isa::kBytes>;

  static constexpr int64_t kLanes = sizeof(Words) / kWordBytes;

  template <class V>
  static V load(const void* from) {
    V vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }

  template <class V>
  static void store(void* to, V vector) {
    std::memcpy(to, &vector, sizeof vector);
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
};

}  // namespace ferrule::cpu::quantized
