// An open GPU.
#pragma once

#include <memory>
#include <string>

#include "funcs/driver.h"
#include "funcs/resource_cache.h"

struct FrDevice {
  explicit FrDevice(int index);
  FrDevice(const FrDevice&) = delete;
  FrDevice& operator=(const FrDevice&) = delete;

  // Per-device state that is created on first use, such as a library's handle. Calls that take a
  // stream need no lock, since they never overlap. Any other caller needs its own slot and lock.
  template <class State>
  State& state() {
    std::shared_ptr<void>& held = states[State::kSlot];
    if (!held) held = std::make_shared<State>(*this);
    return *static_cast<State*>(held.get());
  }

  enum Slot { kCublas, kCusolver, kCudnn, kCudnnQueries, kIndexErrors, kCaptureStream, kSlotCount };

  const int ordinal;
  CUdevice handle = 0;
  int architecture = 0;  // 90 is sm_90.
  int multiprocessors = 0;
  CUcontext context = nullptr;  // The primary one, which PyTorch and CuPy use too.

  ferrule::cuda::ResourceCache cache;
  std::shared_ptr<void> states[kSlotCount];
};

namespace ferrule::cuda {

inline const FrRuntime* runtime = nullptr;

// Runs `body` with the device's context current, and turns exceptions into codes.
template <class Body>
FrCode on_device(FrDevice* device, FrError* error, const Body& body) noexcept {
  return catch_errors(error, [&] {
    const ContextScope scope(device->context);
    body();
  });
}

template <class Body>
void ignore_errors_on_device(FrDevice* device, const Body& body) noexcept {
  FrError ignored;
  on_device(device, &ignored, body);
}

// Workspace that is valid until the call's work is done, aligned to 256 bytes.
CUdeviceptr scratch(const FrCall& call, int64_t size);

// Throws for a library's error. Its status cannot tell whether the device is lost, so this checks.
[[noreturn]] void fail_in_library(FrCode code, const std::string& message);

}  // namespace ferrule::cuda
