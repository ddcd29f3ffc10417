/* Starting work on the device. An FrCall dies when its kernel returns, and hardware runs later than
 * that, so a launch copies what it needs into a Job. */
#ifndef FUNCS_LAUNCH_H
#define FUNCS_LAUNCH_H

#include <ferrule/extension.h>

#define MAX_INPUTS 5

/* A tensor as the device sees it. */
typedef struct Operand {
  void* data; /* Null for an optional input that is absent. */
  FrDType dtype;
  int32_t rank;
  int64_t count;
  int64_t shape[FR_MAX_RANK];
  int64_t strides[FR_MAX_RANK]; /* In elements. */
} Operand;

typedef struct Job {
  Operand out;
  Operand in[MAX_INPUTS];
  int64_t attrs[FR_MAX_ATTRS_SIZE / 8]; /* To read it, memcpy it into the op's struct. */
} Job;

/* The half of a kernel that runs on the device. */
typedef FrCode (*DeviceFunction)(const Job* job);

/* Runs `function` on the tensors of a call that has one output, of a known shape. */
FrCode launch(const FrCall* call, DeviceFunction function, FrError* error);

/* Here a buffer is an address. It may be any 64 bits: Ferrule does no arithmetic on it. */
static inline void* address_of(FrBuffer buffer, int64_t offset) {
  return (char*)(uintptr_t)buffer + offset;
}

#endif
