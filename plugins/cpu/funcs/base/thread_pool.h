// The threads behind parallel_for: OpenMP's (thread_pool_openmp.cpp) or our own
// (thread_pool_native.cpp).
#pragma once

#include <functional>

namespace ferrule::cpu::thread_pool {

// OMP_NUM_THREADS, or else the cores that this process may use.
int default_size();

// Whether this thread is doing a part of some run().
bool in_parallel_region();

// Calls `work(part, parts)` for each part in [0, parts), and returns when all are done. It chooses
// `parts`, from 1 to the lesser of `size` and `max_parts`. `work` must not throw or call run().
void run(int size, int max_parts, const std::function<void(int, int)>& work);

// Ends any threads that spin while they wait for this thread's next run(), or that a forked child
// would wait for.
void release_threads();

// Call it in a forked child, which has none of the parent's threads.
void reset_after_fork();

}  // namespace ferrule::cpu::thread_pool
