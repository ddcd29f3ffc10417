// The microkernels for AVX2 with AVX-VNNI, as on Intel's processors since Alder Lake.
#include "funcs/quantized/target.h"

#ifdef CPU_X86_VERSIONS
#include <immintrin.h>

CPU_BEGIN_TARGET("avx2,fma,avxvnni")
#include "funcs/quantized/generic_microkernels.h"
#include "funcs/quantized/x86_vectors.h"

namespace ferrule::cpu::quantized {
namespace {

struct Avx2Vnni : Avx2Vectors<struct Tag> {
  static constexpr int kTileRows = 6;

  template <bool IsSigned>
  static Words dot(Words sums, Words a, Words b) {
    return Words(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(IsSigned ? b : a),
                                         __m256i(IsSigned ? a : b)));
  }

  static Words dot_nibbles(Words sums, Words a, Words b) { return dot<true>(sums, a, b); }
};

}  // namespace

constinit const Microkernels kAvx2Vnni = microkernels_of<Avx2Vnni>();

}  // namespace ferrule::cpu::quantized
CPU_END_TARGET
#endif
