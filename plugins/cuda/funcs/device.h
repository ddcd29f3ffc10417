// An open GPU.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "funcs/driver.h"

struct FrDevice {
  explicit FrDevice(int index);
  FrDevice(const FrDevice&) = delete;
  FrDevice& operator=(const FrDevice&) = delete;

  // State that is made on first use, such as a library's handle. Calls that take a stream may ask,
  // since those never overlap. Any other needs a slot and a lock of its own.
  template <class Session>
  Session& session() {
    std::shared_ptr<void>& held = sessions[Session::kSlot];
    if (!held) held = std::make_shared<Session>(*this);
    return *static_cast<Session*>(held.get());
  }

  enum Slot { kCublas, kCusolver, kCudnn, kCudnnAdvisor, kFaults, kCaptureStream, kSlotCount };

  const int ordinal;
  CUdevice handle = 0;
  int architecture = 0;  // 90 is sm_90.
  int processors = 0;
  CUcontext context = nullptr;  // The primary one, which PyTorch and CuPy use too.

  std::mutex functions_mutex;
  std::unordered_map<std::string, CUfunction> functions;
  std::shared_ptr<void> sessions[kSlotCount];
};

namespace ferrule::cuda {

inline const FrRuntime* runtime = nullptr;

// Runs `body` in the device's context, for the runtime.
template <class Body>
FrCode on_device(FrDevice* device, FrError* error, const Body& body) noexcept {
  return guard(error, [&] {
    const ContextScope scope(device->context);
    body();
  });
}

template <class Body>
void quietly_on_device(FrDevice* device, const Body& body) noexcept {
  FrError ignored;
  on_device(device, &ignored, body);
}

// Device memory until the call's work is done, at a multiple of 256 bytes.
CUdeviceptr scratch(const FrCall& call, int64_t size);

// For the failure of a library, whose own codes cannot tell whether the device is lost.
[[noreturn]] void fail_in_library(FrCode code, const std::string& message);

}  // namespace ferrule::cuda
