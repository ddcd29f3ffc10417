#include <ferrule/kernels/gather_kernel.h>
#include <ferrule/kernels/scatter_kernel.h>

#include "funcs/elementwise.h"

using namespace ferrule::cuda;

namespace {

// `values` has the shape of the indices, which point into `indexed`.
void gather_scatter(const FrCall& call, const char* op, FrDType dtype, const FrTensor& values,
                    const FrTensor& indexed, int64_t axis) {
  View first_slice(indexed);
  first_slice.strides[axis] = 0;
  const FrTensor start = first_slice.tensor();
  const LoopNest nest({&values, call.inputs[1], &start});
  gpu::Indexing indexing{nest.count(), indexed.shape[axis], indexed.strides[axis], 0, 0, 0};
  assign_error_slot(call, indexing);

  const IndexSpace space{&nest};
  const Kernel kernel{"indexing.h", str_cat("GatherScatter<", space.name(), ", ", type_name(dtype),
                                            ", IndexOp::", op, ">")};
  launch(call, kernel, Arguments().add(space, nest).add(indexing),
         ceil_div(nest.count(), gpu::kBlockSize));
}

// An output that overlaps x is x itself.
void scatter(const FrCall& call, const char* op, FrDType dtype) {
  const FrTensor& x = *call.inputs[0];
  const FrTensor& out = *call.outputs[0];
  if (address_of(x) != address_of(out)) copy(call, x, out);
  gather_scatter(call, op, dtype, *call.inputs[2], out, attrs_of<FrScatterAttrs>(call).axis);
}

}  // namespace

CUDA_KERNEL(gather) {
  const FrTensor& out = *call.outputs[0];
  gather_scatter(call, "gather", as_bits(out.dtype), out, *call.inputs[0],
                 attrs_of<FrGatherAttrs>(call).axis);
}

CUDA_KERNEL(scatter) { scatter(call, "scatter", as_bits(call.outputs[0]->dtype)); }
CUDA_KERNEL(scatter_add) { scatter(call, "scatter_add", call.outputs[0]->dtype); }

FR_REGISTER_KERNELS(indexing, registry) {
  FR_ADD_KERNEL_IF(registry, gather, kAny, FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, scatter, kAny, FR_ANY_LAYOUT, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, scatter_add, kNumbers, FR_ANY_LAYOUT, needs<Nvrtc>);
}
