#include "funcs/driver.h"

namespace ferrule::cuda {
namespace {

constexpr int kOldestDriver = 12000;

FrCode code_of(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: return FR_OUT_OF_MEMORY;
    // After any of these, every later call in the context gives the same error.
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK: return FR_DEVICE_LOST;
    default: return FR_FAILED;
  }
}

}  // namespace

std::string version_text(int version) {
  return std::to_string(version / 1000) + '.' + std::to_string(version % 1000 / 10);
}

int driver_version() {
  int version = 0;
  required<AnyDriver>().get_version(&version);
  return version;
}

int count_gpus() {
  if (!is_available<AnyDriver>()) {
    throw Error(FR_UNSUPPORTED,
                "no NVIDIA driver is installed (" + Opened<AnyDriver>::once().failure + ')');
  }
  const int version = driver_version();
  if (version == 0) {
    throw Error(FR_UNSUPPORTED, "no NVIDIA driver is installed, only a stub of libcuda.so.1");
  }
  if (version < kOldestDriver) {
    throw Error(FR_UNSUPPORTED, "the NVIDIA driver is too old: it supports CUDA " +
                                    version_text(version) + ", and " + version_text(kOldestDriver) +
                                    " is needed (driver 525)");
  }
  int count = 0;
  if (const CUresult result = required<Driver>().init(0); result != CUDA_ERROR_NO_DEVICE) {
    check(result);
    check(cu().device_count(&count));
  }
  if (count == 0) {
    throw Error(FR_UNSUPPORTED,
                "the NVIDIA driver finds no GPU, or CUDA_VISIBLE_DEVICES hides them all");
  }
  return count;
}

void fail(CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cu().error_name(result, &name) != CUDA_SUCCESS ||
      cu().error_string(result, &meaning) != CUDA_SUCCESS) {
    throw Error(FR_FAILED, "CUDA error " + std::to_string(result));
  }
  throw Error(code_of(result), std::string(meaning) + " (" + name + ')');
}

ContextScope::ContextScope(CUcontext context) {
  CUcontext current = nullptr;
  check(cu().context_current(&current));
  if (current == context) return;
  check(cu().context_push(context));
  pushed_ = true;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) ignore_errors([&] { cu().context_pop(&popped); });
}

Event::Event(CUstream stream) {
  check(cu().event_create(&handle_, CU_EVENT_DISABLE_TIMING));
  if (const CUresult result = cu().event_record(handle_, stream); result != CUDA_SUCCESS) {
    cu().event_destroy(handle_);
    fail(result);
  }
}

PinnedMemory::PinnedMemory(size_t size) : size_(size) {
  check(cu().allocate_pinned(&data_, size, CU_MEMHOSTALLOC_DEVICEMAP));
}

Module::Module(const std::string& image, const std::string& kernel_name) : size_(image.size()) {
  check(cu().module_load(&handle_, image.c_str()));
  const CUresult result = cu().module_function(&function_, handle_, kernel_name.c_str());
  if (result != CUDA_SUCCESS) {
    cu().module_unload(handle_);
    fail(result);
  }
}

}  // namespace ferrule::cuda
