#include "funcs/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace ferrule::cpu {
namespace {

std::atomic<int> thread_count = 1;

}  // namespace

void set_thread_count(int count) { thread_count = count; }

#ifdef _OPENMP

int default_thread_count() { return std::min(omp_get_max_threads(), kMaxThreads); }

int available_threads() { return omp_in_parallel() != 0 ? 1 : thread_count.load(); }

void split_among_threads(int64_t count, int64_t max_parts,
                         const std::function<void(int64_t, int64_t)>& body) {
  const int threads = available_threads();
  if (threads == 1) {
    body(0, count);
    return;
  }

  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failed_part = max_parts;
  // Ask for the whole team even if some of it will idle: libgomp ends the threads left out.
#pragma omp parallel num_threads(threads)
  {
    const int64_t parts = std::min<int64_t>(max_parts, omp_get_num_threads());
    const int64_t part = omp_get_thread_num();
    const auto start = [&](int64_t i) {
      return (i * (count / parts)) + std::min(i, count % parts);
    };
    try {
      if (part < parts) body(start(part), start(part + 1));
    } catch (...) {
      const std::scoped_lock lock(failure_mutex);
      if (part < failed_part) {
        failed_part = part;
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

#else

int default_thread_count() {
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, kMaxThreads);
}

int available_threads() { return thread_count; }

void split_among_threads(int64_t count, int64_t /*max_parts*/,
                         const std::function<void(int64_t, int64_t)>& body) {
  body(0, count);
}

#endif

}  // namespace ferrule::cpu
