#include "funcs/interop.h"

#include "funcs/stream.h"

namespace ferrule::cuda {
namespace {

void dlpack_device(int32_t index, int32_t* type, int32_t* id) {
  *type = FR_DLPACK_CUDA;
  *id = index;
}

FrCode native_pointer(FrDevice*, FrBuffer buffer, void** pointer, FrError*) {
  *pointer = reinterpret_cast<void*>(buffer);
  return FR_OK;
}

// The driver answers CUDA_ERROR_INVALID_VALUE for an address that it does not know.
bool is_on(const FrDevice& device, CUdeviceptr address) {
  int ordinal = -1;
  unsigned type = 0;
  const CUresult result = cu().pointer_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
  if (result == CUDA_ERROR_INVALID_VALUE) return false;
  check(result);
  check(cu().pointer_attribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address));
  return type == CU_MEMORYTYPE_DEVICE && ordinal == device.ordinal;
}

FrCode wrap_pointer(FrDevice* device, void* pointer, int64_t size, FrBuffer* buffer,
                    FrError* error) {
  return on_device(device, error, [&] {
    const auto first = reinterpret_cast<CUdeviceptr>(pointer);
    if (!is_on(*device, first) || !is_on(*device, first + size - 1)) {
      throw Error(FR_INVALID_ARGUMENT, "the memory is not on this GPU");
    }
    *buffer = first;
  });
}

int64_t native_stream(FrDevice*, FrStream* stream) {
  return reinterpret_cast<int64_t>(stream->handle);
}

// DLPack's 1 and 2 are the driver's own CU_STREAM_LEGACY and CU_STREAM_PER_THREAD.
FrCode make_native_wait(FrDevice* device, FrStream* stream, int64_t native, FrError* error) {
  // Any other is an address, and none is in the first page.
  constexpr int64_t kLowestHandle = 4096;
  if (native == 0 || (native > 2 && native < kLowestHandle)) {
    return fr_fail(
        error, FR_INVALID_ARGUMENT,
        "a CUDA stream is 1 (the legacy default), 2 (the per-thread default) or a handle");
  }
  return on_device(device, error, [&] {
    const Event event(stream->handle);
    check(cu().stream_wait(reinterpret_cast<CUstream>(native), event.handle(), 0));
  });
}

}  // namespace

const FrInterop kInterop{FR_INTEROP_SIZE, dlpack_device, native_pointer,  wrap_pointer,
                         nullptr,         native_stream, make_native_wait};

}  // namespace ferrule::cuda
