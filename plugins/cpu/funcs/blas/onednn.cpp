#include "funcs/blas/onednn.h"

#include "funcs/base/parallel.h"
#include "funcs/blas/gemm.h"
#include "funcs/blas/onednn_library.h"

namespace ferrule::cpu::onednn {

void gemm(const GemmArgs<float>& product) {
  const BlasOperand<float> a(product.a);
  const BlasOperand<float> b(product.b);
  const Matrix<float>& c = product.c;
  const int64_t depth = product.a.columns;
  const bool small = gemm_cost(c.rows, c.columns, depth) < 2 * kGrainSize;
  in_library(small ? 1 : available_threads(), [&] {
    check(dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', c.rows, c.columns, depth,
                     1.0F, a.start, a.leading_dimension, b.start, b.leading_dimension,
                     product.accumulate ? 1.0F : 0.0F, c.start, c.leading_dimension()),
          "the matrix product failed");
  });
}

}  // namespace ferrule::cpu::onednn
