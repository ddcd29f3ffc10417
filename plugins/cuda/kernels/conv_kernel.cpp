#include <ferrule/kernels/conv_kernel.h>
#include <ferrule/kernels/conv_transpose_kernel.h>

#ifdef FERRULE_WITH_CUDNN

#include "funcs/cudnn.h"
#include "funcs/launch.h"

using namespace ferrule::cuda;

namespace {

Convolution direct(const FrCall& call) { return {call, attrs_of<FrConvAttrs>(call), false}; }

Convolution transposed(const FrCall& call) {
  return {call, attrs_of<FrConvTransposeAttrs>(call), true};
}

template <Convolution (*describe)(const FrCall&)>
int32_t supports(const FrCall* call) {
  return describe(*call).is_supported(*call) ? 1 : 0;
}

}  // namespace

CUDA_KERNEL(conv) { direct(call).run(call); }
CUDA_KERNEL(conv_transpose) { transposed(call).run(call); }

FR_REGISTER_KERNELS(conv, registry) {
  static constexpr FrDType kTypes[] = {FR_FLOAT16, FR_FLOAT32, FR_FLOAT64, 0};
  FR_ADD_KERNEL_IF(registry, conv, kTypes, 0, supports<direct>);
  FR_ADD_KERNEL_IF(registry, conv_transpose, kTypes, 0, supports<transposed>);
}

#else

FR_REGISTER_KERNELS(conv, registry) { static_cast<void>(registry); }

#endif
