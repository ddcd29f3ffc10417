// The microkernels in plain arithmetic on words, for any processor.
#include "funcs/quantized/generic_microkernels.h"

namespace ferrule::cpu::quantized {
namespace {

struct Portable {
  static constexpr int kBytes = 16;
  static constexpr int kTileRows = 2;
  static constexpr int kTileVectors = 2;
  static constexpr bool kHasMixedSigns = false;

  using Words = Vector<uint32_t, kBytes>;

  template <bool IsSigned>
  static Words byte_of(Words words, int which) {
    constexpr uint32_t kSign = IsSigned ? 0x80 : 0;
    return (((words >> (8 * which)) & 0xFF) ^ kSign) - kSign;
  }

  template <bool IsSigned>
  static Words dot(Words sums, Words a, Words b) {
    for (int i = 0; i < kWordBytes; ++i) sums += byte_of<IsSigned>(a, i) * byte_of<IsSigned>(b, i);
    return sums;
  }

  static Words dot_nibbles(Words sums, Words a, Words b) { return dot<true>(sums, a, b); }

  static Words interleave(const uint8_t* r0, const uint8_t* r1, const uint8_t* r2,
                          const uint8_t* r3) {
    uint32_t lanes[sizeof(Words) / kWordBytes];
    for (size_t i = 0; i < sizeof(Words) / kWordBytes; ++i)
      lanes[i] = r0[i] | (r1[i] << 8) | (r2[i] << 16) | (uint32_t{r3[i]} << 24);
    return Lanes<Portable>::load(lanes);
  }
};

}  // namespace

constinit const Microkernels kPortable = microkernels_of<Portable>();

}  // namespace ferrule::cpu::quantized
