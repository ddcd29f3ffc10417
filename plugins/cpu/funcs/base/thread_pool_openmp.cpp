// OpenMP's threads, which oneDNN and PyTorch use too.
#include <omp.h>

#include <algorithm>

#include "funcs/base/thread_pool.h"

namespace ferrule::cpu::thread_pool {

int default_size() { return omp_get_max_threads(); }

bool in_parallel_region() { return omp_in_parallel() != 0; }

void run(int size, int max_parts, const std::function<void(int, int)>& work) {
  // Ask for the whole team even if some of it will idle: libgomp ends the threads left out.
#pragma omp parallel num_threads(size)
  {
    const int parts = std::min(max_parts, omp_get_num_threads());
    if (const int part = omp_get_thread_num(); part < parts) work(part, parts);
  }
}

void release_threads() { omp_pause_resource_all(omp_pause_soft); }

void reset_after_fork() {}

}  // namespace ferrule::cpu::thread_pool
