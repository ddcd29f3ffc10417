// What the stand-in for NVRTC gives as a cubin or as PTX: this, and then a shared library.
#pragma once

#include <cstdint>

namespace stand_in {

struct ImageHeader {
  static constexpr uint32_t kMagic = 0x57A4D114;

  uint32_t magic;
  uint32_t size;
  int architecture;
  bool is_ptx;
};

}  // namespace stand_in
