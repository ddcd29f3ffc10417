// The microkernels for 64-bit Arm with the dot product extension.
#include "funcs/quantized/target.h"

#ifdef __aarch64__
#include <arm_neon.h>

#ifdef __clang__
CPU_BEGIN_TARGET("dotprod")
#else
CPU_BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif
#include "funcs/quantized/generic_microkernels.h"

namespace ferrule::cpu::quantized {
namespace {

struct NeonDot {
  static constexpr int kBytes = 16;
  static constexpr int kTileRows = 6;
  static constexpr int kTileVectors = 4;
  static constexpr bool kHasMixedSigns = false;

  using Words = Vector<uint32_t, kBytes>;

  template <bool IsSigned>
  static Words dot(Words sums, Words a, Words b) {
    if constexpr (IsSigned) return Words(vdotq_s32(int32x4_t(sums), int8x16_t(a), int8x16_t(b)));
    return Words(vdotq_u32(uint32x4_t(sums), uint8x16_t(a), uint8x16_t(b)));
  }

  static Words dot_nibbles(Words sums, Words a, Words b) { return dot<true>(sums, a, b); }
};

}  // namespace

constinit const Microkernels kNeonDot = microkernels_of<NeonDot>();

}  // namespace ferrule::cpu::quantized
CPU_END_TARGET
#endif
