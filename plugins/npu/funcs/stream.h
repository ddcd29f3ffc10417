/* Streams: each is a queue of commands and a thread that runs them in order. */
#ifndef NPU_STREAM_H
#define NPU_STREAM_H

#include <ferrule/streams.h>

/* A command is the first member of a malloc'd struct, whose other members are its arguments. */
typedef struct Command {
  void (*run)(struct Command* self);
  struct Command* next;
} Command;

/* The stream takes ownership of the command, and frees it after it has run. */
void npu_enqueue(FrStream* stream, Command* command);

FrCode npu_no_host_memory(FrError* error);

extern const FrStreams npu_streams;

#endif
