#include "funcs/blas/onednn_library.h"

#include <string>

#include "funcs/base/error.h"

namespace ferrule::cpu::onednn {

void check(dnnl_status_t status, const char* what) {
  if (status == dnnl_success) return;
  throw Error(status == dnnl_out_of_memory ? FR_OUT_OF_MEMORY : FR_FAILED,
              std::string("oneDNN: ") + what);
}

// Never destroyed, because other threads may still be computing at exit.
const dnnl::engine& engine() {
  static const auto* const kEngine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *kEngine;
}

}  // namespace ferrule::cpu::onednn
