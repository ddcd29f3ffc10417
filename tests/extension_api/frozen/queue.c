/* FrStreams and FrCapture. One list of commands serves as every stream that runs its work. */
#include <pthread.h>
#include <stdlib.h>

#include "frozen.h"

struct FrStream {
  Command *first, *last;
  uint64_t added, finished;
};

struct FrEvent {
  uint64_t position;
};

struct FrRecording {
  FrStream stream;
};

static FrStream queue;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int is_recording(const FrStream* stream) { return stream != &queue; }

FrCode enqueue(FrStream* stream, const Command* command, FrError* error) {
  Command* copy = malloc(sizeof *copy);
  if (copy == NULL) return fr_fail(error, FR_OUT_OF_MEMORY, "the queue is full");
  *copy = *command;
  copy->next = NULL;
  pthread_mutex_lock(&lock);
  *(stream->first == NULL ? &stream->first : &stream->last->next) = copy;
  stream->last = copy;
  stream->added += 1;
  pthread_mutex_unlock(&lock);
  return FR_OK;
}

/* Runs at most `most` commands on the way to a position, and says whether it is reached. */
static int advance(uint64_t position, uint64_t most) {
  pthread_mutex_lock(&lock);
  for (; queue.first != NULL && queue.finished < position && most > 0; ++queue.finished, --most) {
    Command* command = queue.first;
    const FrCode code = command->run(command);
    if (code != FR_OK) {
      note("FrRuntime.report_failure");
      ferrule->report_failure(command->id, code, "an index is outside its axis");
    }
    queue.first = command->next;
    free(command);
  }
  const int is_reached = queue.finished >= position;
  pthread_mutex_unlock(&lock);
  return is_reached;
}

void finish(void) { advance(UINT64_MAX, UINT64_MAX); }

static FrCode create_stream(FrDevice* device, FrStream** stream, FrError* error) {
  (void)device, (void)error;
  note("FrStreams.create_stream");
  *stream = &queue;
  return FR_OK;
}

static void destroy_stream(FrDevice* device, FrStream* stream) {
  (void)device, (void)stream;
  note("FrStreams.destroy_stream");
}

static FrCode record_event(FrDevice* device, FrStream* stream, FrEvent** event, FrError* error) {
  (void)device;
  note("FrStreams.record_event");
  *event = malloc(sizeof **event);
  if (*event == NULL) return fr_fail(error, FR_OUT_OF_MEMORY, "there is no room for an event");
  pthread_mutex_lock(&lock);
  (*event)->position = stream->added;
  pthread_mutex_unlock(&lock);
  return FR_OK;
}

static FrCode wait_event(FrDevice* device, FrStream* stream, FrEvent* event, FrError* error) {
  (void)device, (void)stream, (void)event, (void)error;
  note("FrStreams.wait_event");
  return FR_OK; /* Later work is behind the event already. */
}

static FrCode poll_event(FrDevice* device, FrEvent* event, int64_t timeout_ns, FrError* error) {
  (void)device, (void)error;
  note("FrStreams.poll_event");
  return advance(event->position, timeout_ns > 0 ? UINT64_MAX : 1) ? FR_OK : FR_PENDING;
}

static void release_event(FrDevice* device, FrEvent* event) {
  (void)device;
  note("FrStreams.release_event");
  free(event);
}

const FrStreams streams = {
    .struct_size = FR_STREAMS_SIZE,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .record_event = record_event,
    .wait_event = wait_event,
    .poll_event = poll_event,
    .release_event = release_event,
};

static void free_recording(FrRecording* recording) {
  for (Command *command = recording->stream.first, *next; command != NULL; command = next) {
    next = command->next;
    free(command);
  }
  free(recording);
}

static FrCode begin(FrDevice* device, FrStream** stream, FrError* error) {
  (void)device;
  note("FrCapture.begin");
  FrRecording* recording = calloc(1, sizeof *recording);
  if (recording == NULL) return fr_fail(error, FR_OUT_OF_MEMORY, "there is no room to record");
  *stream = &recording->stream;
  return FR_OK;
}

static FrCode end(FrDevice* device, FrStream* stream, FrRecording** recording, FrError* error) {
  (void)device, (void)error;
  note("FrCapture.end");
  if (recording != NULL) {
    *recording = (FrRecording*)stream;
  } else {
    free_recording((FrRecording*)stream);
  }
  return FR_OK;
}

static FrCode replay(FrDevice* device, FrStream* stream, FrRecording* recording, uint64_t first_id,
                     FrError* error) {
  (void)device;
  note("FrCapture.replay");
  FrCode code = FR_OK;
  for (const Command* each = recording->stream.first; each && code == FR_OK; each = each->next) {
    Command command = *each;
    command.id += first_id;
    code = enqueue(stream, &command, error);
  }
  return code;
}

static void destroy(FrDevice* device, FrRecording* recording) {
  (void)device;
  note("FrCapture.destroy");
  free_recording(recording);
}

const FrCapture capture = {
    .struct_size = FR_CAPTURE_SIZE,
    .begin = begin,
    .end = end,
    .replay = replay,
    .destroy = destroy,
};
