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
};

}  // namespace

constinit const Microkernels kPortable = microkernels_of<Portable>();

}  // namespace ferrule::cpu::quantized
