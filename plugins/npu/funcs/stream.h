/* Streams: each is a queue of commands and a thread that runs them in order. */
#ifndef NPU_STREAM_H
#define NPU_STREAM_H

#include <ferrule/streams.h>

/* The first member of a struct from malloc, which holds whatever `run` needs. */
typedef struct Command {
  void (*run)(struct Command* self);
  struct Command* next;
} Command;

/* The stream takes the command, and frees it once it has run. */
void npu_enqueue(FrStream* stream, Command* command);

FrCode npu_no_host_memory(FrError* error);

extern const FrStreams npu_streams;

#endif
