// What the Isas of one x86 vector width share. Include it as generic_microkernels.h is included.
#pragma once

#include <immintrin.h>

#include "funcs/quantized/target.h"

namespace ferrule::cpu::quantized {

// `Tag` is a type of the including file, and keeps apart the copies for different targets.
template <class Tag>
struct Avx2Vectors {
  static constexpr int kBytes = 32;
  static constexpr int kTileVectors = 2;
  static constexpr bool kHasMixedSigns = true;

  using Words = Vector<uint32_t, kBytes>;

  static Words multiply_add_halves(Words a, Words b) {
    return Words(_mm256_madd_epi16(__m256i(a), __m256i(b)));
  }

  static Words multiply_add_bytes(Words unsigned_bytes, Words signed_bytes) {
    return Words(_mm256_maddubs_epi16(__m256i(unsigned_bytes), __m256i(signed_bytes)));
  }
};

template <class Tag>
struct Avx512Vectors {
  static constexpr int kBytes = 64;
  static constexpr int kTileVectors = 4;
  static constexpr bool kHasMixedSigns = true;

  using Words = Vector<uint32_t, kBytes>;

  static Words multiply_add_halves(Words a, Words b) {
    return Words(_mm512_madd_epi16(__m512i(a), __m512i(b)));
  }

  static Words multiply_add_bytes(Words unsigned_bytes, Words signed_bytes) {
    return Words(_mm512_maddubs_epi16(__m512i(unsigned_bytes), __m512i(signed_bytes)));
  }
};

// The dot product without VNNI. The instruction that multiplies bytes saturates its 16-bit sums,
// which only nibbles cannot reach. So whole bytes are widened first.
template <class Vectors>
struct WideningIsa : Vectors {
  using Words = Vectors::Words;

  template <bool IsSigned>
  static Words dot(Words sums, Words a, Words b) {
    return sums + Vectors::multiply_add_halves(high_bytes<IsSigned>(a), high_bytes<!IsSigned>(b)) +
           Vectors::multiply_add_halves(low_bytes<IsSigned>(a), low_bytes<!IsSigned>(b));
  }

  static Words dot_nibbles(Words sums, Words a, Words b) {
    const Words ones = Words{} + 0x00010001;
    return sums + Vectors::multiply_add_halves(Vectors::multiply_add_bytes(b, a), ones);
  }

  // The high byte of each half of a word, widened to that half.
  template <bool IsSigned>
  static Words high_bytes(Words words) {
    using Halves = Vector<std::conditional_t<IsSigned, int16_t, uint16_t>, Vectors::kBytes>;
    return Words(Halves(words) >> 8);
  }

  template <bool IsSigned>
  static Words low_bytes(Words words) {
    return IsSigned ? high_bytes<true>(words << 8) : words & 0x00FF00FF;
  }
};

}  // namespace ferrule::cpu::quantized
