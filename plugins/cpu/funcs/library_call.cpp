#include "funcs/library_call.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "funcs/error.h"

#ifndef _WIN32
#include <pthread.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#endif

namespace ferrule::cpu {
namespace {

// Counters, not a shared mutex, because a child can simply reset them.
std::atomic<int> callers = 0;
std::atomic<int> forks = 0;

void wait_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

}  // namespace

void prepare_for_forks() {
#ifndef _WIN32
  const auto before = [] {
    ++forks;
    while (callers > 0) wait_briefly();
#ifdef _OPENMP
    omp_pause_resource_all(omp_pause_soft);
#endif
  };
  const auto in_parent = [] { --forks; };
  const auto in_child = [] {
    forks = 0;
    callers = 0;
  };
  if (pthread_atfork(before, in_parent, in_child) != 0) {
    throw Error(FR_FAILED, "could not register the fork handlers");
  }
#endif
}

LibraryCall::LibraryCall(int max_callers) {
  while (++callers > max_callers || forks > 0) {
    --callers;
    wait_briefly();
  }
}

LibraryCall::~LibraryCall() { --callers; }

}  // namespace ferrule::cpu
