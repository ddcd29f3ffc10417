#include "funcs/loop_nest.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

namespace ferrule::cuda {

// A misaligned access is a sticky error for the whole process, so it must not reach the GPU.
CUdeviceptr address_of(const FrTensor& tensor) {
  const CUdeviceptr address = tensor.buffer + tensor.offset;
  if ((address & (fr_dtype_size(tensor.dtype) - 1)) != 0) [[unlikely]] {
    throw Error(FR_UNSUPPORTED, "an array starts at no multiple of the size of its elements");
  }
  return address;
}

View::View(const FrTensor& tensor)
    : buffer(tensor.buffer),
      offset(tensor.offset),
      dtype(tensor.dtype),
      shape(tensor.shape, tensor.shape + tensor.rank),
      strides(tensor.strides, tensor.strides + tensor.rank) {}

View::View(CUdeviceptr first, FrDType type, std::vector<int64_t> lengths)
    : buffer(first), offset(0), dtype(type), shape(std::move(lengths)), strides(shape.size()) {
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
}

FrTensor View::tensor() const {
  return {FR_TENSOR_SIZE,
          dtype,
          buffer,
          offset,
          shape.data(),
          strides.data(),
          static_cast<int32_t>(shape.size())};
}

View View::transposed() const {
  View view = *this;
  std::swap(view.shape.end()[-2], view.shape.back());
  std::swap(view.strides.end()[-2], view.strides.back());
  return view;
}

LoopNest::LoopNest(std::span<const FrTensor* const> tensors, uint64_t axes)
    : operands(tensors.size()) {
  const FrTensor& first = *tensors[0];
  int order[FR_MAX_RANK];
  int count = 0;
  for (int axis = first.rank - 1; axis >= 0; --axis) {
    if ((axes >> axis & 1) != 0 && first.shape[axis] != 1) order[count++] = axis;
  }
  std::sort(order, order + count, [&](int a, int b) {
    return std::pair(std::abs(first.strides[a]), b) < std::pair(std::abs(first.strides[b]), a);
  });

  for (const int axis : std::span(order, count)) {
    bool can_coalesce = rank > 0;
    for (size_t t = 0; t < tensors.size() && can_coalesce; ++t) {
      can_coalesce = tensors[t]->strides[axis] == operands[t].strides[rank - 1] * lengths[rank - 1];
    }
    if (!can_coalesce) {
      for (size_t t = 0; t < tensors.size(); ++t)
        operands[t].strides[rank] = tensors[t]->strides[axis];
      lengths[rank++] = 1;
    }
    lengths[rank - 1] *= first.shape[axis];
  }
  if (rank == 0) lengths[rank++] = 1;
  for (size_t t = 0; t < tensors.size(); ++t) {
    operands[t].address = address_of(*tensors[t]);
    operands[t].item_size = fr_dtype_size(tensors[t]->dtype);
  }
}

int64_t LoopNest::count() const {
  return std::accumulate(lengths, lengths + rank, int64_t{1}, std::multiplies());
}

bool LoopNest::fits_32_bits() const {
  constexpr int64_t kLimit = int64_t{1} << 30;
  return count() <= kLimit && std::ranges::all_of(operands, [&](const Operand& operand) {
           int64_t reach = 0;
           for (int axis = 0; axis < rank; ++axis) {
             reach += (lengths[axis] - 1) * std::abs(operand.strides[axis]);
           }
           return reach <= kLimit;
         });
}

bool LoopNest::is_aligned(size_t operand, int64_t width, int axis) const {
  const auto& [address, item_size, strides] = operands[operand];
  const auto is_multiple = [&](int64_t stride) { return stride % width == 0; };
  return address % (width * item_size) == 0 &&
         std::all_of(strides + axis, strides + rank, is_multiple);
}

gpu::VectorSplit LoopNest::split(int64_t width) const {
  bool is_vectorized = rank == 1 || lengths[0] % width == 0;
  for (size_t t = 0; t < operands.size() && is_vectorized; ++t) {
    const int64_t stride = operands[t].strides[0];
    is_vectorized = stride == 0 || (stride == 1 && is_aligned(t, width, 1));
  }
  const int64_t vectors = is_vectorized ? count() / width : 0;
  return {vectors, count() - vectors * width};
}

gpu::GroupLayout group_layout(int64_t rows, int64_t items, bool adjacent) {
  constexpr int64_t kItemsPerLane = 4;
  const auto bits_for = [](int64_t count, int most) {
    return std::min(static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1))), most);
  };
  const int wanted = bits_for(ceil_div(items, kItemsPerLane), gpu::kBlockBits);
  // Either way, a warp's loads are as coalesced as the shape allows.
  if (adjacent) return {rows, 0, std::max(wanted, bits_for(items, gpu::kWarpBits))};
  const int lane_bits = std::min(wanted, gpu::kBlockBits - bits_for(rows, gpu::kWarpBits));
  return {rows, gpu::kBlockBits - lane_bits, lane_bits};
}

}  // namespace ferrule::cuda
