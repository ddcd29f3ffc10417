#include "funcs/indexing.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct IndexLoop {
  MoveFunction move;
  size_t size;
  int64_t axis_length;
  int64_t axis_stride;
  int failed;
  int64_t bad_index;
} IndexLoop;

static void index_row(const Row* row, void* state) {
  IndexLoop* loop = state;
  for (int64_t i = 0; i < row->length && !loop->failed; ++i) {
    const int64_t index = AT(int64_t, row, 0, i);
    const int64_t position = index < 0 ? index + loop->axis_length : index;
    if (position < 0 || position >= loop->axis_length) {
      loop->failed = 1;
      loop->bad_index = index;
    } else {
      char* indexed = ADDRESS(row, 1, i) + position * loop->axis_stride;
      loop->move(indexed, ADDRESS(row, 2, i), loop->size);
    }
  }
}

void for_each_index(const Job* job, int64_t axis, const View* indexed, const View* index,
                    const View* value, MoveFunction move) {
  IndexLoop loop = {.move = move,
                    .size = (size_t)fr_dtype_size(indexed->dtype),
                    .axis_length = indexed->shape[axis],
                    .axis_stride = indexed->strides[axis]};
  View views[] = {*index, *indexed, *value};
  views[1].strides[axis] = 0; /* The index gives the position along this axis. */
  for_each_row(views, 3, index_row, &loop);
  if (!loop.failed) return;

  char message[128];
  snprintf(message, sizeof message,
           "index %" PRId64 " is out of range for an axis of length %" PRId64, loop.bad_index,
           loop.axis_length);
  npu_runtime->report_failure(job->call_id, FR_INDEX_OUT_OF_RANGE, message);
}
