/* Launching a kernel has two halves. The host half copies what it needs from the FrCall, which dies
 * when it returns, into a Job. The device half, the Program, runs later on the stream's thread. */
#ifndef NPU_LAUNCH_H
#define NPU_LAUNCH_H

#include <ferrule/extension.h>

#include "funcs/stream.h"
#include "funcs/view.h"

typedef struct Job Job;
typedef void (*Program)(Job* job);

struct Job {
  Command command;
  Program program;
  RowFunction row; /* The part of the program that depends on the op and the dtype, if any. */
  uint64_t call_id;
  int64_t attrs[FR_MAX_ATTRS_SIZE / 8];
  int view_count;
  View views[]; /* The output, then the inputs. */
};

/* Set at start, and constant from then on. */
extern const FrRuntime* npu_runtime;

FrCode npu_launch(const FrCall* call, Program program, RowFunction row, FrError* error);

/* Launches the program that hands `row` each row of all the views, with the job as its state. */
FrCode npu_launch_rows(const FrCall* call, RowFunction row, FrError* error);

#endif
