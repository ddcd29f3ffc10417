#include <ferrule/kernels/rope_kernel.h>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

using namespace ferrule::cuda;

CUDA_KERNEL(rope) {
  const FrTensor* out = call.outputs[0];
  const FrTensor* const tensors[] = {out, call.inputs[0], call.inputs[1], call.inputs[2]};
  const int last = out->rank - 1;
  gpu::RopeShape shape{fr_tensor_count(out),
                       out->shape[last],
                       call.inputs[1]->shape[last],
                       attrs_of<FrRopeAttrs>(call).interleaved,
                       {}};
  for (size_t t = 0; t < std::size(tensors); ++t) shape.strides[t] = tensors[t]->strides[last];

  const LoopNest rows(tensors, ~(uint64_t{1} << last)), whole({out});
  const IndexSpace space{&rows, &whole};
  const Kernel kernel{"rope.h", str_cat("Rope<", space.name(), ", ", type_name(out->dtype), ">")};
  launch(call, kernel, Arguments().add(space, rows).add(shape),
         ceil_div(shape.count, gpu::kBlockSize));
}

FR_REGISTER_KERNELS(rope, registry) {
  FR_ADD_KERNEL_IF(registry, rope, kReals, FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS, needs<Nvrtc>);
}
