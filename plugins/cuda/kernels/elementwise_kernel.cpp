#include "funcs/elementwise.h"
#include "funcs/elementwise_ops.h"

using namespace ferrule::cuda;

#define DEFINE(op, dtypes) \
  CUDA_KERNEL(op) { apply(call, #op, *call.outputs[0], std::span(call.inputs, call.input_count)); }
CUDA_ELEMENTWISE_OPS(DEFINE)

FR_REGISTER_KERNELS(elementwise, registry) {
#define REGISTER(op, dtypes) FR_ADD_KERNEL_IF(registry, op, dtypes, FR_ANY_LAYOUT, needs<Nvrtc>);
  CUDA_ELEMENTWISE_OPS(REGISTER)
}
