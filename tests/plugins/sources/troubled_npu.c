/* Wraps the NPU simulator, with options that inject delays and faults:
 *   stall_compute, stall_copy   put that stream of device 0 to sleep for so many milliseconds
 *   lose                        fail every poll from now on
 *   interrupt                   if true, send Ctrl-C at the next poll, and complete no event
 *   starve_once                 the next nonzero, which finds nothing, runs out of memory late
 *   break_engine                the engine fails to compile, after it has packed its weights
 *   race                        write one variable from both streams, for a sanitizer to find
 * Any call after close_device aborts the process. It is built with the simulator's sources, whose
 * entry is renamed to npu_plugin_init. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): POSIX asks for it. */

#include <ferrule/kernels/nonzero_kernel.h>
#include <ferrule/streams.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "funcs/engine.h"
#include "funcs/launch.h"
#include "funcs/stream.h"

FrCode npu_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error);

static const FrPlugin* npu;
static FrStream* first_streams[2];
static int stream_count;
static int lost;
static int interrupts;
static time_t held_until;
static int starving;
static int engine_is_broken;
static FrDevice* closed;

static void check_open(const FrDevice* device) {
  if (device == closed) abort();
}

static FrCode allocate(FrDevice* device, int64_t size, FrBuffer* buffer, FrError* error) {
  check_open(device);
  return npu->allocate(device, size, buffer, error);
}

static void deallocate(FrDevice* device, FrBuffer buffer) {
  check_open(device);
  npu->deallocate(device, buffer);
}

static FrCode copy_to_device(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                             const void* source, int64_t size, FrError* error) {
  check_open(device);
  return npu->copy_to_device(device, stream, buffer, offset, source, size, error);
}

static FrCode copy_to_host(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                           void* target, int64_t size, FrError* error) {
  check_open(device);
  return npu->copy_to_host(device, stream, buffer, offset, target, size, error);
}

static void close_device(FrDevice* device) {
  check_open(device);
  npu->close_device(device);
  closed = device;
  puts("closed");
}

static FrCode create_stream(FrDevice* device, FrStream** stream, FrError* error) {
  const FrCode code = npu_streams.create_stream(device, stream, error);
  if (code == FR_OK && stream_count < 2) first_streams[stream_count++] = *stream;
  return code;
}

static FrCode record_event(FrDevice* device, FrStream* stream, FrEvent** event, FrError* error) {
  check_open(device);
  return npu_streams.record_event(device, stream, event, error);
}

static FrCode wait_event(FrDevice* device, FrStream* stream, FrEvent* event, FrError* error) {
  check_open(device);
  return npu_streams.wait_event(device, stream, event, error);
}

/* It never blocks, as the poll of a GPU's event does not. */
static FrCode poll_event(FrDevice* device, FrEvent* event, int64_t timeout_ns, FrError* error) {
  (void)timeout_ns;
  check_open(device);
  if (lost) return fr_fail(error, FR_DEVICE_LOST, "the card fell off the bus");
  if (held_until != 0) {
    if (interrupts-- == 1) raise(SIGINT);
    return time(NULL) < held_until ? FR_PENDING : fr_fail(error, FR_FAILED, "Ctrl-C was ignored");
  }
  return npu_streams.poll_event(device, event, 0, error);
}

FrCode fr_nonzero_kernel(const FrCall* call, FrError* error) {
  const int64_t length = 0;
  const FrTensor* out = NULL;
  const FrCode code = npu_runtime->allocate_output(call, 0, &length, &out, error);
  if (!starving) return code;
  starving = 0;
  return fr_fail(error, FR_OUT_OF_MEMORY, "injected shortage");
}

static void register_kernels(FrRegistry* registry) {
  static const FrDType bools[] = {FR_BOOL, 0};
  npu->register_kernels(registry);
  FR_ADD_KERNEL(registry, nonzero, bools, 0);
}

typedef struct Stall {
  Command command;
  long milliseconds;
} Stall;

static void run_stall(Command* self) {
  const long milliseconds = ((Stall*)self)->milliseconds;
  const struct timespec duration = {milliseconds / 1000, milliseconds % 1000 * 1000000};
  nanosleep(&duration, NULL);
}

static FrCode stall(FrStream* stream, long milliseconds, FrError* error) {
  Stall* command = malloc(sizeof *command);
  if (command == NULL) return npu_no_host_memory(error);
  *command = (Stall){{run_stall, NULL}, milliseconds};
  npu_enqueue(stream, &command->command);
  return FR_OK;
}

static void run_racer(Command* self) {
  (void)self;
  lost = 0;
}

static FrCode race(FrError* error) {
  for (int lane = 0; lane < 2; ++lane) {
    Command* command = malloc(sizeof *command);
    if (command == NULL) return npu_no_host_memory(error);
    command->run = run_racer;
    npu_enqueue(first_streams[lane], command);
  }
  return FR_OK;
}

static FrCode set_option(const char* name, const char* value, FrError* error) {
  const long number = strtol(value, NULL, 10);
  if (strcmp(name, "stall_compute") == 0) return stall(first_streams[0], number, error);
  if (strcmp(name, "stall_copy") == 0) return stall(first_streams[1], number, error);
  if (strcmp(name, "race") == 0) return race(error);
  if (strcmp(name, "lose") == 0) {
    lost = 1;
  } else if (strcmp(name, "interrupt") == 0) {
    interrupts = strcmp(value, "true") == 0;
    held_until = interrupts ? time(NULL) + 120 : 0;
  } else if (strcmp(name, "starve_once") == 0) {
    starving = 1;
  } else if (strcmp(name, "break_engine") == 0) {
    engine_is_broken = 1;
  } else {
    return npu->set_option(name, value, error);
  }
  return FR_OK;
}

static FrCode compile(const FrGraph* graph, FrProgram** program, FrError* error) {
  const FrCode code = npu_engine.compile(graph, program, error);
  if (code != FR_OK || !engine_is_broken) return code;
  npu_engine.destroy(graph->device, *program);
  return fr_fail(error, FR_FAILED, "injected fault");
}

static const void* get_extension(const char* name, uint32_t version) {
  static FrEngine engine;
  engine = npu_engine;
  engine.compile = compile;
  if (npu->get_extension(name, version) == &npu_engine) return &engine;

  static FrStreams streams;
  if (npu->get_extension(name, version) != &npu_streams) return npu->get_extension(name, version);
  streams = npu_streams;
  streams.create_stream = create_stream;
  streams.record_event = record_event;
  streams.wait_event = wait_event;
  streams.poll_event = poll_event;
  return &streams;
}

FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error) {
  static FrPlugin table;
  const FrCode code = npu_plugin_init(runtime, &npu, error);
  table = *npu;
  table.allocate = allocate;
  table.deallocate = deallocate;
  table.copy_to_device = copy_to_device;
  table.copy_to_host = copy_to_host;
  table.register_kernels = register_kernels;
  table.close_device = close_device;
  table.set_option = set_option;
  table.get_extension = get_extension;
  *plugin = &table;
  return code;
}
