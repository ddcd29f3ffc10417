// A pool of plain threads, for builds without OpenMP.
#include <algorithm>
#include <atomic>
#include <charconv>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <system_error>
#include <thread>

#include "funcs/base/platform.h"
#include "funcs/base/thread_pool.h"

namespace ferrule::cpu::thread_pool {
namespace {

using Work = std::function<void(int, int)>;

thread_local bool working = false;

void do_part(const Work& work, int part, int parts) {
  working = true;
  work(part, parts);
  working = false;
}

// It serves one caller at a time. Its threads start when they are first needed, sleep between
// runs and never end, so a pool is never destroyed.
class ThreadPool {
 public:
  // Does nothing, and returns false, if another caller has the pool.
  bool try_run(int parts, const Work& work) {
    std::unique_lock lock(mutex_);
    if (work_ != nullptr) return false;
    grow_to(parts - 1);
    work_ = &work;
    parts_ = unfinished_ = parts;
    next_part_ = 0;
    for (int part = 1; part < parts; ++part) offered_.notify_one();
    take_parts(lock);
    finished_.wait(lock, [&] { return unfinished_ == 0; });
    work_ = nullptr;
    return true;
  }

 private:
  void grow_to(int workers) {
    try {
      for (; workers_ < workers; ++workers_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      return;  // The threads that there are take the other parts too.
    }
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      offered_.wait(lock, [&] { return next_part_ < parts_; });
      take_parts(lock);
    }
  }

  void take_parts(std::unique_lock<std::mutex>& lock) {
    while (next_part_ < parts_) {
      const int part = next_part_++;
      lock.unlock();
      do_part(*work_, part, parts_);  // Neither changes while a part is unfinished.
      lock.lock();
      if (--unfinished_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable offered_;
  std::condition_variable finished_;
  const Work* work_ = nullptr;
  int parts_ = 0;
  int next_part_ = 0;
  int unfinished_ = 0;
  int workers_ = 0;
};

// No lock guards this, since a fork could strand it.
std::atomic<ThreadPool*> current_pool = nullptr;

ThreadPool& pool() {
  ThreadPool* existing = current_pool;
  if (existing != nullptr) return *existing;
  auto* fresh = new ThreadPool;
  if (current_pool.compare_exchange_strong(existing, fresh)) return *fresh;
  delete fresh;
  return *existing;
}

}  // namespace

int default_size() {
  int size = 0;
  if (const char* text = std::getenv("OMP_NUM_THREADS")) {
    std::from_chars(text, text + std::strlen(text), size);
  }
  return size > 0 ? size : usable_cores();
}

bool in_parallel_region() { return working; }

void run(int size, int max_parts, const Work& work) {
  // While another caller has the cores, more threads would gain nothing.
  if (!pool().try_run(std::min(size, max_parts), work)) do_part(work, 0, 1);
}

void release_threads() {}

void reset_after_fork() { current_pool = nullptr; }

}  // namespace ferrule::cpu::thread_pool
