#include <ferrule/kernels/argmax_kernel.h>
#include <ferrule/kernels/reduce_kernel.h>

#include <algorithm>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

using namespace ferrule::cuda;

namespace {

// Vector loads need contiguous, aligned runs along the reduced axes.
gpu::VectorSplit split_of(const LoopNest& kept, const LoopNest& reduced, int64_t width) {
  const bool is_vectorized = reduced.operands[0].strides[0] == 1 && kept.is_aligned(1, width, 0);
  return is_vectorized ? reduced.split(width) : gpu::VectorSplit{0, reduced.count()};
}

// Enough parts to fill the GPU, and to keep each thread's running total short.
int64_t count_parts(const FrDevice& device, const gpu::GroupLayout& groups, int64_t items) {
  constexpr int64_t kMinLoads = 16, kMaxLoads = 64, kMaxParts = 32768;
  const int64_t loads = ceil_div(items, int64_t{1} << groups.lane_bits);
  const int64_t to_fill = parts_to_fill(device, groups);
  const int64_t wanted = std::max(std::min(to_fill, loads / kMinLoads), ceil_div(loads, kMaxLoads));
  return std::min(wanted, kMaxParts);
}

void run_pass(const FrCall& call, const char* reducer, const LoopNest& kept,
              const LoopNest& reduced, const gpu::Reduction& reduction, int64_t parts) {
  const IndexSpace space{&kept, &reduced};
  const Kernel kernel{"reduce.h", str_cat("Reduce<", space.name(), ", reducer::", reducer, "<",
                                          type_name(call.inputs[0]->dtype), ">>")};
  launch(call, kernel, Arguments().add(space, kept).add(space, reduced).add(reduction),
         block_count(reduction.groups), parts);
}

// Makes one operand the partial totals: a run of `parts` for each output, in the nest's order.
LoopNest with_partials(LoopNest nest, size_t operand, CUdeviceptr partials, int64_t parts) {
  nest.operands[operand].address = partials;
  int64_t stride = parts;
  for (int axis = 0; axis < nest.rank; stride *= nest.lengths[axis++]) {
    nest.operands[operand].strides[axis] = stride;
  }
  return nest;
}

void reduce(const FrCall& call, const char* reducer, uint64_t axes) {
  const FrTensor* x = call.inputs[0];
  LoopNest kept({x, call.outputs[0]},
                ~axes);  // In the input's order, since most accesses are loads.
  std::swap(kept.operands[0], kept.operands[1]);
  const LoopNest reduced({x}, axes);
  const gpu::VectorSplit split = split_of(kept, reduced, width_of(x->dtype));
  const int64_t items = split.vectors + split.tail;
  const bool adjacent =
      std::abs(reduced.operands[0].strides[0]) <= std::abs(kept.operands[1].strides[0]);
  const gpu::GroupLayout groups = group_layout(kept.count(), items, adjacent);
  const int64_t parts = count_parts(*call.device, groups, items);
  if (parts == 1) return run_pass(call, reducer, kept, reduced, {groups, split, items, 0, 0}, 1);

  const CUdeviceptr partials = scratch(call, kept.count() * parts * gpu::kMaxTotalSize);
  run_pass(call, reducer, with_partials(kept, 0, partials, parts), reduced,
           {groups, split, ceil_div(items, parts), 0, 1}, parts);
  run_pass(call, reducer, with_partials(kept, 1, partials, parts), reduced,
           {group_layout(kept.count(), parts, true), {0, parts}, parts, 1, 0}, 1);
}

uint64_t one_axis(const FrCall& call) { return uint64_t{1} << attrs_of<FrArgmaxAttrs>(call).axis; }

}  // namespace

CUDA_KERNEL(sum) { reduce(call, "sum", attrs_of<FrReduceAttrs>(call).axes); }
CUDA_KERNEL(prod) {
  reduce(call, product_reducer(call.inputs[0]->dtype), attrs_of<FrReduceAttrs>(call).axes);
}
CUDA_KERNEL(max) { reduce(call, "max", attrs_of<FrReduceAttrs>(call).axes); }
CUDA_KERNEL(min) { reduce(call, "min", attrs_of<FrReduceAttrs>(call).axes); }
CUDA_KERNEL(argmax) { reduce(call, "argmax", one_axis(call)); }
CUDA_KERNEL(argmin) { reduce(call, "argmin", one_axis(call)); }

FR_REGISTER_KERNELS(reduce, registry) {
  constexpr uint32_t kStrided = FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS;
  FR_ADD_KERNEL_IF(registry, sum, kNumbers, kStrided, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, prod, kRealNumbers, kStrided, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, max, kOrdered, kStrided, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, min, kOrdered, kStrided, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, argmax, kOrdered, kStrided, needs<Nvrtc>);
  FR_ADD_KERNEL_IF(registry, argmin, kOrdered, kStrided, needs<Nvrtc>);
}
