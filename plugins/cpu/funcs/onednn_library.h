// Calling oneDNN, and describing convolutions to it. Only for builds that have it.
#pragma once

#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>

#include "funcs/convolution.h"
#include "funcs/library_call.h"

namespace ferrule::cpu::onednn {

using Layout = dnnl::memory::desc;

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

// The float32 tensors of a convolution. `bias` is empty if there is none.
struct Layouts {
  Layout x;
  Layout w;
  Layout bias;
  Layout out;
};

Layouts row_major_layouts(const Convolution& conv, bool has_bias);

// The same shape, in whatever layout the primitive prefers.
Layout any(const Layout& layout);

// Whether a convolution is safe to give to oneDNN.
bool is_ordinary(const Convolution& conv);

// Call these two inside in_library().

// Empty if oneDNN has no fast primitive. The caller is to supply the scratchpad.
dnnl::primitive_desc choose(const Convolution& conv, const Layouts& layouts);

// Empty if the layouts are the same.
dnnl::reorder reorder_between(const Layout& from, const Layout& to);

}  // namespace ferrule::cpu::onednn
