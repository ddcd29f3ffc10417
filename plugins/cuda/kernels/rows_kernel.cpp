#include <ferrule/kernels/norm_kernel.h>
#include <ferrule/kernels/softmax_kernel.h>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

using namespace ferrule::cuda;

namespace {

// No tensor has gaps, and each starts at a multiple of 16 bytes.
void each_row(const FrCall& call, const char* op, int64_t axis, gpu::Rows rows = {}) {
  const FrTensor& x = *call.inputs[0];
  const Nest starts({call.outputs[0], &x}, ~(uint64_t{1} << axis));
  const Nest along({&x}, uint64_t{1} << axis);
  const int64_t width = width_of(x.dtype);
  rows.length = x.shape[axis];
  rows.stride = along.operands[0].strides[0];
  const bool has_packs =
      rows.stride == 1 && starts.is_aligned(0, width, 0) && starts.is_aligned(1, width, 0);
  rows.split = has_packs ? along.split(width) : gpu::Split{0, rows.length};
  rows.teams = teams_for(starts.count(), rows.split.packs + rows.split.singles, rows.stride == 1);

  const Space space{&starts, &along};
  const Kernel kernel{
      "rows.h", text("EachRow<", space.name(), ", ", type_name(x.dtype), ", RowOp::", op, ">")};
  launch(call, kernel, Arguments().add(space, starts).add(rows), block_count(rows.teams));
}

}  // namespace

CUDA_KERNEL(softmax) { each_row(call, "softmax", attrs_of<FrSoftmaxAttrs>(call).axis); }
CUDA_KERNEL(log_softmax) { each_row(call, "log_softmax", attrs_of<FrSoftmaxAttrs>(call).axis); }

CUDA_KERNEL(layer_norm) {
  gpu::Rows rows{};
  if (call.inputs[1] != nullptr) rows.weight = address_of(*call.inputs[1]);
  if (call.inputs[2] != nullptr) rows.bias = address_of(*call.inputs[2]);
  rows.eps = attrs_of<FrLayerNormAttrs>(call).eps;
  each_row(call, "layer_norm", call.inputs[0]->rank - 1, rows);
}

FR_REGISTER_KERNELS(rows, registry) {
  FR_ADD_KERNEL_IF(registry, softmax, kReals, 0, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, log_softmax, kReals, 0, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, layer_norm, kReals, 0, needs<Nvrtc>);
}
