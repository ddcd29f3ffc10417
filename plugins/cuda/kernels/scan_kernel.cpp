#include <ferrule/kernels/scan_kernel.h>

#include "funcs/dtypes.h"
#include "funcs/launch.h"
#include "funcs/scan.h"

using namespace ferrule::cuda;

CUDA_KERNEL(cumulative_sum) {
  scan(call, "running_sum", *call.inputs[0], *call.outputs[0], attrs_of<FrScanAttrs>(call).axis);
}

CUDA_KERNEL(cumulative_prod) {
  scan(call, product_reducer(call.inputs[0]->dtype), *call.inputs[0], *call.outputs[0],
       attrs_of<FrScanAttrs>(call).axis);
}

FR_REGISTER_KERNELS(scan, registry) {
  FR_ADD_KERNEL_IF(registry, cumulative_sum, kNumbers, FR_ANY_LAYOUT, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, cumulative_prod, kRealNumbers, FR_ANY_LAYOUT, needs<Nvrtc>);
}
