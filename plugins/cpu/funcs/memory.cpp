#include "funcs/memory.h"

#include <cstdlib>
#include <string>

#include "funcs/error.h"
#include "funcs/tensor.h"

#ifdef _WIN32
#include <malloc.h>
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace ferrule::cpu {
namespace {

const FrRuntime* runtime = nullptr;

void* allocate_aligned(size_t size) {
#ifdef _WIN32
  return _aligned_malloc(size, kCacheLine);
#else
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool large = size >= 2 * kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, large ? kHugePage : kCacheLine, size) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (large) madvise(block, size, MADV_HUGEPAGE);  // Only advice, so failure does not matter.
#endif
  return block;
#endif
}

}  // namespace

std::byte* allocate_block(int64_t size) {
  void* block = allocate_aligned(size);
  if (block == nullptr) {
    throw Error(FR_OUT_OF_MEMORY, "the host could not allocate " + std::to_string(size) + " bytes");
  }
  return static_cast<std::byte*>(block);
}

void free_block(std::byte* block) {
#ifdef _WIN32
  _aligned_free(block);
#else
  std::free(block);
#endif
}

int64_t physical_memory() {
#ifdef _WIN32
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  if (GlobalMemoryStatusEx(&status) != 0) return static_cast<int64_t>(status.ullTotalPhys);
#else
  const int64_t pages = sysconf(_SC_PHYS_PAGES);
  if (pages > 0) return pages * sysconf(_SC_PAGESIZE);
#endif
  throw Error(FR_FAILED, "the system does not say how much memory it has");
}

void set_runtime(const FrRuntime* table) { runtime = table; }

std::byte* allocate_scratch(const FrCall& call, int64_t size) {
  FrBuffer buffer = 0;
  call_checked(
      [&](FrError* error) { return runtime->allocate_scratch(&call, size, &buffer, error); });
  return address(buffer);
}

const FrTensor& allocate_output(const FrCall& call, int index, const int64_t* shape) {
  const FrTensor* tensor = nullptr;
  call_checked([&](FrError* error) {
    return runtime->allocate_output(&call, index, shape, &tensor, error);
  });
  return *tensor;
}

}  // namespace ferrule::cpu
