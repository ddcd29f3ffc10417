/* What gather and scatter share: following an index along one axis, with its bounds checked. */
#ifndef NPU_INDEXING_H
#define NPU_INDEXING_H

#include "funcs/launch.h"

/* Moves one element of `size` bytes between the place that an index names and its own position. */
typedef void (*Move)(char* indexed, char* positional, size_t size);

/* `index` and `positional` have one shape. An index outside the axis fails the job: the runtime is
 * told, and nothing more is moved. */
void follow_indices(const Job* job, int64_t axis, const View* indexed, const View* index,
                    const View* positional, Move move);

#endif
