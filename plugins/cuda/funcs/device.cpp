#include "funcs/device.h"

using namespace ferrule::cuda;

namespace {

constexpr int kOldestArchitecture = 75;

int attribute(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  check(cu().device_attribute(&value, which, device));
  return value;
}

}  // namespace

FrDevice::FrDevice(int index) : ordinal(index) {
  check(cu().device_get(&handle, ordinal));
  architecture = 10 * attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                 attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (architecture < kOldestArchitecture) {
    throw Error(FR_UNSUPPORTED, "the GPU is too old: it is sm_" + std::to_string(architecture) +
                                    ", and sm_75 (Turing) or later is needed");
  }
  multiprocessors = attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  check(cu().context_retain(&context, handle));
}

namespace ferrule::cuda {

CUdeviceptr scratch(const FrCall& call, int64_t size) {
  FrBuffer buffer = 0;
  FrError error;
  error.struct_size = FR_ERROR_SIZE;
  const FrCode code = runtime->allocate_scratch(&call, std::max<int64_t>(size, 1), &buffer, &error);
  if (code != FR_OK) throw Error(code, error.message);
  return buffer;
}

// A sticky error comes back from any call that touches the context.
void fail_in_library(FrCode code, const std::string& message) {
  try {
    const Event probe(CU_STREAM_PER_THREAD);
    if (const CUresult result = cu().event_query(probe.handle()); result != CUDA_ERROR_NOT_READY) {
      check(result);
    }
  } catch (const Error& error) {
    if (error.code() == FR_DEVICE_LOST) throw;
  }
  throw Error(code, message);
}

}  // namespace ferrule::cuda
