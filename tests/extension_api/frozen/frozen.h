/* A plugin for ABI 1.0 that uses every function of every table. It stands for the wheels that
 * vendors have shipped: if a later runtime fails with it, change the runtime, and not this folder.
 *
 * Its memory is the C heap behind opaque handles. Queued work runs only when an event is polled,
 * so it fails if the runtime lets go of anything early. */
#ifndef FROZEN_H
#define FROZEN_H

#include <ferrule/capture.h>
#include <ferrule/custom_ops.h>
#include <ferrule/engine.h>
#include <ferrule/interop.h>
#include <ferrule/streams.h>

extern const FrRuntime* ferrule;
extern const FrStreams streams;
extern const FrCapture capture;
extern const FrEngine engine;
extern const FrCustomOps custom_ops;

/* Notes that a function of a table has been used. The option `report` prints them all. */
void note(const char* function);

char* address_of(FrBuffer buffer);

typedef struct View {
  char* data;
  FrDType dtype;
  int32_t rank;
  int64_t count;
  int64_t shape[FR_MAX_RANK], strides[FR_MAX_RANK];
} View;

/* The first leaves `data` null, for a tensor of a graph. */
View layout_of(const FrTensor* tensor);
View view_of(const FrTensor* tensor);

/* The element at a row-major position. */
void* element(const View* view, int64_t position);

typedef struct Command {
  FrCode (*run)(const struct Command* self);
  View out, in[2];
  double numbers[2];
  uint64_t id;
  struct Command* next;
} Command;

/* Queues or records a copy of the command. */
FrCode enqueue(FrStream* stream, const Command* command, FrError* error);

/* Runs all that is queued. */
void finish(void);

int is_recording(const FrStream* stream);

FrCode run_add(const Command* self);

void register_kernels(FrRegistry* registry);

#endif
