// Calling oneDNN. Only for builds that have it.
#pragma once

#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>

#include "funcs/base/library_call.h"

namespace ferrule::cpu::onednn {

// oneDNN takes its thread count from the calling thread's OpenMP setting. That is put back
// afterwards, since other libraries in the process read it too.
class ThreadScope {
 public:
  explicit ThreadScope(int threads) { omp_set_num_threads(threads); }
  ~ThreadScope() { omp_set_num_threads(previous_); }
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

 private:
  int previous_ = omp_get_max_threads();
};

void check(dnnl_status_t status, const char* what);

// Runs `body` as a call into oneDNN on this many threads.
template <class Body>
auto in_library(int threads, const Body& body) {
  const LibraryCall call;
  const ThreadScope scope(threads);
  try {
    return body();
  } catch (const dnnl::error& failure) {
    check(failure.status, failure.what());
    throw;
  }
}

const dnnl::engine& engine();

}  // namespace ferrule::cpu::onednn
