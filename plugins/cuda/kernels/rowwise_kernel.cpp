#include <ferrule/kernels/norm_kernel.h>
#include <ferrule/kernels/softmax_kernel.h>

#include <algorithm>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

using namespace ferrule::cuda;

namespace {

// Sharing a row costs a second launch, which only a long one repays.
int64_t count_row_parts(const FrDevice& device, const gpu::Rows& rows) {
  constexpr int64_t kMinLoadsToShare = 16, kLoadsPerPart = 2;
  const int64_t loads = (rows.split.vectors + rows.split.tail) >> rows.groups.lane_bits;
  if (loads < kMinLoadsToShare) return 1;
  return std::min(parts_to_fill(device, rows.groups), loads / kLoadsPerPart);
}

// Every tensor is contiguous, and aligned to 16 bytes.
void launch_rowwise(const FrCall& call, std::string_view op, int64_t axis, gpu::Rows rows = {}) {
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
  const auto run_pass = [&](bool writes_partials) {
    rows.writes_partials = writes_partials;
    launch(call, kernel, Arguments().add(space, starts).add(rows), block_count(rows.groups),
           rows.parts);
  };
  rows.parts = op.ends_with("softmax") ? count_row_parts(*call.device, rows) : 1;
  if (rows.parts > 1) {
    rows.partials = scratch(call, starts.count() * rows.parts * int64_t{3 * sizeof(double)});
    run_pass(true);
  }
  run_pass(false);
}

void launch_norm(const FrCall& call, std::string_view op, const FrTensor* bias, double eps) {
  gpu::Rows rows{};
  if (call.inputs[1] != nullptr) rows.weight = address_of(*call.inputs[1]);
  if (bias != nullptr) rows.bias = address_of(*bias);
  rows.eps = eps;
  launch_rowwise(call, op, call.inputs[0]->rank - 1, rows);
}

}  // namespace

CUDA_KERNEL(softmax) { launch_rowwise(call, "softmax", attrs_of<FrSoftmaxAttrs>(call).axis); }
CUDA_KERNEL(log_softmax) {
  launch_rowwise(call, "log_softmax", attrs_of<FrSoftmaxAttrs>(call).axis);
}

CUDA_KERNEL(layer_norm) {
  launch_norm(call, "layer_norm", call.inputs[2], attrs_of<FrLayerNormAttrs>(call).eps);
}
CUDA_KERNEL(rms_norm) {
  launch_norm(call, "rms_norm", nullptr, attrs_of<FrRmsNormAttrs>(call).eps);
}

FR_REGISTER_KERNELS(rowwise, registry) {
  FR_ADD_KERNEL_IF(registry, softmax, kReals, 0, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, log_softmax, kReals, 0, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, layer_norm, kReals, 0, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, rms_norm, kReals, 0, needs<Nvrtc>);
}
