#include "funcs/base/memory.h"

#include <algorithm>
#include <string>

#include "funcs/base/error.h"
#include "funcs/base/platform.h"
#include "funcs/base/tensor.h"

namespace ferrule::cpu {
namespace {

const FrRuntime* runtime = nullptr;

}  // namespace

std::byte* allocate_block(int64_t size) {
  void* block = allocate_aligned(std::max<int64_t>(size, 1), kCacheLine);
  if (block == nullptr) {
    throw Error(FR_OUT_OF_MEMORY, "the host could not allocate " + std::to_string(size) + " bytes");
  }
  return static_cast<std::byte*>(block);
}

void free_block(std::byte* block) { free_aligned(block); }

void set_runtime(const FrRuntime* table) { runtime = table; }

std::byte* allocate_scratch(const FrCall& call, int64_t size) {
  FrBuffer buffer = 0;
  throw_on_error(
      [&](FrError* error) { return runtime->allocate_scratch(&call, size, &buffer, error); });
  return address(buffer);
}

const FrTensor& allocate_output(const FrCall& call, int index, const int64_t* shape) {
  const FrTensor* tensor = nullptr;
  throw_on_error([&](FrError* error) {
    return runtime->allocate_output(&call, index, shape, &tensor, error);
  });
  return *tensor;
}

void check_interrupt(const FrCall& call) {
  const bool can_ask = runtime->struct_size >= FR_SIZE_THROUGH(FrRuntime, is_interrupted);
  if (can_ask && runtime->is_interrupted(&call) != 0) throw Error(FR_FAILED, "interrupted");
}

}  // namespace ferrule::cpu
