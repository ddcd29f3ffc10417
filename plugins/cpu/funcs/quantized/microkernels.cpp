#include "funcs/quantized/microkernels.h"

#include <atomic>

#include "funcs/base/platform.h"
#include "funcs/base/simd.h"

namespace ferrule::cpu::quantized {
namespace {

constinit std::atomic<bool> is_dot_product_allowed = true;

}  // namespace

void allow_dot_product(bool is_allowed) { is_dot_product_allowed = is_allowed; }

const Microkernels& microkernels() {
  static const DotProducts present = dot_products();
  [[maybe_unused]] const DotProducts has = is_dot_product_allowed ? present : DotProducts{};
#ifdef CPU_X86_VERSIONS
  if (current_simd() == Simd::kAvx512) return has.avx512_vnni ? kAvx512Vnni : kAvx512;
  if (current_simd() == Simd::kAvx2) return has.avx_vnni ? kAvx2Vnni : kAvx2;
#elif defined(__aarch64__)
  if (has.neon) return kNeonDot;
#endif
  return kPortable;
}

}  // namespace ferrule::cpu::quantized
