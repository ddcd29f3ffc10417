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

using Task = std::function<void(int)>;

// It serves one caller at a time. Its threads start when they are first needed, sleep between
// runs and never end, so a pool is never destroyed.
class ThreadPool {
 public:
  // Does nothing, and returns false, if another caller has the pool.
  bool try_run(int threads, int tasks, const Task& task) {
    std::unique_lock lock(mutex_);
    if (task_ != nullptr) return false;
    grow_to(threads - 1);
    task_ = &task;
    tasks_ = unfinished_ = tasks;
    next_task_ = 0;
    for (int i = 1; i < threads; ++i) offered_.notify_one();
    take_tasks(lock);
    finished_.wait(lock, [&] { return unfinished_ == 0; });
    task_ = nullptr;
    return true;
  }

 private:
  void grow_to(int workers) {
    try {
      for (; workers_ < workers; ++workers_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      return;  // The existing threads take the other tasks too.
    }
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      offered_.wait(lock, [&] { return next_task_ < tasks_; });
      take_tasks(lock);
    }
  }

  void take_tasks(std::unique_lock<std::mutex>& lock) {
    while (next_task_ < tasks_) {
      const int index = next_task_++;
      lock.unlock();
      (*task_)(index);  // task_ does not change while a task is unfinished.
      lock.lock();
      if (--unfinished_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable offered_;
  std::condition_variable finished_;
  const Task* task_ = nullptr;
  int tasks_ = 0;
  int next_task_ = 0;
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

int64_t stack_size() { return default_stack_size(); }

void run(int threads, int tasks, const Task& task) {
  // While another caller has the cores, more threads would gain nothing.
  if (threads > 1 && pool().try_run(std::min(threads, tasks), tasks, task)) return;
  for (int i = 0; i < tasks; ++i) task(i);
}

void release_threads() {}

void reset_after_fork() { current_pool = nullptr; }

}  // namespace ferrule::cpu::thread_pool
