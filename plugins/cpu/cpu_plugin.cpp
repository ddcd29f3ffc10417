// The CPU plugin's entry point: one device, whose buffers are host pointers.
#include <ferrule/engine.h>
#include <ferrule/extension.h>
#include <ferrule/interop.h>

#include <atomic>
#include <charconv>
#include <chrono>
#include <cstring>
#include <string>
#include <string_view>

#include "engine/engine.h"
#include "funcs/base/error.h"
#include "funcs/base/library_call.h"
#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/base/platform.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/blas/onednn.h"
#include "funcs/blas/openblas.h"
#include "funcs/quantized/microkernels.h"

struct FrDevice {};

namespace ferrule::cpu {
namespace {

FrCode count_devices(int32_t* count, FrError* /*error*/) {
  *count = 1;
  return FR_OK;
}

FrCode open_device(int32_t /*index*/, FrDevice** device, FrError* /*error*/) {
  static FrDevice host;
  *device = &host;
  return FR_OK;
}

FrCode allocate(FrDevice* /*device*/, int64_t size, FrBuffer* buffer, FrError* error) {
  return catch_errors(error, [&] { *buffer = reinterpret_cast<uintptr_t>(allocate_block(size)); });
}

// The runtime deallocates when shapes change, which leaves holes in malloc's heap. Returning those
// to the system takes milliseconds, so it is done at most once a second.
void deallocate(FrDevice* /*device*/, FrBuffer buffer) {
  using Clock = std::chrono::steady_clock;
  static constinit std::atomic<Clock::time_point> next_trim{Clock::time_point{}};
  free_block(address(buffer));
  const Clock::time_point now = Clock::now();
  if (now < next_trim.load()) return;
  next_trim = now + std::chrono::seconds(1);
  trim_heap();
}

// The plugin has no cache of its own, but malloc keeps what the runtime has just deallocated.
void empty_cache(FrDevice* /*device*/) { trim_heap(); }

FrCode copy_to_device(FrDevice* /*device*/, FrStream* /*stream*/, FrBuffer buffer, int64_t offset,
                      const void* source, int64_t size, FrError* /*error*/) {
  std::memmove(address(buffer) + offset, source, size);
  return FR_OK;
}

FrCode copy_to_host(FrDevice* /*device*/, FrStream* /*stream*/, FrBuffer buffer, int64_t offset,
                    void* target, int64_t size, FrError* /*error*/) {
  std::memmove(target, address(buffer) + offset, size);
  return FR_OK;
}

FrCode total_memory(FrDevice* /*device*/, int64_t* size, FrError* error) {
  return catch_errors(error, [&] { *size = physical_memory(); });
}

void dlpack_device(int32_t /*index*/, int32_t* type, int32_t* id) {
  *type = FR_DLPACK_CPU;
  *id = 0;
}

FrCode native_pointer(FrDevice* /*device*/, FrBuffer buffer, void** pointer, FrError* /*error*/) {
  *pointer = address(buffer);
  return FR_OK;
}

FrCode wrap_pointer(FrDevice* /*device*/, void* pointer, int64_t /*size*/, FrBuffer* buffer,
                    FrError* /*error*/) {
  *buffer = reinterpret_cast<uintptr_t>(pointer);
  return FR_OK;
}

const void* get_extension(const char* name, uint32_t version) {
  static constexpr FrInterop kInterop = {
      .struct_size = FR_INTEROP_SIZE,
      .dlpack_device = dlpack_device,
      .native_pointer = native_pointer,
      .wrap_pointer = wrap_pointer,
      .unwrap = nullptr,
      .native_stream = nullptr,
      .make_native_wait = nullptr,
  };
  const std::string_view wanted = name;
  if (wanted == FR_INTEROP_EXTENSION && version == FR_INTEROP_VERSION) return &kInterop;
  if (wanted == FR_ENGINE_EXTENSION && version == FR_ENGINE_VERSION) return &engine::kTable;
  return nullptr;
}

int parse_integer(const std::string& option, const std::string& text, int least, int most) {
  int number = least - 1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || number < least || number > most) {
    throw Error(FR_INVALID_ARGUMENT, option + " must be a whole number from " +
                                         std::to_string(least) + " to " + std::to_string(most) +
                                         ", not '" + text + "'");
  }
  return number;
}

bool parse_flag(const std::string& option, const std::string& text) {
  if (text == "true" || text == "false") return text == "true";
  throw Error(FR_INVALID_ARGUMENT, option + " must be True or False, not '" + text + "'");
}

FrCode set_option(const char* name, const char* value, FrError* error) {
  return catch_errors(error, [&] {
    const std::string option = name;
    if (option == "threads") {
      set_thread_count(parse_integer(option, value, 1, kMaxThreads));
    } else if (option == "pack_limit_mb") {
      engine::set_pack_limit(int64_t{parse_integer(option, value, 0, 1 << 30)} << 20);
    } else if (option == "simd") {
      select_simd(value);
    } else if (option == "dot_product") {
      quantized::allow_dot_product(parse_flag(option, value));
    } else if (option == "openblas") {
      openblas::set_path(value);
    } else {
      throw Error(FR_INVALID_ARGUMENT,
                  "unknown option '" + option +
                      "'; the CPU has threads, simd, dot_product, pack_limit_mb and openblas");
    }
  });
}

const FrPlugin* start() {
  select_simd("auto");
  set_thread_count(default_thread_count());
  prepare_for_forks();

  static const std::string description = "Host processor (" + std::string(simd_name(best_simd())) +
                                         ", " + (onednn::kEnabled ? "oneDNN" : "OpenBLAS") + ")";
  static const FrPlugin plugin = {
      .struct_size = FR_PLUGIN_SIZE,
      .abi_major = FR_ABI_MAJOR,
      .abi_minor = FR_ABI_MINOR,
      .oldest_abi_minor = 0,
      .flags = FR_HOST | FR_HOST_ADDRESSABLE | FR_FORK_SAFE,
      .default_float = FR_FLOAT64,
      .description = description.c_str(),
      .count_devices = count_devices,
      .open_device = open_device,
      .allocate = allocate,
      .deallocate = deallocate,
      .copy_to_device = copy_to_device,
      .copy_to_host = copy_to_host,
      .register_kernels = fr_register_kernels,
      .get_extension = get_extension,
      .set_option = set_option,
      .close_device = nullptr,
      .total_memory = total_memory,
      .alignment = 0,
      .empty_cache = empty_cache,
  };
  return &plugin;
}

}  // namespace
}  // namespace ferrule::cpu

FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error) {
  return ferrule::cpu::catch_errors(error, [&] {
    ferrule::cpu::set_runtime(runtime);
    *plugin = ferrule::cpu::start();
  });
}
