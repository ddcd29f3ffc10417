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
  const Nest batch({call.outputs[0], &a, &b}, (uint64_t{1} << row) - 1);
  const int64_t tiles =
      divide_up(a.shape[row], gpu::kTile) * divide_up(b.shape[column], gpu::kTile);
  const gpu::Product product{tiles,          a.shape[row],      a.shape[column], b.shape[column],
                             a.strides[row], a.strides[column], b.strides[row],  b.strides[column]};
  const Space space{&batch};
  const Kernel kernel{"matmul.h", text("Matmul<", space.name(), ", ", type_name(a.dtype), ">")};
  launch(call, kernel, Arguments().add(space, batch).add(product), batch.count() * tiles);
}

}  // namespace

CUDA_KERNEL(matmul) { cublas_takes(call) ? cublas_matmul(call) : tiled_matmul(call); }

FR_REGISTER_KERNELS(matmul, registry) {
  FR_ADD_KERNEL_IF(registry, matmul, kNumbers, FR_STRIDED_INPUTS, needs<Nvrtc>);
}
