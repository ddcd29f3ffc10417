// The microkernels for AVX-512 with VNNI.
#include "funcs/quantized/target.h"

#ifdef CPU_X86_VERSIONS
#include <immintrin.h>

CPU_BEGIN_TARGET("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
#include "funcs/quantized/generic_microkernels.h"
#include "funcs/quantized/x86_vectors.h"

namespace ferrule::cpu::quantized {
namespace {

struct Avx512Vnni : Avx512Vectors<struct Tag> {
  static constexpr int kTileRows = 6;

  template <bool IsSigned>
  static Words dot(Words sums, Words a, Words b) {
    return Words(
        _mm512_dpbusd_epi32(__m512i(sums), __m512i(IsSigned ? b : a), __m512i(IsSigned ? a : b)));
  }

  static Words dot_nibbles(Words sums, Words a, Words b) { return dot<true>(sums, a, b); }
};

}  // namespace

constinit const Microkernels kAvx512Vnni = microkernels_of<Avx512Vnni>();

}  // namespace ferrule::cpu::quantized
CPU_END_TARGET
#endif
