// The ring of places where a device's kernels leave indices that were out of range.
#pragma once

#include "device/arguments.h"
#include "funcs/device.h"

namespace ferrule::cuda {

// Each indexing launch takes the next ticket, which picks its place. A launch in a graph has the
// same arguments in every replay, so it adds a base that is set before each.
class Faults {
 public:
  static constexpr auto kSlot = FrDevice::kFaults;

  explicit Faults(FrDevice&) : memory_(sizeof(gpu::Fault) * gpu::kFaultCount) {
    std::uninitialized_value_construct_n(&at(0), gpu::kFaultCount);
    check(cu().pinned_address(&address, memory_.data(), 0));
    check(cu().allocate(&base, sizeof(uint32_t)));
  }
  Faults(const Faults&) = delete;
  Faults& operator=(const Faults&) = delete;
  ~Faults() { cu().free(base); }

  gpu::Fault& at(uint32_t ticket) const {
    return static_cast<gpu::Fault*>(memory_.data())[ticket % gpu::kFaultCount];
  }

  CUdeviceptr address = 0;
  CUdeviceptr base = 0;
  uint32_t next_ticket = 0;

 private:
  PinnedMemory memory_;
};

}  // namespace ferrule::cuda
