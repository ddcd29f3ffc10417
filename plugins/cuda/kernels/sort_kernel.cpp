#include <ferrule/kernels/sort_kernel.h>
#include <ferrule/kernels/top_k_kernel.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

using namespace ferrule::cuda;

namespace {

// The first elements of each sorted row, and their indices. One of the two may be null. Both are
// contiguous.
void sort_rows(const FrCall& call, int64_t axis, bool descending, const FrTensor* values,
               const FrTensor* indices) {
  const FrTensor& x = *call.inputs[0];
  const FrTensor* out = values != nullptr ? values : indices;
  const LoopNest starts({&x, out, indices != nullptr ? indices : out}, ~(uint64_t{1} << axis));
  const gpu::SortShape shape{.rows = starts.count(),
                             .length = x.shape[axis],
                             .stride = x.strides[axis],
                             .k = out->shape[axis],
                             .out_stride = out->strides[axis],
                             .descending = descending,
                             .has_values = values != nullptr,
                             .has_indices = indices != nullptr};
  const bool has_wide_keys = fr_dtype_size(x.dtype) == 8;
  const auto runs_of = [&](int64_t bits) {
    const int64_t length = int64_t{1} << bits;
    return gpu::SortedRuns{0, bits, ceil_div(shape.length, length),
                           std::min<int64_t>(shape.k, length)};
  };
  const auto count_of = [&](const gpu::SortedRuns& runs) {
    return shape.rows * runs.per_row * runs.kept;
  };

  const auto first_length = static_cast<uint64_t>(std::min<int64_t>(shape.length, gpu::kSortTile));
  gpu::SortedRuns runs = runs_of(std::bit_width(first_length - 1));
  // Merging gives no more items than it takes, except that a row's last run is padded further.
  const int64_t most = count_of(runs) + (runs.per_row > 1 ? shape.rows * shape.k : 0);
  const int64_t bytes = most * (has_wide_keys ? 16 : 8);
  runs.items = scratch(call, bytes);
  CUdeviceptr spare = runs.per_row > 1 ? scratch(call, bytes) : 0;

  const IndexSpace space{&starts};
  LoopNest inputs = starts;
  inputs.operands.resize(1);
  launch(call, {"sort.h", str_cat("SortTiles<", space.name(), ", ", type_name(x.dtype), ">")},
         Arguments().add(space, inputs).add(shape).add(runs),
         ceil_div(shape.rows * runs.per_row, gpu::kSortTile >> runs.bits));
  while (runs.per_row > 1) {
    gpu::SortedRuns merged = runs_of(runs.bits + 1);
    merged.items = std::exchange(spare, runs.items);
    launch(call, {"sort.h", has_wide_keys ? "MergeRuns<u64>" : "MergeRuns<u32>"},
           Arguments().add(shape).add(runs).add(merged), ceil_div(count_of(runs), gpu::kBlockSize));
    runs = merged;
  }
  const char* bits = type_name(as_bits(x.dtype));
  launch(call, {"sort.h", str_cat("WriteSorted<", space.name(), ", ", bits, ">")},
         Arguments().add(space, starts).add(shape).add(runs),
         ceil_div(shape.rows * shape.k, gpu::kBlockSize));
}

// Positions in a row have 32 bits, and the sum of two must fit.
template <class Attrs>
int32_t sort_supports(const FrCall* call) {
  const int64_t length = call->inputs[0]->shape[attrs_of<Attrs>(*call).axis];
  return length <= INT32_MAX / 2 ? needs<Nvrtc>(call) : 0;
}

}  // namespace

CUDA_KERNEL(sort) {
  const auto& attrs = attrs_of<FrSortAttrs>(call);
  sort_rows(call, attrs.axis, attrs.descending != 0, call.outputs[0], nullptr);
}

CUDA_KERNEL(argsort) {
  const auto& attrs = attrs_of<FrSortAttrs>(call);
  sort_rows(call, attrs.axis, attrs.descending != 0, nullptr, call.outputs[0]);
}

CUDA_KERNEL(top_k) {
  const auto& attrs = attrs_of<FrTopKAttrs>(call);
  sort_rows(call, attrs.axis, attrs.largest != 0, call.outputs[0], call.outputs[1]);
}

FR_REGISTER_KERNELS(sort, registry) {
  FR_ADD_KERNEL_IF(registry, sort, kOrdered, FR_STRIDED_INPUTS, sort_supports<FrSortAttrs>);
  FR_ADD_KERNEL_IF(registry, argsort, kOrdered, FR_STRIDED_INPUTS, sort_supports<FrSortAttrs>);
  FR_ADD_KERNEL_IF(registry, top_k, kOrdered, FR_STRIDED_INPUTS, sort_supports<FrTopKAttrs>);
}
