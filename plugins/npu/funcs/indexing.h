/* The loop that gather and scatter share: indexing along one axis, with bounds checks. */
#ifndef NPU_INDEXING_H
#define NPU_INDEXING_H

#include "funcs/launch.h"

/* Moves one element of `size` bytes between `indexed`, which an index selected, and `value`, which
 * has the same position as that index. */
typedef void (*MoveFunction)(char* indexed, char* value, size_t size);

/* `index` and `value` have the same shape. An out-of-range index fails the job: the error is
 * reported to the runtime, and nothing more is moved. */
void for_each_index(const Job* job, int64_t axis, const View* indexed, const View* index,
                    const View* value, MoveFunction move);

#endif
