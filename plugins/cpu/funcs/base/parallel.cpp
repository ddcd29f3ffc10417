#include "funcs/base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>

#include "funcs/base/thread_pool.h"

namespace ferrule::cpu {
namespace {

std::atomic<int> thread_count = 1;

}  // namespace

void set_thread_count(int count) { thread_count = count; }

int default_thread_count() { return std::clamp(thread_pool::default_size(), 1, kMaxThreads); }

int available_threads() { return thread_pool::in_parallel_region() ? 1 : thread_count.load(); }

void invoke_parallel(int64_t count, int64_t max_parts,
                     const std::function<void(int64_t, int64_t)>& body) {
  const int threads = available_threads();
  if (threads == 1) {
    body(0, count);
    return;
  }

  std::mutex failure_mutex;
  std::exception_ptr failure;
  int failed_part = threads;
  const auto work = [&](int part, int parts) {
    const auto start = [&](int64_t i) {
      return (i * (count / parts)) + std::min(i, count % parts);
    };
    try {
      body(start(part), start(part + 1));
    } catch (...) {
      const std::scoped_lock lock(failure_mutex);
      if (part < failed_part) {
        failed_part = part;
        failure = std::current_exception();
      }
    }
  };
  thread_pool::run(threads, static_cast<int>(std::min<int64_t>(max_parts, threads)),
                   std::cref(work));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ferrule::cpu
