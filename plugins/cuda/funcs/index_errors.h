// The ring buffer of slots in which a device's kernels report out-of-range indices.
#pragma once

#include "device/arguments.h"
#include "funcs/device.h"

namespace ferrule::cuda {

// Each indexing launch takes the next ticket, which selects its slot. A launch in a CUDA graph has
// the same arguments in every replay, so it adds a base that is set before each replay.
class IndexErrorRing {
 public:
  static constexpr auto kSlot = FrDevice::kIndexErrors;

  explicit IndexErrorRing(FrDevice&) : memory_(sizeof(gpu::IndexError) * gpu::kErrorSlots) {
    std::uninitialized_value_construct_n(&at(0), gpu::kErrorSlots);
    check(cu().pinned_address(&address, memory_.data(), 0));
  }

  gpu::IndexError& at(uint32_t ticket) const {
    return static_cast<gpu::IndexError*>(memory_.data())[ticket % gpu::kErrorSlots];
  }

  CUdeviceptr address = 0;
  DeviceMemory base{sizeof(uint32_t)};
  uint32_t next_ticket = 0;

 private:
  PinnedMemory memory_;
};

}  // namespace ferrule::cuda
