// The microkernels for AVX2.
#include "funcs/quantized/target.h"

#ifdef CPU_X86_VERSIONS
#include <immintrin.h>

CPU_BEGIN_TARGET("avx2,fma")
#include "funcs/quantized/generic_microkernels.h"
#include "funcs/quantized/x86_vectors.h"

namespace ferrule::cpu::quantized {
namespace {

struct Avx2 : WideningIsa<Avx2Vectors<struct Tag>> {
  static constexpr int kTileRows = 4;
};

}  // namespace

constinit const Microkernels kAvx2 = microkernels_of<Avx2>();

}  // namespace ferrule::cpu::quantized
CPU_END_TARGET
#endif
