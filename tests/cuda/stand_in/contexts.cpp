// Devices, primary contexts and error codes.
#include <cstdio>
#include <map>

#include "machine.h"

using namespace stand_in;

namespace {

CUctx_st primaries[8];
bool is_initialized = false;

// Plain arrays, since a thread may still make calls while its other objects are destroyed.
thread_local CUcontext stack[16];
thread_local int depth = 0;

int gpu_count() { return setting("STAND_IN_GPUS", 2); }

#define ENTER_DEVICE(device)                           \
  ENTER(CUresult);                                     \
  REQUIRE(is_initialized, CUDA_ERROR_NOT_INITIALIZED); \
  REQUIRE((device) >= 0 && (device) < gpu_count(), CUDA_ERROR_INVALID_DEVICE)

}  // namespace

CUcontext stand_in::current_context() { return depth > 0 ? stack[depth - 1] : nullptr; }

CUresult cuDriverGetVersion(int* version) {
  *version = setting("STAND_IN_DRIVER", 13000);
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  ENTER(CUresult);
  REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(gpu_count() > 0, CUDA_ERROR_NO_DEVICE);
  is_initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
#define NAMED(code)                        \
  {                                        \
    CUDA_ERROR_##code, "CUDA_ERROR_" #code \
  }
  static const auto& names =
      *new std::map<CUresult, const char*>{NAMED(INVALID_VALUE),
                                           NAMED(OUT_OF_MEMORY),
                                           NAMED(NOT_INITIALIZED),
                                           NAMED(INVALID_DEVICE),
                                           NAMED(INVALID_IMAGE),
                                           NAMED(INVALID_CONTEXT),
                                           NAMED(INVALID_HANDLE),
                                           NAMED(NO_BINARY_FOR_GPU),
                                           NAMED(NOT_FOUND),
                                           NAMED(ILLEGAL_ADDRESS),
                                           NAMED(MISALIGNED_ADDRESS),
                                           NAMED(SYSTEM_DRIVER_MISMATCH),
                                           NAMED(STREAM_CAPTURE_UNSUPPORTED),
                                           NAMED(STREAM_CAPTURE_INVALIDATED)};
  REQUIRE(names.contains(error), CUDA_ERROR_INVALID_VALUE);
  *name = names.at(error);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "the stand-in reports an error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  ENTER_DEVICE(0);
  *count = gpu_count();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  ENTER_DEVICE(ordinal);
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  ENTER_DEVICE(device);
  std::snprintf(name, size, "Stand-in GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  ENTER_DEVICE(device);
  const int architecture = setting("STAND_IN_ARCHITECTURE", 90);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = architecture / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = architecture % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 4; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* size, CUdevice device) {
  ENTER_DEVICE(device);
  *size = kDeviceMemory;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ENTER_DEVICE(device);
  *context = &primaries[device];
  (*context)->ordinal = device;
  ++(*context)->users;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  ENTER_DEVICE(device);
  if (primaries[device].users-- == 0) violation("a context was released more often than retained");
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_context();
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  REQUIRE(context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  if (depth == std::ssize(stack)) violation("contexts are pushed and not popped");
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
  *context = stack[--depth];
  return CUDA_SUCCESS;
}

// The real NVRTC asks for the driver's private tables, and does without them.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}
