/* A kernel launch has two halves. The host half copies what it needs from the FrCall, which is
 * valid only until it returns, into a Job. The device half, the DeviceFunction, runs later on the
 * stream's thread. */
#ifndef NPU_LAUNCH_H
#define NPU_LAUNCH_H

#include <ferrule/extension.h>

#include "funcs/stream.h"
#include "funcs/view.h"

typedef struct Job Job;
typedef void (*DeviceFunction)(Job* job);

struct Job {
  Command command;
  DeviceFunction function;
  RowFunction row; /* The inner loop for the op and the dtype, or NULL. */
  uint64_t call_id;
  int64_t attrs[FR_MAX_ATTRS_SIZE / 8];
  int view_count;
  View views[]; /* The output, then the inputs. An absent input has null data. */
};

/* Set by ferrule_plugin_init, and constant from then on. */
extern const FrRuntime* npu_runtime;

FrCode npu_launch(const FrCall* call, DeviceFunction function, RowFunction row, FrError* error);

/* Launches a job that calls `row` on each row of all the views, with the job as its state. */
FrCode npu_launch_rows(const FrCall* call, RowFunction row, FrError* error);

#endif
