// The microkernels for AVX-512 without VNNI.
#include "funcs/quantized/target.h"

#ifdef CPU_X86_VERSIONS
#include <immintrin.h>

CPU_BEGIN_TARGET("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")
#include "funcs/quantized/generic_microkernels.h"
#include "funcs/quantized/x86_vectors.h"

namespace ferrule::cpu::quantized {
namespace {

struct Avx512 : WideningIsa<Avx512Vectors<struct Tag>> {
  static constexpr int kTileRows = 4;
};

}  // namespace

constinit const Microkernels kAvx512 = microkernels_of<Avx512>();

}  // namespace ferrule::cpu::quantized
CPU_END_TARGET
#endif
