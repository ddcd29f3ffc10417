// The threads behind parallel_for: OpenMP's (thread_pool_openmp.cpp) or our own
// (thread_pool_native.cpp).
#pragma once

#include <cstdint>
#include <functional>

namespace ferrule::cpu::thread_pool {

// OMP_NUM_THREADS, or else the cores that this process may use.
int default_size();

// The address space that each thread's stack takes.
int64_t stack_size();

// Calls `task(i)` once for each i in [0, tasks), and returns when all are done. It uses up to
// `threads` threads, but may get fewer. `task` must not throw or call run().
void run(int threads, int tasks, const std::function<void(int)>& task);

// Ends any threads that spin while they wait for this thread's next run(), or that a forked child
// would wait for.
void release_threads();

// Call it in a forked child, which has none of the parent's threads.
void reset_after_fork();

}  // namespace ferrule::cpu::thread_pool
