// The entry point, and level 0. A buffer's handle is its address on the GPU.
#include <cstring>

#include "funcs/capture.h"
#include "funcs/engine.h"
#include "funcs/interop.h"
#include "funcs/nvrtc.h"
#include "funcs/options.h"
#include "funcs/stream.h"

namespace ferrule::cuda {
namespace {

char description[256] = "NVIDIA GPUs";

FrCode count_devices(int32_t* count, FrError* error) {
  return catch_errors(error, [&] {
    options().started = true;
    *count = count_gpus();
    CUdevice first = 0;
    char name[128] = {};
    check(cu().device_get(&first, 0));
    check(cu().device_name(name, sizeof name - 1, first));
    std::snprintf(description, sizeof description, "%s%s (driver for CUDA %s%s)", name,
                  *count > 1 ? " and others" : "", version_text(driver_version()).c_str(),
                  is_available<Nvrtc>() ? "" : "; no NVRTC for it, so every op falls back");
  });
}

FrCode open_device(int32_t index, FrDevice** device, FrError* error) {
  return catch_errors(error, [&] { *device = new FrDevice(index); });
}

// Any remaining memory is freed with the context, once its last user has released it.
void close_device(FrDevice* device) {
  ignore_errors_on_device(device, [&] {
    for (auto& state : device->states) state.reset();
    device->cache.clear();
  });
  ignore_errors([&] { cu().context_release(device->handle); });
  delete device;
}

// The libraries' handles stay, because destroying one synchronizes the whole device.
void empty_cache(FrDevice* device) {
  ignore_errors_on_device(device, [&] { device->cache.shrink_to(0); });
}

FrCode total_memory(FrDevice* device, int64_t* size, FrError* error) {
  return catch_errors(error, [&] {
    size_t bytes = 0;
    check(cu().device_memory(&bytes, device->handle));
    *size = static_cast<int64_t>(bytes);
  });
}

FrCode allocate(FrDevice* device, int64_t size, FrBuffer* buffer, FrError* error) {
  return on_device(device, error, [&] {
    CUdeviceptr address = 0;
    check(cu().allocate(&address, size));
    *buffer = address;
  });
}

void deallocate(FrDevice* device, FrBuffer buffer) {
  ignore_errors_on_device(device, [&] { cu().free(buffer); });
}

FrCode copy_to_device(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                      const void* source, int64_t size, FrError* error) {
  return on_device(device, error, [&] {
    if (stream != nullptr)
      return stream->upload(buffer + offset, static_cast<const std::byte*>(source), size);
    check(cu().copy_to_device(buffer + offset, source, size, CU_STREAM_PER_THREAD));
    check(cu().stream_synchronize(CU_STREAM_PER_THREAD));
  });
}

FrCode copy_to_host(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                    void* target, int64_t size, FrError* error) {
  return on_device(device, error, [&] {
    if (stream != nullptr)
      return stream->download(static_cast<std::byte*>(target), buffer + offset, size);
    check(cu().copy_to_host(target, buffer + offset, size, CU_STREAM_PER_THREAD));
    check(cu().stream_synchronize(CU_STREAM_PER_THREAD));
  });
}

const void* get_extension(const char* name, uint32_t version) {
  static constexpr struct {
    const char* name;
    uint32_t version;
    const void* table;
  } kExtensions[] = {
      {FR_STREAMS_EXTENSION, FR_STREAMS_VERSION, &kStreams},
      {FR_INTEROP_EXTENSION, FR_INTEROP_VERSION, &kInterop},
      {FR_ENGINE_EXTENSION, FR_ENGINE_VERSION, &kEngine},
      {FR_CAPTURE_EXTENSION, FR_CAPTURE_VERSION, &kCapture},
  };
  for (const auto& extension : kExtensions) {
    if (std::strcmp(name, extension.name) == 0 && version == extension.version)
      return extension.table;
  }
  return nullptr;
}

FrCode configure(const char* name, const char* value, FrError* error) {
  return catch_errors(error, [&] { set_option(name, value); });
}

constexpr FrPlugin kPlugin{
    .struct_size = FR_PLUGIN_SIZE,
    .abi_major = FR_ABI_MAJOR,
    .abi_minor = FR_ABI_MINOR,
    .oldest_abi_minor = 0,
    .flags = 0,
    .default_float = FR_FLOAT32,
    .description = description,
    .count_devices = count_devices,
    .open_device = open_device,
    .allocate = allocate,
    .deallocate = deallocate,
    .copy_to_device = copy_to_device,
    .copy_to_host = copy_to_host,
    .register_kernels = fr_register_kernels,
    .get_extension = get_extension,
    .set_option = configure,
    .close_device = close_device,
    .total_memory = total_memory,
    .alignment = 16,  // For vector loads, and for the tensor cores.
    .empty_cache = empty_cache,
};

}  // namespace
}  // namespace ferrule::cuda

FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError*) {
  ferrule::cuda::runtime = runtime;
  *plugin = &ferrule::cuda::kPlugin;
  return FR_OK;
}
