#include <ferrule/kernels/norm_kernel.h>
#include <ferrule/kernels/softmax_kernel.h>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

using namespace ferrule::cuda;

namespace {

// Every tensor is contiguous, and aligned to 16 bytes.
void launch_rowwise(const FrCall& call, const char* op, int64_t axis, gpu::Rows rows = {}) {
  const FrTensor& x = *call.inputs[0];
  const LoopNest starts({call.outputs[0], &x}, ~(uint64_t{1} << axis));
  const LoopNest along({&x}, uint64_t{1} << axis);
  const int64_t width = width_of(x.dtype);
  rows.length = x.shape[axis];
  rows.stride = along.operands[0].strides[0];
  const bool is_vectorized =
      rows.stride == 1 && starts.is_aligned(0, width, 0) && starts.is_aligned(1, width, 0);
  rows.split = is_vectorized ? along.split(width) : gpu::VectorSplit{0, rows.length};
  rows.groups =
      group_layout(starts.count(), rows.split.vectors + rows.split.tail, rows.stride == 1);

  const IndexSpace space{&starts, &along};
  const Kernel kernel{"rowwise.h", str_cat("Rowwise<", space.name(), ", ", type_name(x.dtype),
                                           ", RowOp::", op, ">")};
  launch(call, kernel, Arguments().add(space, starts).add(rows), block_count(rows.groups));
}

}  // namespace

CUDA_KERNEL(softmax) { launch_rowwise(call, "softmax", attrs_of<FrSoftmaxAttrs>(call).axis); }
CUDA_KERNEL(log_softmax) {
  launch_rowwise(call, "log_softmax", attrs_of<FrSoftmaxAttrs>(call).axis);
}

CUDA_KERNEL(layer_norm) {
  gpu::Rows rows{};
  if (call.inputs[1] != nullptr) rows.weight = address_of(*call.inputs[1]);
  if (call.inputs[2] != nullptr) rows.bias = address_of(*call.inputs[2]);
  rows.eps = attrs_of<FrLayerNormAttrs>(call).eps;
  launch_rowwise(call, "layer_norm", call.inputs[0]->rank - 1, rows);
}

FR_REGISTER_KERNELS(rowwise, registry) {
  FR_ADD_KERNEL_IF(registry, softmax, kReals, 0, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, log_softmax, kReals, 0, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, layer_norm, kReals, 0, needs<Nvrtc>);
}
