/* FrPlugin and FrInterop. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "frozen.h"

#define ALIGNMENT 16 /* So many bytes before each buffer also hold its size. */
#define DLPACK_TYPE 10
#define OWN_STREAM 100
#define CONSUMERS_STREAM 101

struct FrDevice {
  int64_t free_bytes;
};

const FrRuntime* ferrule;

static int64_t memory_size;
static int reports;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards free_bytes and `noted`. */
static const char* noted[64];

void note(const char* function) {
  pthread_mutex_lock(&lock);
  const char** place = noted;
  while (*place != NULL && *place != function) ++place;
  *place = function;
  pthread_mutex_unlock(&lock);
}

char* address_of(FrBuffer buffer) { return (char*)(uintptr_t)~buffer; }

static FrBuffer buffer_at(const void* address) { return ~(FrBuffer)(uintptr_t)address; }

static FrCode count_devices(int32_t* count, FrError* error) {
  note("FrPlugin.count_devices");
  *count = 1;
  return memory_size > 0 ? FR_OK : fr_fail(error, FR_FAILED, "the hook's options did not arrive");
}

static FrCode open_device(int32_t index, FrDevice** device, FrError* error) {
  static FrDevice only;
  (void)index, (void)error;
  note("FrPlugin.open_device");
  only.free_bytes = memory_size;
  *device = &only;
  return FR_OK;
}

static void close_device(FrDevice* device) {
  (void)device;
  note("FrPlugin.close_device");
  for (const char** function = noted; reports && *function != NULL; ++function) puts(*function);
}

static FrCode total_memory(FrDevice* device, int64_t* size, FrError* error) {
  (void)device, (void)error;
  note("FrPlugin.total_memory");
  *size = memory_size;
  return FR_OK;
}

static FrCode allocate(FrDevice* device, int64_t size, FrBuffer* buffer, FrError* error) {
  note("FrPlugin.allocate");
  pthread_mutex_lock(&lock);
  char* memory = size <= device->free_bytes ? malloc((size_t)size + ALIGNMENT) : NULL;
  if (memory != NULL) device->free_bytes -= size;
  pthread_mutex_unlock(&lock);
  if (memory == NULL) return fr_fail(error, FR_OUT_OF_MEMORY, "the device is full");
  memcpy(memory, &size, sizeof size);
  *buffer = buffer_at(memory + ALIGNMENT);
  return FR_OK;
}

static void deallocate(FrDevice* device, FrBuffer buffer) {
  note("FrPlugin.deallocate");
  int64_t* size = (int64_t*)(address_of(buffer) - ALIGNMENT);
  pthread_mutex_lock(&lock);
  device->free_bytes += *size;
  pthread_mutex_unlock(&lock);
  free(size);
}

static FrCode run_transfer(const Command* self) {
  memcpy(self->out.data, self->in[0].data, (size_t)self->out.count);
  return FR_OK;
}

static FrCode transfer(FrStream* stream, void* to, const void* from, int64_t size, FrError* error) {
  const Command command = {
      .run = run_transfer, .out = {.data = to, .count = size}, .in = {{.data = (char*)from}}};
  return enqueue(stream, &command, error);
}

static FrCode copy_to_device(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                             const void* source, int64_t size, FrError* error) {
  (void)device;
  note("FrPlugin.copy_to_device");
  return transfer(stream, address_of(buffer) + offset, source, size, error);
}

static FrCode copy_to_host(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                           void* target, int64_t size, FrError* error) {
  (void)device;
  note("FrPlugin.copy_to_host");
  return transfer(stream, target, address_of(buffer) + offset, size, error);
}

static FrCode set_option(const char* name, const char* value, FrError* error) {
  note("FrPlugin.set_option");
  if (strcmp(name, "memory_mb") == 0) {
    memory_size = strtoll(value, NULL, 10) << 20;
  } else if (strcmp(name, "report") == 0) {
    reports = strcmp(value, "true") == 0;
  } else {
    return fr_fail(error, FR_INVALID_ARGUMENT, "there is no such option");
  }
  return FR_OK;
}

/* ---- Interop: a native pointer is a host address -------------------------------------------- */

static void dlpack_device(int32_t index, int32_t* type, int32_t* id) {
  note("FrInterop.dlpack_device");
  *type = DLPACK_TYPE;
  *id = index;
}

static FrCode native_pointer(FrDevice* device, FrBuffer buffer, void** pointer, FrError* error) {
  (void)device, (void)error;
  note("FrInterop.native_pointer");
  *pointer = address_of(buffer);
  return FR_OK;
}

static FrCode wrap_pointer(FrDevice* device, void* pointer, int64_t size, FrBuffer* buffer,
                           FrError* error) {
  (void)device, (void)size, (void)error;
  note("FrInterop.wrap_pointer");
  *buffer = buffer_at(pointer);
  return FR_OK;
}

static void unwrap(FrDevice* device, FrBuffer buffer) {
  (void)device, (void)buffer;
  note("FrInterop.unwrap");
}

static int64_t native_stream(FrDevice* device, FrStream* stream) {
  (void)device, (void)stream;
  note("FrInterop.native_stream");
  return OWN_STREAM;
}

/* The consumer is the host, which sees the work only if it runs now. */
static FrCode make_native_wait(FrDevice* device, FrStream* stream, int64_t native, FrError* error) {
  (void)device, (void)stream;
  note("FrInterop.make_native_wait");
  if (native == OWN_STREAM) return FR_OK;
  if (native != CONSUMERS_STREAM) return fr_fail(error, FR_INVALID_ARGUMENT, "no such stream");
  finish();
  return FR_OK;
}

static const FrInterop interop = {
    .struct_size = FR_INTEROP_SIZE,
    .dlpack_device = dlpack_device,
    .native_pointer = native_pointer,
    .wrap_pointer = wrap_pointer,
    .unwrap = unwrap,
    .native_stream = native_stream,
    .make_native_wait = make_native_wait,
};

/* ---- The tables ----------------------------------------------------------------------------- */

static const void* get_extension(const char* name, uint32_t version) {
#define IS(prefix) (strcmp(name, prefix##_EXTENSION) == 0 && version == prefix##_VERSION)
  note("FrPlugin.get_extension");
  if (IS(FR_STREAMS)) return &streams;
  if (IS(FR_INTEROP)) return &interop;
  if (IS(FR_ENGINE)) return &engine;
  if (IS(FR_CAPTURE)) return &capture;
  if (IS(FR_CUSTOM_OPS)) return &custom_ops;
  return NULL;
}

static const FrPlugin table = {
    .struct_size = FR_PLUGIN_SIZE,
    .abi_major = FR_ABI_MAJOR,
    .abi_minor = FR_ABI_MINOR,
    .default_float = FR_FLOAT32,
    .description = "frozen at ABI 1.0",
    .count_devices = count_devices,
    .open_device = open_device,
    .allocate = allocate,
    .deallocate = deallocate,
    .copy_to_device = copy_to_device,
    .copy_to_host = copy_to_host,
    .register_kernels = register_kernels,
    .get_extension = get_extension,
    .set_option = set_option,
    .close_device = close_device,
    .total_memory = total_memory,
    .alignment = ALIGNMENT,
};

FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error) {
  if (runtime->abi_major != FR_ABI_MAJOR) return fr_fail(error, FR_UNSUPPORTED, "not ABI 1");
  ferrule = runtime;
  *plugin = &table;
  return FR_OK;
}
