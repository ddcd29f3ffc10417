/* Devices, memory, copies and streams. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "audited.h"
#include "funcs/memory.h"
#include "funcs/stream.h"

#define DEVICE_COUNT 1000

FrCode npu_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error);

const FrPlugin* npu;
FrDevice* npu_device;

static Ledger ledgers[DEVICE_COUNT];
static FrStream* own_stream;

static FrCode count_devices(int32_t* count, FrError* error) {
  (void)error;
  *count = DEVICE_COUNT;
  return FR_OK;
}

static FrCode open_device(int32_t index, FrDevice** device, FrError* error) {
  static int has_opened[DEVICE_COUNT];
  require(!has_opened[index], "it opened a device twice");
  Ledger* ledger = &ledgers[index];
  ledger->is_open = 1;
  ledger->is_lost = 0; /* Until it is open, the runtime may try again. */
  const FrCode code = enter(ledger, "open_device", error);
  ledger->is_open = has_opened[index] = code == FR_OK;
  *device = (FrDevice*)ledger;
  return code;
}

static void close_device(FrDevice* device) {
  Ledger* ledger = ledger_of(device);
  require(ledger->is_open, "it closed a device twice");
  require(!ledger->streams[0] && !ledger->streams[1], "it closed a device that has streams");
  ledger->is_open = 0;
}

static void require_all_closed(void) {
  for (int index = 0; index < DEVICE_COUNT; ++index) {
    require(!ledgers[index].is_open, "it left a device open at exit");
  }
}

static FrCode total_memory(FrDevice* device, int64_t* size, FrError* error) {
  const FrCode code = enter(ledger_of(device), "total_memory", error);
  return code != FR_OK ? code : npu->total_memory(npu_device, size, error);
}

/* New memory is NaN, so that work which was left undone cannot pass for a result. */
static FrCode allocate(FrDevice* device, int64_t size, FrBuffer* buffer, FrError* error) {
  FrCode code = enter(ledger_of(device), "allocate", error);
  if (code == FR_OK) code = npu->allocate(npu_device, size, buffer, error);
  if (code != FR_OK) return code;
  memset(npu_resolve(npu_device, *buffer, 0, size), 0xFF, (size_t)size);
  hold(ledger_of(device), BUFFER, *buffer);
  return FR_OK;
}

static void deallocate(FrDevice* device, FrBuffer buffer) {
  give_back(ledger_of(device), BUFFER, buffer);
  npu->deallocate(npu_device, buffer);
}

static void empty_cache(FrDevice* device) {
  Ledger* ledger = ledger_of(device);
  require(ledger->is_open && !ledger->is_lost, "it emptied the cache of a closed or lost device");
  ledger->has_cache = 0;
}

static void wait_for(FrEvent* event, FrError* error) {
  while (npu_streams.poll_event(npu_device, event, 1000000000, error) == FR_PENDING) continue;
}

FrStream* stream_for(FrStream* stream) { return stream != NULL ? stream : own_stream; }

FrCode finish(const FrStream* stream, FrCode code, FrError* error) {
  FrEvent* event = NULL;
  if (stream != NULL || code != FR_OK) return code;
  code = npu_streams.record_event(npu_device, own_stream, &event, error);
  if (code != FR_OK) return code;
  wait_for(event, error);
  npu_streams.release_event(npu_device, event);
  return FR_OK;
}

static FrCode copy_to_device(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                             const void* source, int64_t size, FrError* error) {
  FrCode code = enter(ledger_of(device), "copy_to_device", error);
  if (code != FR_OK || fails_later(ledger_of(device), "copy_to_device", BY_POLL)) return code;
  use(ledger_of(device), BUFFER, buffer, stream);
  code = npu->copy_to_device(npu_device, stream_for(stream), buffer, offset, source, size, error);
  return finish(stream, code, error);
}

static FrCode copy_to_host(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                           void* target, int64_t size, FrError* error) {
  FrCode code = enter(ledger_of(device), "copy_to_host", error);
  if (code != FR_OK || fails_later(ledger_of(device), "copy_to_host", BY_POLL)) return code;
  use(ledger_of(device), BUFFER, buffer, stream);
  code = npu->copy_to_host(npu_device, stream_for(stream), buffer, offset, target, size, error);
  return finish(stream, code, error);
}

static FrCode create_stream(FrDevice* device, FrStream** stream, FrError* error) {
  Ledger* ledger = ledger_of(device);
  require(ledger->streams[1] == NULL, "it made a third stream");
  FrCode code = enter(ledger, "create_stream", error);
  if (code == FR_OK) code = npu_streams.create_stream(npu_device, stream, error);
  if (code == FR_OK) ledger->streams[ledger->streams[0] != NULL] = *stream;
  return code;
}

static void destroy_stream(FrDevice* device, FrStream* stream) {
  remove_stream(ledger_of(device), stream);
  npu_streams.destroy_stream(npu_device, stream);
}

static FrCode record_event(FrDevice* device, FrStream* stream, FrEvent** event, FrError* error) {
  FrCode code = enter(ledger_of(device), "record_event", error);
  if (code == FR_OK) code = npu_streams.record_event(npu_device, stream, event, error);
  if (code != FR_OK) return code;
  hold(ledger_of(device), EVENT, (uintptr_t)*event);
  use(ledger_of(device), EVENT, (uintptr_t)*event, stream);
  return FR_OK;
}

static FrCode wait_event(FrDevice* device, FrStream* stream, FrEvent* event, FrError* error) {
  const FrCode code = enter(ledger_of(device), "wait_event", error);
  use(ledger_of(device), EVENT, (uintptr_t)event, NULL);
  return code != FR_OK ? code : npu_streams.wait_event(npu_device, stream, event, error);
}

/* It waits for the event whatever the timeout, so that a workload always makes the same calls. */
static FrCode poll_event(FrDevice* device, FrEvent* event, int64_t timeout_ns, FrError* error) {
  (void)timeout_ns;
  Ledger* ledger = ledger_of(device);
  if (enter(ledger, "poll_event", error) != FR_OK || ledger->loses_next_poll) {
    ledger->is_lost = 1;
    return fr_fail(error, ledger->code, "injected fault");
  }
  note_completion(ledger, (uintptr_t)event);
  wait_for(event, error);
  return FR_OK;
}

static void release_event(FrDevice* device, FrEvent* event) {
  give_back(ledger_of(device), EVENT, (uintptr_t)event);
  npu_streams.release_event(npu_device, event);
}

static const void* get_extension(const char* name, uint32_t version) {
  (void)version;
  static const FrStreams streams = {FR_STREAMS_SIZE, create_stream, destroy_stream, record_event,
                                    wait_event,      poll_event,    release_event};
  const char* offers = getenv("AUDITED_OFFERS");
  if (offers == NULL || strstr(offers, name) == NULL) return NULL;
  if (strcmp(name, FR_STREAMS_EXTENSION) == 0) return &streams;
  if (strcmp(name, FR_ENGINE_EXTENSION) == 0) return audited_engine();
  return strcmp(name, FR_CAPTURE_EXTENSION) == 0 ? &audited_capture : NULL;
}

static FrCode set_option(const char* name, const char* value, FrError* error) {
  char* rest = NULL;
  Ledger* ledger = &ledgers[strtol(value, &rest, 10)];
  if (strcmp(name, "audit") == 0) {
    describe(ledger, error);
    return FR_FAILED;
  }
  ledger->calls_to_fault = strtol(rest, &rest, 10);
  ledger->code = (FrCode)strtol(rest, &rest, 10);
  ledger->telling = (Telling)strtol(rest, &rest, 10);
  ledger->struck = NULL;
  return FR_OK;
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
      .register_kernels = register_kernels,
      .get_extension = get_extension,
      .set_option = set_option,
      .close_device = close_device,
      .total_memory = total_memory,
      .empty_cache = empty_cache,
  };
  *plugin = &table;
  atexit(require_all_closed);
  FrCode code = npu_plugin_init(runtime, &npu, error);
  if (code == FR_OK) code = npu->open_device(0, &npu_device, error);
  return code != FR_OK ? code : npu_streams.create_stream(npu_device, &own_stream, error);
}
