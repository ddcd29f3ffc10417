#include "funcs/stream.h"

#include <stdlib.h>

#include "funcs/threads.h"

#define POLL_NS 100000

struct FrStream {
  Thread* worker;
  Monitor* monitor; /* Guards the rest. */
  Command* first;
  Command* last;
  Command* finished; /* The host thread frees these, to avoid contention in malloc. */
  int urgent;        /* Whether the queued commands include an event. */
  int asleep;
  int closing;
};

/* Reference-counted: the runtime holds one reference, and so does each command that uses it. */
struct FrEvent {
  Monitor* monitor; /* Guards the rest. */
  int references;
  int complete;
};

/* Completes an event, or waits for one. */
typedef struct EventCommand {
  Command command;
  FrEvent* event;
} EventCommand;

FrCode npu_no_host_memory(FrError* error) {
  return fr_fail(error, FR_OUT_OF_MEMORY, "the simulator's host is out of memory");
}

static void free_commands(Command* command) {
  while (command != NULL) {
    Command* next = command->next;
    free(command);
    command = next;
  }
}

static void enqueue(FrStream* stream, Command* command, int is_urgent) {
  command->next = NULL;
  monitor_lock(stream->monitor);
  *(stream->first == NULL ? &stream->first : &stream->last->next) = command;
  stream->last = command;
  Command* finished = stream->finished;
  const int wakes = is_urgent || stream->asleep;
  stream->urgent |= is_urgent;
  stream->finished = NULL;
  stream->asleep = 0;
  monitor_unlock(stream->monitor);
  if (wakes) monitor_wake_all(stream->monitor);
  free_commands(finished);
}

void npu_enqueue(FrStream* stream, Command* command) { enqueue(stream, command, 0); }

/* Waking a thread costs more than a small kernel, so the worker runs commands in batches. Between
 * batches it waits for POLL_NS, and only an event wakes it early. If no command has arrived by
 * then, it sleeps until one does. */
static void run_commands(void* argument) {
  FrStream* stream = argument;
  monitor_lock(stream->monitor);
  while (stream->first != NULL || !stream->closing) {
    Command* batch = stream->first;
    stream->asleep = batch == NULL;
    if (stream->asleep) {
      monitor_wait(stream->monitor, FOREVER);
      continue;
    }
    Command* last = stream->last;
    stream->first = NULL;
    stream->urgent = 0;
    monitor_unlock(stream->monitor);
    for (Command* command = batch; command != NULL; command = command->next) command->run(command);
    monitor_lock(stream->monitor);
    last->next = stream->finished;
    stream->finished = batch;
    if (!stream->urgent && !stream->closing) monitor_wait(stream->monitor, POLL_NS);
  }
  monitor_unlock(stream->monitor);
}

static FrCode create_stream(FrDevice* device, FrStream** result, FrError* error) {
  (void)device;
  FrStream* stream = calloc(1, sizeof *stream);
  if (stream == NULL) return npu_no_host_memory(error);
  stream->monitor = monitor_create();
  if (stream->monitor != NULL) stream->worker = thread_start(run_commands, stream);
  if (stream->worker == NULL) {
    if (stream->monitor != NULL) monitor_destroy(stream->monitor);
    free(stream);
    return fr_fail(error, FR_FAILED, "cannot start a thread");
  }
  *result = stream;
  return FR_OK;
}

static void destroy_stream(FrDevice* device, FrStream* stream) {
  (void)device;
  monitor_lock(stream->monitor);
  stream->closing = 1;
  monitor_wake_all(stream->monitor);
  monitor_unlock(stream->monitor);
  thread_join(stream->worker);
  free_commands(stream->finished);
  monitor_destroy(stream->monitor);
  free(stream);
}

static void release_event(FrDevice* device, FrEvent* event) {
  (void)device;
  monitor_lock(event->monitor);
  const int references = --event->references;
  monitor_unlock(event->monitor);
  if (references > 0) return;
  monitor_destroy(event->monitor);
  free(event);
}

static FrCode poll_event(FrDevice* device, FrEvent* event, int64_t timeout_ns, FrError* error) {
  (void)device;
  (void)error;
  monitor_lock(event->monitor);
  if (!event->complete && timeout_ns != 0) monitor_wait(event->monitor, timeout_ns);
  const int complete = event->complete;
  monitor_unlock(event->monitor);
  return complete ? FR_OK : FR_PENDING;
}

static void run_complete(Command* self) {
  FrEvent* event = ((EventCommand*)self)->event;
  monitor_lock(event->monitor);
  event->complete = 1;
  monitor_wake_all(event->monitor);
  monitor_unlock(event->monitor);
  release_event(NULL, event);
}

static void run_wait(Command* self) {
  FrEvent* event = ((EventCommand*)self)->event;
  while (poll_event(NULL, event, FOREVER, NULL) == FR_PENDING) continue;
  release_event(NULL, event);
}

static FrCode enqueue_for(FrEvent* event, FrStream* stream, void (*run)(Command*), FrError* error) {
  EventCommand* command = malloc(sizeof *command);
  if (command == NULL) return npu_no_host_memory(error);
  *command = (EventCommand){{run, NULL}, event};
  monitor_lock(event->monitor);
  event->references += 1;
  monitor_unlock(event->monitor);
  enqueue(stream, &command->command, 1);
  return FR_OK;
}

static FrCode record_event(FrDevice* device, FrStream* stream, FrEvent** result, FrError* error) {
  FrEvent* event = malloc(sizeof *event);
  if (event != NULL) *event = (FrEvent){monitor_create(), 1, 0};
  if (event == NULL || event->monitor == NULL) {
    free(event);
    return npu_no_host_memory(error);
  }
  const FrCode code = enqueue_for(event, stream, run_complete, error);
  if (code == FR_OK) {
    *result = event;
  } else {
    release_event(device, event);
  }
  return code;
}

static FrCode wait_event(FrDevice* device, FrStream* stream, FrEvent* event, FrError* error) {
  (void)device;
  return enqueue_for(event, stream, run_wait, error);
}

const FrStreams npu_streams = {
    .struct_size = FR_STREAMS_SIZE,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .record_event = record_event,
    .wait_event = wait_event,
    .poll_event = poll_event,
    .release_event = release_event,
};
