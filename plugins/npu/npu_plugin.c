/* A simulated accelerator, and the example for vendors to copy. Start reading here.
 *
 * It behaves like hardware. It has two devices with limited memory, which the host cannot address.
 * Work runs asynchronously, on a thread for each stream. It has the level 1 primitives, in
 * float32, int64 and bool, into which the runtime decomposes other ops. Beyond those it has sdpa,
 * and an int8 unit for quantized models: quantize_kernel.c and qlinear_kernel.c.
 *
 *   funcs/memory.c       devices and their memory     level 0
 *   funcs/copies.c       copies to and from the host  level 0
 *   kernels/             one file per public header   level 1
 *   funcs/stream.c       streams and events           level 2
 *   funcs/engine.c       compiling subgraphs          level 2
 *   funcs/custom_ops.c   a custom op                  level 2
 */
#include <ferrule/extension.h>
#include <ferrule/streams.h>
#include <stdlib.h>
#include <string.h>

#include "funcs/copies.h"
#include "funcs/custom_ops.h"
#include "funcs/engine.h"
#include "funcs/launch.h"
#include "funcs/memory.h"
#include "funcs/stream.h"

static const void* get_extension(const char* name, uint32_t version) {
  if (strcmp(name, FR_STREAMS_EXTENSION) == 0 && version == FR_STREAMS_VERSION) return &npu_streams;
  if (strcmp(name, FR_ENGINE_EXTENSION) == 0 && version == FR_ENGINE_VERSION) return &npu_engine;
  if (strcmp(name, FR_CUSTOM_OPS_EXTENSION) == 0 && version == FR_CUSTOM_OPS_VERSION) {
    return &npu_custom_ops;
  }
  return NULL;
}

static FrCode set_option(const char* name, const char* value, FrError* error) {
  if (strcmp(name, "memory_mb") != 0) {
    return fr_fail(error, FR_INVALID_ARGUMENT, "the only option is memory_mb");
  }
  char* end = NULL;
  const long long megabytes = strtoll(value, &end, 10);
  if (*end != '\0' || megabytes < 1 || megabytes > 1048576) {
    return fr_fail(error, FR_INVALID_ARGUMENT, "expected a whole number from 1 to 1048576");
  }
  npu_set_capacity((int64_t)megabytes << 20);
  return FR_OK;
}

static const FrPlugin table = {
    .struct_size = FR_PLUGIN_SIZE,
    .abi_major = FR_ABI_MAJOR,
    .abi_minor = FR_ABI_MINOR,
    .default_float = FR_FLOAT32,
    .description = "NPU simulator (software, not hardware)",

    .count_devices = npu_count_devices,
    .open_device = npu_open_device,
    .allocate = npu_allocate,
    .deallocate = npu_deallocate,
    .copy_to_device = npu_copy_to_device,
    .copy_to_host = npu_copy_to_host,

    .register_kernels = fr_register_kernels, /* The build generates it from kernels/. */
    .get_extension = get_extension,
    .set_option = set_option,
    .close_device = npu_close_device,
    .total_memory = npu_total_memory,
};

FR_EXPORT FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin,
                                     FrError* error) {
  npu_runtime = runtime;
  *plugin = &table;
  return npu_start_driver(error);
}
