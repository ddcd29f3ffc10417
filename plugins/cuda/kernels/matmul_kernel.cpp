#include <ferrule/kernels/matmul_kernel.h>

#include "funcs/cublas.h"
#include "funcs/dtypes.h"
#include "funcs/launch.h"

using namespace ferrule::cuda;

namespace {

void tiled_matmul(const FrCall& call) {
  const FrTensor& a = *call.inputs[0];
  const FrTensor& b = *call.inputs[1];
  const int row = a.rank - 2, column = a.rank - 1;
  const LoopNest batch({call.outputs[0], &a, &b}, (uint64_t{1} << row) - 1);
  const int64_t tiles = ceil_div(a.shape[row], gpu::kTile) * ceil_div(b.shape[column], gpu::kTile);
  const gpu::MatmulShape product{tiles,           a.shape[row],     a.shape[column],
                                 b.shape[column], a.strides[row],   a.strides[column],
                                 b.strides[row],  b.strides[column]};
  const IndexSpace space{&batch};
  const Kernel kernel{"matmul.h", str_cat("Matmul<", space.name(), ", ", type_name(a.dtype), ">")};
  launch(call, kernel, Arguments().add(space, batch).add(product), batch.count() * tiles);
}

}  // namespace

CUDA_KERNEL(matmul) { cublas_supports(call) ? cublas_matmul(call) : tiled_matmul(call); }

FR_REGISTER_KERNELS(matmul, registry) {
  FR_ADD_KERNEL_IF(registry, matmul, kNumbers, FR_STRIDED_INPUTS, needs<Nvrtc>);
}
