#include "funcs/copies.h"

#include <stdlib.h>
#include <string.h>

#include "funcs/memory.h"
#include "funcs/stream.h"

typedef struct Copy {
  Command command;
  void* target;
  const void* source;
  size_t size;
} Copy;

static void run_copy(Command* self) {
  const Copy* copy = (const Copy*)self;
  memcpy(copy->target, copy->source, copy->size);
}

/* A plugin that offers streams always gets one, and the runtime keeps the host memory alive. */
static FrCode enqueue_copy(FrStream* stream, void* target, const void* source, int64_t size,
                           FrError* error) {
  Copy* copy = malloc(sizeof *copy);
  if (copy == NULL) return npu_no_host_memory(error);
  *copy = (Copy){{run_copy, NULL}, target, source, (size_t)size};
  npu_enqueue(stream, &copy->command);
  return FR_OK;
}

FrCode npu_copy_to_device(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                          const void* source, int64_t size, FrError* error) {
  char* memory = npu_resolve(device, buffer, offset, offset + size);
  if (memory == NULL) return fr_fail(error, FR_INVALID_ARGUMENT, "the copy leaves its buffer");
  return enqueue_copy(stream, memory + offset, source, size, error);
}

FrCode npu_copy_to_host(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                        void* target, int64_t size, FrError* error) {
  const char* memory = npu_resolve(device, buffer, offset, offset + size);
  if (memory == NULL) return fr_fail(error, FR_INVALID_ARGUMENT, "the copy leaves its buffer");
  return enqueue_copy(stream, target, memory + offset, size, error);
}
