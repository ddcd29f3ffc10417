#include "funcs/base/library_call.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "funcs/base/platform.h"
#include "funcs/base/thread_pool.h"

namespace ferrule::cpu {
namespace {

// Counters, not a shared mutex, because a child can simply reset them.
std::atomic<int> callers = 0;
std::atomic<int> forks = 0;
std::atomic<bool> reserved = false;
thread_local bool is_exclusive_caller = false;

void wait_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

bool has_headroom_for(int count) {
  // Other threads allocate too, between this check and the library's use of it.
  constexpr int64_t kSpare = 256 * kMiB;
  return count == 1 || has_headroom(kSpare + (count * kLibraryBufferSize));
}

}  // namespace

void prepare_for_forks() {
  const auto before = [] {
    ++forks;
    while (callers > 0) wait_briefly();
    thread_pool::release_threads();
  };
  const auto in_parent = [] { --forks; };
  const auto in_child = [] {
    forks = 0;
    callers = 0;
    reserved = false;
    thread_pool::reset_after_fork();
  };
  on_fork(before, in_parent, in_child);
}

LibraryCall::LibraryCall(int max_callers) {
  if (is_exclusive_caller) return;
  for (int count = ++callers;
       count > max_callers || forks > 0 || reserved || !has_headroom_for(count);
       count = ++callers) {
    --callers;
    wait_briefly();
  }
  try {
    require_headroom(kLibraryBufferSize, "the BLAS library");
  } catch (...) {
    --callers;
    throw;
  }
}

LibraryCall::~LibraryCall() {
  if (!is_exclusive_caller) --callers;
}

ExclusiveLibraryCall::ExclusiveLibraryCall() {
  while (reserved.exchange(true)) wait_briefly();
  while (++callers > 1 || forks > 0) {
    --callers;
    wait_briefly();
  }
  is_exclusive_caller = true;
  thread_pool::release_threads();
}

ExclusiveLibraryCall::~ExclusiveLibraryCall() {
  is_exclusive_caller = false;
  --callers;
  reserved = false;
}

}  // namespace ferrule::cpu
