#include "funcs/indexing.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct Follower {
  Move move;
  size_t size;
  int64_t axis_length;
  int64_t axis_step;
  int failed;
  int64_t bad_index;
} Follower;

static void follow_row(const Row* row, void* state) {
  Follower* follower = state;
  for (int64_t i = 0; i < row->length && !follower->failed; ++i) {
    const int64_t index = AT(int64_t, row, 0, i);
    const int64_t position = index < 0 ? index + follower->axis_length : index;
    if (position < 0 || position >= follower->axis_length) {
      follower->failed = 1;
      follower->bad_index = index;
    } else {
      char* indexed = ADDRESS(row, 1, i) + position * follower->axis_step;
      follower->move(indexed, ADDRESS(row, 2, i), follower->size);
    }
  }
}

void follow_indices(const Job* job, int64_t axis, const View* indexed, const View* index,
                    const View* positional, Move move) {
  Follower follower = {.move = move,
                       .size = (size_t)fr_dtype_size(indexed->dtype),
                       .axis_length = indexed->shape[axis],
                       .axis_step = indexed->steps[axis]};
  View views[] = {*index, *indexed, *positional};
  views[1].steps[axis] = 0; /* The index takes the place of this step. */
  for_each_row(views, 3, follow_row, &follower);
  if (!follower.failed) return;

  char message[128];
  snprintf(message, sizeof message,
           "index %" PRId64 " is out of range for an axis of length %" PRId64, follower.bad_index,
           follower.axis_length);
  npu_runtime->report_failure(job->call_id, FR_INDEX_OUT_OF_RANGE, message);
}
