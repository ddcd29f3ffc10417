#include "funcs/base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>

#include "funcs/base/headroom.h"
#include "funcs/base/memory.h"
#include "funcs/base/platform.h"
#include "funcs/base/thread_pool.h"

namespace ferrule::cpu {
namespace {

std::atomic<int> thread_count = 1;
thread_local bool in_parallel_for = false;

// How many of `wanted` threads can be used safely. Near the process's memory limit that is one.
int affordable_threads(int wanted) {
  // The most that glibc maps at a thread's first malloc, and room for the work itself.
  constexpr int64_t kArena = 128 * kMiB;
  constexpr int64_t kSpare = 512 * kMiB;
  const int64_t stack = thread_pool::stack_size();
  if (has_headroom(kSpare + (wanted * (stack + kArena)))) return wanted;
  int threads = wanted;
  while (threads > 1 && !has_headroom(kSpare + (threads * stack))) threads /= 2;
  // An arena mapped during the work could take headroom that another thread had just checked.
  thread_pool::run(threads, threads, [](int /*task*/) {
    void* volatile block = allocate_aligned(1, kCacheLine);
    free_aligned(block);
  });
  return threads;
}

}  // namespace

void set_thread_count(int count) { thread_count = count; }

int default_thread_count() { return std::clamp(thread_pool::default_size(), 1, kMaxThreads); }

int available_threads() { return in_parallel_for ? 1 : thread_count.load(); }

void invoke_parallel(int64_t count, int64_t max_parts,
                     const std::function<void(int64_t, int64_t)>& body) {
  const int threads = available_threads();
  if (threads == 1) {
    body(0, count);
    return;
  }

  std::mutex failure_mutex;
  std::exception_ptr failure;
  const int parts = static_cast<int>(std::min<int64_t>(max_parts, threads));
  int failed_part = parts;
  const auto run_part = [&](int part) {
    const auto start = [&](int64_t i) {
      return (i * (count / parts)) + std::min(i, count % parts);
    };
    in_parallel_for = true;
    try {
      body(start(part), start(part + 1));
    } catch (...) {
      const std::scoped_lock lock(failure_mutex);
      if (part < failed_part) {
        failed_part = part;
        failure = std::current_exception();
      }
    }
    in_parallel_for = false;
  };
  thread_pool::run(affordable_threads(threads), parts, std::cref(run_part));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ferrule::cpu
