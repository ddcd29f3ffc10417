#include "funcs/blas/onednn.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <atomic>

#include "funcs/base/error.h"
#include "funcs/base/headroom.h"
#include "funcs/base/library_call.h"
#include "funcs/base/platform.h"

namespace ferrule::cpu::onednn {
namespace {

// oneDNN takes its thread count from the calling thread's OpenMP setting. That is restored
// afterwards, since other libraries in the process read it too.
class SingleThreadScope {
 public:
  SingleThreadScope() { omp_set_num_threads(1); }
  ~SingleThreadScope() { omp_set_num_threads(previous_); }
  SingleThreadScope(const SingleThreadScope&) = delete;
  SingleThreadScope& operator=(const SingleThreadScope&) = delete;

 private:
  int previous_ = omp_get_max_threads();
};

using Sgemm = decltype(&dnnl_sgemm);

// The library is opened on first use, since that alone makes 11 MB resident, and many models never
// call it. No mutex guards this, since a fork could leave it locked, and opening twice is harmless.
Sgemm sgemm() {
  static constinit std::atomic<Sgemm> found = nullptr;
  if (found == nullptr) {
    constexpr int64_t kCodeSize = 64 * kMiB;
    require_headroom(kCodeSize + kLibraryBufferSize, "loading oneDNN");
    void* library = open_library(plugin_folder() / "libdnnl.so.3", "oneDNN");
    found = reinterpret_cast<Sgemm>(find_symbol(library, "dnnl_sgemm"));
    if (found == nullptr) throw Error(FR_FAILED, "libdnnl.so.3 has no dnnl_sgemm");
  }
  return found;
}

}  // namespace

void gemm(const GemmArgs<float>& args) {
  const BlasOperand<float> a(args.a);
  const BlasOperand<float> b(args.b);
  const Matrix<float>& c = args.c;
  const LibraryCall call;
  const SingleThreadScope scope;
  const dnnl_status_t status =
      sgemm()(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', c.rows, c.columns, args.a.columns,
              1.0F, a.start, a.leading_dimension, b.start, b.leading_dimension,
              args.accumulate ? 1.0F : 0.0F, c.start, c.leading_dimension());
  if (status == dnnl_out_of_memory) {
    throw Error(FR_OUT_OF_MEMORY, "oneDNN could not allocate its workspace");
  }
  if (status != dnnl_success) throw Error(FR_FAILED, "oneDNN: the matrix product failed");
}

}  // namespace ferrule::cpu::onednn
