// Device memory, pinned memory and copies.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "driver.h"

using namespace stand_in;

namespace {

constexpr size_t kAlignment = 256;  // All that cuMemAlloc promises, and the gap after each block.
constexpr size_t kAddressSpace = 4 * kDeviceMemory;
constexpr size_t kMaxGarbageFill = size_t{1} << 20;  // Beyond this, memory is left untouched.

struct Allocation {
  size_t size;
  CUcontext context;
};

using Allocations = std::map<uintptr_t, Allocation>;
auto& on_device = *new Allocations;
auto& pinned = *new Allocations;

const Allocation* allocation_of(const Allocations& all, const void* pointer, size_t size) {
  const auto first = reinterpret_cast<uintptr_t>(pointer);
  auto after = all.upper_bound(first);
  if (after == all.begin()) return nullptr;
  const auto& [start, allocation] = *--after;
  return first + size <= start + allocation.size ? &allocation : nullptr;
}

uintptr_t first_gap(size_t size) {
  static const auto start =
      reinterpret_cast<uintptr_t>(mmap(nullptr, kAddressSpace, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  uintptr_t candidate = start + kAlignment;
  for (const auto& [taken, allocation] : on_device) {
    if (candidate + size + kAlignment <= taken) break;
    candidate = (taken + allocation.size + 2 * kAlignment - 1) / kAlignment * kAlignment;
  }
  return candidate + size <= start + kAddressSpace ? candidate : 0;
}

void* as_pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

// A copy is asynchronous only if the host memory is pinned.
CUresult copy(CUstream stream, void* target, const void* source, size_t size, bool to_device) {
  const void* host = to_device ? source : target;
  REQUIRE(is_on_device(stream->context, to_device ? target : source, size),
          CUDA_ERROR_INVALID_VALUE);
  if (is_pinned(host, size)) {
    stream->add([=] {
      if (!is_pinned(host, size)) violation("pinned memory was freed under a copy");
      std::memcpy(target, source, size);
    });
    return CUDA_SUCCESS;
  }
  REQUIRE_NO_CAPTURE(stream);
  stream->add([=] { std::memcpy(target, source, size); });
  stream->run_until(stream->queued());
  return stream->context->sticky;
}

}  // namespace

bool stand_in::is_on_device(CUcontext context, const void* first, size_t size) {
  const Allocation* allocation = allocation_of(on_device, first, size);
  return allocation != nullptr && allocation->context == context;
}

bool stand_in::is_pinned(const void* first, size_t size) {
  return allocation_of(pinned, first, size) != nullptr;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  ENTER_CONTEXT();
  REQUIRE_SAFE();
  REQUIRE(size > 0, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(size <= kDeviceMemory - context->allocated, CUDA_ERROR_OUT_OF_MEMORY);
  *address = first_gap(size);
  REQUIRE(*address != 0, CUDA_ERROR_OUT_OF_MEMORY);
  on_device[*address] = {size, context};
  context->allocated += size;
  if (size <= kMaxGarbageFill) std::memset(as_pointer(*address), 0xFD, size);
  return CUDA_SUCCESS;
}

// The documentation does not promise that it waits, so work that still needs the memory will fail.
CUresult cuMemFree(CUdeviceptr address) {
  ENTER_CONTEXT();
  REQUIRE_SAFE();
  const auto freed = on_device.extract(address);
  if (!freed || freed.mapped().context != context)
    violation("cuMemFree got no allocation of this context");
  context->allocated -= freed.mapped().size;
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned) {
  ENTER_CONTEXT();
  REQUIRE_SAFE();
  *pointer = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memset(*pointer, 0xFD, size);
  pinned[reinterpret_cast<uintptr_t>(*pointer)] = {size, context};
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* pointer) {
  ENTER_CONTEXT();
  REQUIRE_SAFE();
  const auto freed = pinned.extract(reinterpret_cast<uintptr_t>(pointer));
  if (!freed) violation("cuMemFreeHost got no pinned allocation");
  munmap(pointer, freed.mapped().size);
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  ENTER_CONTEXT();
  REQUIRE(is_pinned(pointer, 1) && flags == 0, CUDA_ERROR_INVALID_VALUE);
  *address = reinterpret_cast<CUdeviceptr>(pointer);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  ENTER(CUresult);
  const Allocation* device = allocation_of(on_device, as_pointer(address), 1);
  const Allocation* any =
      device != nullptr ? device : allocation_of(pinned, as_pointer(address), 1);
  REQUIRE(any != nullptr, CUDA_ERROR_INVALID_VALUE);
  if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
    *static_cast<unsigned*>(value) = device != nullptr ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    return CUDA_SUCCESS;
  }
  REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CUDA_ERROR_INVALID_VALUE);
  *static_cast<int*>(value) = any->context->ordinal;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t size, CUstream handle) {
  ENTER_STREAM(handle);
  return copy(stream, as_pointer(target), source, size, true);
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t size, CUstream handle) {
  ENTER_STREAM(handle);
  return copy(stream, target, as_pointer(source), size, false);
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned word, size_t count, CUstream handle) {
  ENTER_STREAM(handle);
  REQUIRE(target % 4 == 0 && is_on_device(context, as_pointer(target), 4 * count),
          CUDA_ERROR_INVALID_VALUE);
  stream->add([=] { std::fill_n(static_cast<unsigned*>(as_pointer(target)), count, word); });
  return CUDA_SUCCESS;
}
