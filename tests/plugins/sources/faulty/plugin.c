/* Memory, copies, streams and lifetime. It has streams only for the faults that need them. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): POSIX asks for it. */

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "faulty.h"
#include "funcs/stream.h"

#define CAPACITY ((int64_t)256 << 20)
#define HEADER 64 /* It holds the size of the allocation. */

static const char* fault = "";
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t used;
static pthread_t opener;

int seeded(const char* name) { return strcmp(fault, name) == 0; }

void crash(void) {
  fputs("the firmware gave up\n", stderr);
  raise(SIGSEGV);
}

void sleep_ms(long milliseconds) {
  const struct timespec duration = {milliseconds / 1000, milliseconds % 1000 * 1000000};
  nanosleep(&duration, NULL);
}

void hang(void) {
  for (;;) sleep_ms(1000);
}

void leak(void) {
  static void* volatile last;
  last = calloc(1, 512);
  (void)last;
}

char* address_of(FrBuffer buffer) { return (char*)(uintptr_t)~buffer + HEADER; }
FrBuffer buffer_at(const char* address) { return ~((FrBuffer)(uintptr_t)address - HEADER); }

static FrCode count_devices(int32_t* count, FrError* error) {
  (void)error;
  *count = 1;
  return FR_OK;
}

static FrCode open_device(int32_t index, FrDevice** device, FrError* error) {
  (void)index, (void)error;
  if (seeded("hang-on-open")) hang();
  opener = pthread_self();
  *device = NULL;
  return FR_OK;
}

static void close_device(FrDevice* device) {
  (void)device;
  if (seeded("crash-at-exit")) crash();
  if (seeded("hang-at-exit")) hang();
}

static FrCode total_memory(FrDevice* device, int64_t* size, FrError* error) {
  (void)device, (void)error;
  *size = seeded("backed-by-host") ? (int64_t)1 << 46 : CAPACITY;
  return FR_OK;
}

static int reserve(int64_t size) {
  pthread_mutex_lock(&lock);
  const int fits = size <= (seeded("backed-by-host") ? 4 * CAPACITY : CAPACITY) - used;
  if (fits) used += size;
  pthread_mutex_unlock(&lock);
  return fits;
}

static FrCode allocate(FrDevice* device, int64_t size, FrBuffer* buffer, FrError* error) {
  (void)device;
  if (seeded("32-bit-size")) size = (uint32_t)size;
  if (seeded("bound-to-a-thread") && !pthread_equal(opener, pthread_self())) {
    return fr_fail(error, FR_FAILED, "this thread has no context");
  }
  int64_t* header = reserve(size) ? malloc((size_t)size + HEADER + 64) : NULL;
  if (header == NULL) {
    return fr_fail(error, seeded("wrong-code-when-full") ? FR_FAILED : FR_OUT_OF_MEMORY, "full");
  }
  if (seeded("backed-by-host")) memset(header, 1, (size_t)size);
  *header = size;
  *buffer = ~(FrBuffer)(uintptr_t)header;
  return FR_OK;
}

static void deallocate(FrDevice* device, FrBuffer buffer) {
  (void)device;
  int64_t* header = (int64_t*)(address_of(buffer) - HEADER);
  if (!seeded("device-memory-leak")) reserve(-*header);
  if (!seeded("buffer-leak")) free(header);
}

typedef struct Copy {
  Command command;
  void* target;
  const void* source;
  size_t size;
} Copy;

static void run_copy(Command* self) {
  const Copy* copy = (const Copy*)self;
  if (copy->size > 1 << 20) sleep_ms(2); /* A slow bus makes each race a sure one. */
  memcpy(copy->target, copy->source, copy->size);
}

static FrCode copy(FrStream* stream, void* target, const void* source, int64_t size,
                   FrError* error) {
  if (stream == NULL) {
    memcpy(target, source, (size_t)size);
    return FR_OK;
  }
  Copy* command = malloc(sizeof *command);
  if (command == NULL) return npu_no_host_memory(error);
  *command = (Copy){{run_copy, NULL}, target, source, (size_t)size};
  npu_enqueue(stream, &command->command);
  return FR_OK;
}

static FrCode copy_to_device(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                             const void* source, int64_t size, FrError* error) {
  (void)device;
  if (seeded("upload-ignores-offset")) offset = 0;
  if (seeded("hang-in-every-copy")) hang();
  return copy(stream, address_of(buffer) + offset, source, size, error);
}

static FrCode copy_to_host(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                           void* target, int64_t size, FrError* error) {
  (void)device;
  if (seeded("download-in-whole-words")) size = (size + 3) / 4 * 4;
  return copy(stream, target, address_of(buffer) + offset, size, error);
}

static FrCode record_event(FrDevice* device, FrStream* stream, FrEvent** event, FrError* error) {
  if (seeded("event-leak")) leak();
  return npu_streams.record_event(device, stream, event, error);
}

static FrCode wait_event(FrDevice* device, FrStream* stream, FrEvent* event, FrError* error) {
  return seeded("event-not-awaited") ? FR_OK : npu_streams.wait_event(device, stream, event, error);
}

static FrCode poll_event(FrDevice* device, FrEvent* event, int64_t timeout_ns, FrError* error) {
  if (seeded("event-fires-early")) return FR_OK;
  return npu_streams.poll_event(device, event, timeout_ns, error);
}

static const void* get_extension(const char* name, uint32_t version) {
  static FrStreams streams;
  (void)version;
  if (strcmp(name, FR_ENGINE_EXTENSION) == 0) return &faulty_engine;
  const int has_streams = strncmp(fault, "event-", 6) == 0 || seeded("ignores-its-stream");
  if (strcmp(name, FR_STREAMS_EXTENSION) != 0 || !has_streams) return NULL;
  streams = npu_streams;
  streams.record_event = record_event;
  streams.wait_event = wait_event;
  streams.poll_event = poll_event;
  return &streams;
}

FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error) {
  static const FrPlugin table = {
      .struct_size = FR_PLUGIN_SIZE,
      .abi_major = FR_ABI_MAJOR,
      .abi_minor = FR_ABI_MINOR,
      .count_devices = count_devices,
      .open_device = open_device,
      .allocate = allocate,
      .deallocate = deallocate,
      .copy_to_device = copy_to_device,
      .copy_to_host = copy_to_host,
      .register_kernels = register_faulty_kernels,
      .get_extension = get_extension,
      .close_device = close_device,
      .total_memory = total_memory,
  };
  (void)runtime, (void)error;
  const char* chosen = getenv("SEEDED_FAULT");
  if (chosen != NULL) fault = chosen;
  if (seeded("crash-on-load")) crash();
  puts("A plugin may print, and must not disturb the results by it.");
  fflush(stdout);
  *plugin = &table;
  return FR_OK;
}
