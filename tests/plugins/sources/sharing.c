/* A device with streams that shares its memory. As `sharing` it has opaque handles and the interop
 * extension, like a GPU. As `unified` (-DUNIFIED) it has no interop, and is host-addressable.
 *
 * Native pointers are host addresses, so that a test can look behind them. Options stand in for
 * another library on the same device, the peer, which has a stream of its own:
 *   hold = compute | copy | peer   stop that stream until `release`
 *   peer_copy = "TO FROM SIZE"     queue a copy between two addresses on the peer's stream
 *   await_peer = NATIVE            make one of the runtime's streams wait for the peer's
 *   finish_peer                    wait for the peer's stream
 *   expect_wrapped = COUNT         fail unless so many handles for foreign memory are alive
 * Kernels: add, in float32, and subtract, which always fails after it is queued. */
#include <ferrule/interop.h>
#include <ferrule/kernels/arithmetic_kernel.h>

#include "funcs/stream.h"
#include "funcs/threads.h"
#include "level0.h"

#define DLPACK_ROCM 10
#define DLPACK_ID 7
#define ALIGNMENT 16
#define FIRST_NATIVE_STREAM 100

enum { COMPUTE, COPY, PEER, STREAM_COUNT };

static const FrRuntime* runtime;
static FrStream* streams[STREAM_COUNT];
static Monitor* monitor; /* Guards the next two. */
static int holding;
static long wrapped;

/* ---- Queued work ---------------------------------------------------------------------------- */

typedef struct Work {
  Command command;
  void* out;
  const void* a;
  const void* b;
  int64_t count;
} Work;

static FrCode enqueue(FrStream* stream, Work work, FrError* error) {
  Work* queued = malloc(sizeof *queued);
  if (queued == NULL) return npu_no_host_memory(error);
  *queued = work;
  npu_enqueue(stream, &queued->command);
  return FR_OK;
}

static void run_copy(Command* self) {
  const Work* work = (Work*)self;
  memcpy(work->out, work->a, (size_t)work->count);
}

static void run_add(Command* self) {
  const Work* work = (Work*)self;
  for (int64_t i = 0; i < work->count; ++i) {
    ((float*)work->out)[i] = ((const float*)work->a)[i] + ((const float*)work->b)[i];
  }
}

static void run_hold(Command* self) {
  (void)self;
  monitor_lock(monitor);
  while (holding) monitor_wait(monitor, FOREVER);
  monitor_unlock(monitor);
}

static FrCode enqueue_copy(FrStream* stream, void* to, const void* from, int64_t size,
                           FrError* error) {
  return enqueue(stream, (Work){{run_copy, NULL}, to, from, NULL, size}, error);
}

static FrCode upload(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                     const void* source, int64_t size, FrError* error) {
  (void)device;
  return enqueue_copy(stream, memory_of(buffer) + offset, source, size, error);
}

static FrCode download(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                       void* target, int64_t size, FrError* error) {
  (void)device;
  return enqueue_copy(stream, target, memory_of(buffer) + offset, size, error);
}

static char* data_of(const FrTensor* tensor) { return memory_of(tensor->buffer) + tensor->offset; }

FrCode fr_add_kernel(const FrCall* call, FrError* error) {
  const Work work = {{run_add, NULL},
                     data_of(call->outputs[0]),
                     data_of(call->inputs[0]),
                     data_of(call->inputs[1]),
                     fr_tensor_count(call->outputs[0])};
  if (((uintptr_t)work.out | (uintptr_t)work.a | (uintptr_t)work.b) % ALIGNMENT != 0) {
    return fr_fail(error, FR_FAILED, "got a misaligned tensor");
  }
  return enqueue(call->stream, work, error);
}

FrCode fr_subtract_kernel(const FrCall* call, FrError* error) {
  (void)error;
  runtime->report_failure(call->id, FR_FAILED, "overheated");
  return FR_OK;
}

static void register_kernels(FrRegistry* registry) {
  static const FrDType floats[] = {FR_FLOAT32, 0};
  FR_ADD_KERNEL(registry, add, floats, FR_IN_PLACE);
  FR_ADD_KERNEL(registry, subtract, floats, 0);
}

/* ---- Streams -------------------------------------------------------------------------------- */

static FrCode create_stream(FrDevice* device, FrStream** stream, FrError* error) {
  const FrCode code = npu_streams.create_stream(device, stream, error);
  if (code == FR_OK) streams[streams[COMPUTE] == NULL ? COMPUTE : COPY] = *stream;
  return code;
}

/* Makes `waiter` wait for all that is queued on `stream`. A null waiter is the host. */
static FrCode wait_for(FrStream* stream, FrStream* waiter, FrError* error) {
  FrEvent* event = NULL;
  FrCode code = npu_streams.record_event(NULL, stream, &event, error);
  if (code != FR_OK) return code;
  do {
    code = waiter != NULL ? npu_streams.wait_event(NULL, waiter, event, error)
                          : npu_streams.poll_event(NULL, event, FOREVER, error);
  } while (code == FR_PENDING);
  npu_streams.release_event(NULL, event);
  return code;
}

/* ---- Interop -------------------------------------------------------------------------------- */

static void dlpack_device(int32_t index, int32_t* type, int32_t* id) {
  *type = DLPACK_ROCM;
  *id = DLPACK_ID + index;
}

static FrCode native_pointer(FrDevice* device, FrBuffer buffer, void** pointer, FrError* error) {
  (void)device, (void)error;
  *pointer = memory_of(buffer);
  return FR_OK;
}

static long count_wrapped(long change) {
  monitor_lock(monitor);
  const long count = wrapped += change;
  monitor_unlock(monitor);
  return count;
}

static FrCode wrap_pointer(FrDevice* device, void* pointer, int64_t size, FrBuffer* buffer,
                           FrError* error) {
  (void)device;
  if (size > 1 << 30) return fr_fail(error, FR_INVALID_ARGUMENT, "this is not the card's memory");
  *buffer = (FrBuffer)(uintptr_t)pointer ^ disguise;
  count_wrapped(1);
  return FR_OK;
}

static void unwrap(FrDevice* device, FrBuffer buffer) {
  (void)device, (void)buffer;
  count_wrapped(-1);
}

static int64_t native_stream(FrDevice* device, FrStream* stream) {
  (void)device;
  return FIRST_NATIVE_STREAM + (stream == streams[COMPUTE] ? COMPUTE : COPY);
}

static FrCode make_native_wait(FrDevice* device, FrStream* stream, int64_t native, FrError* error) {
  (void)device;
  if (native == FIRST_NATIVE_STREAM + PEER) return wait_for(stream, streams[PEER], error);
  return fr_fail(error, FR_INVALID_ARGUMENT, "there is no such stream");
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

/* ---- The plugin ----------------------------------------------------------------------------- */

static void set_holding(int value) {
  monitor_lock(monitor);
  holding = value;
  monitor_wake_all(monitor);
  monitor_unlock(monitor);
}

static FrCode set_option(const char* name, const char* value, FrError* error) {
  char* rest = NULL;
  const long long number = strtoll(value, &rest, 10);
  if (strcmp(name, "hold") == 0) {
    const int held = strcmp(value, "peer") == 0   ? PEER
                     : strcmp(value, "copy") == 0 ? COPY
                                                  : COMPUTE;
    set_holding(1);
    return enqueue(streams[held], (Work){.command = {run_hold, NULL}}, error);
  }
  if (strcmp(name, "release") == 0) {
    set_holding(0);
    return FR_OK;
  }
  if (strcmp(name, "peer_copy") == 0) {
    const void* from = (void*)(uintptr_t)strtoll(rest, &rest, 10);
    const int64_t size = strtoll(rest, NULL, 10);
    return enqueue_copy(streams[PEER], (void*)(uintptr_t)number, from, size, error);
  }
  if (strcmp(name, "await_peer") == 0) {
    return wait_for(streams[PEER], streams[number == FIRST_NATIVE_STREAM ? COMPUTE : COPY], error);
  }
  if (strcmp(name, "finish_peer") == 0) return wait_for(streams[PEER], NULL, error);
  if (strcmp(name, "expect_wrapped") == 0 && count_wrapped(0) == number) return FR_OK;
  return fr_fail(error, FR_INVALID_ARGUMENT, "that is not so");
}

static const void* get_extension(const char* name, uint32_t version) {
  static FrStreams tracked_streams;
  (void)version;
  tracked_streams = npu_streams;
  tracked_streams.create_stream = create_stream;
  if (strcmp(name, FR_STREAMS_EXTENSION) == 0) return &tracked_streams;
  return strcmp(name, FR_INTEROP_EXTENSION) == 0 && disguise != 0 ? &interop : NULL;
}

FrCode ferrule_plugin_init(const FrRuntime* given, const FrPlugin** plugin, FrError* error) {
#ifdef UNIFIED
  disguise = 0;
  table.flags = FR_HOST_ADDRESSABLE;
#endif
  runtime = given;
  monitor = monitor_create();
  table.copy_to_device = upload;
  table.copy_to_host = download;
  table.register_kernels = register_kernels;
  table.get_extension = get_extension;
  table.set_option = set_option;
  table.alignment = ALIGNMENT;
  *plugin = &table;
  return npu_streams.create_stream(NULL, &streams[PEER], error);
}
