// What the Isas of one x86 vector width share. Include it as generic_microkernels.h is included.
#pragma once

#include <immintrin.h>

#include "funcs/quantized/target.h"

namespace ferrule::cpu::quantized {

// `Self` only keeps apart the copies that are compiled for different targets.
template <class Self>
struct Avx2Vectors {
  static constexpr int kBytes = 32;
  static constexpr int kTileVectors = 2;
  static constexpr bool kHasMixedSigns = true;

  using Words = Vector<uint32_t, kBytes>;

  static Words interleave(const uint8_t* r0, const uint8_t* r1, const uint8_t* r2,
                          const uint8_t* r3) {
    const __m128i low = _mm_unpacklo_epi8(_mm_loadu_si64(r0), _mm_loadu_si64(r1));
    const __m128i high = _mm_unpacklo_epi8(_mm_loadu_si64(r2), _mm_loadu_si64(r3));
    return Words(_mm256_set_m128i(_mm_unpackhi_epi16(low, high), _mm_unpacklo_epi16(low, high)));
  }

  static Words multiply_add_halves(Words a, Words b) {
    return Words(_mm256_madd_epi16(__m256i(a), __m256i(b)));
  }

  static Words multiply_add_bytes(Words unsigned_bytes, Words signed_bytes) {
    return Words(_mm256_maddubs_epi16(__m256i(unsigned_bytes), __m256i(signed_bytes)));
  }
};

template <class Self>
struct Avx512Vectors {
  static constexpr int kBytes = 64;
  static constexpr int kTileVectors = 4;
  static constexpr bool kHasMixedSigns = true;

  using Words = Vector<uint32_t, kBytes>;

  // With a row in each quarter, transposes the words and then the bytes within each quarter.
  static Words interleave(const uint8_t* r0, const uint8_t* r1, const uint8_t* r2,
                          const uint8_t* r3) {
    __m512i rows = _mm512_maskz_broadcast_i32x4(0xFFFF, quarter(r0));
    rows = _mm512_mask_broadcast_i32x4(rows, 0x00F0, quarter(r1));
    rows = _mm512_mask_broadcast_i32x4(rows, 0x0F00, quarter(r2));
    rows = _mm512_mask_broadcast_i32x4(rows, 0xF000, quarter(r3));
    const Words words{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const __m512i bytes = _mm512_set4_epi32(0x0F0B0703, 0x0E0A0602, 0x0D090501, 0x0C080400);
    rows = _mm512_maskz_permutexvar_epi32(0xFFFF, __m512i(words), rows);
    return Words(_mm512_shuffle_epi8(rows, bytes));
  }

  static __m128i quarter(const uint8_t* row) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(row));
  }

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
