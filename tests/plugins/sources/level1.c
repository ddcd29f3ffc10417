/* The NPU simulator with its primitive kernels alone: no engine and no custom ops. */
#include <ferrule/extension.h>
#include <ferrule/streams.h>
#include <string.h>

#include "funcs/copies.h"
#include "funcs/launch.h"
#include "funcs/memory.h"
#include "funcs/stream.h"

static const void* get_extension(const char* name, uint32_t version) {
  return strcmp(name, FR_STREAMS_EXTENSION) == 0 && version == FR_STREAMS_VERSION ? &npu_streams
                                                                                  : NULL;
}

static const FrPlugin table = {
    .struct_size = FR_PLUGIN_SIZE,
    .abi_major = FR_ABI_MAJOR,
    .abi_minor = FR_ABI_MINOR,
    .default_float = FR_FLOAT32,
    .description = "Level 1",
    .count_devices = npu_count_devices,
    .open_device = npu_open_device,
    .allocate = npu_allocate,
    .deallocate = npu_deallocate,
    .copy_to_device = npu_copy_to_device,
    .copy_to_host = npu_copy_to_host,
    .register_kernels = fr_register_kernels,
    .get_extension = get_extension,
    .close_device = npu_close_device,
};

FR_EXPORT FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin,
                                     FrError* error) {
  npu_runtime = runtime;
  *plugin = &table;
  return npu_start_driver(error);
}
