#include <ferrule/kernels/creation_kernel.h>

#include "funcs/elementwise.h"

using namespace ferrule::cuda;

namespace {

void create(const FrCall& call, const char* body, const gpu::Scalars& scalars) {
  const FrTensor* out = call.outputs[0];
  Elementwise(LoopNest({out}), scalars)
      .launch(call, str_cat(body, "<", type_name(out->dtype), ">"));
}

}  // namespace

CUDA_KERNEL(fill) {
  const auto& attrs = attrs_of<FrFillAttrs>(call);
  create(call, "Fill", {attrs.integer, 0, attrs.real, attrs.imag});
}

CUDA_KERNEL(arange) {
  const auto& attrs = attrs_of<FrArangeAttrs>(call);
  create(call, "Arange", {attrs.start, attrs.step, 0, 0});
}

FR_REGISTER_KERNELS(creation, registry) {
  FR_ADD_KERNEL_IF(registry, fill, kAny, FR_STRIDED_OUTPUTS, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, arange, kRealNumbers, FR_STRIDED_OUTPUTS, needs<Nvrtc>);
}
