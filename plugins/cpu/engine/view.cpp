#include "engine/view.h"

#include <algorithm>
#include <numeric>

namespace ferrule::cpu::engine {

std::vector<int> axes_in(MemoryFormat format, int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (format == MemoryFormat::kChannelsLast && rank > 2)
    std::rotate(axes.begin(), axes.end() - 2, axes.end() - 1);
  return axes;
}

View View::of(const FrTensor& tensor, int slot) {
  return {.slot = slot,
          .dtype = tensor.dtype,
          .offset = tensor.offset,
          .shape = std::vector(tensor.shape, tensor.shape + tensor.rank),
          .strides = std::vector(tensor.strides, tensor.strides + tensor.rank)};
}

View View::contiguous(const FrTensor& like, MemoryFormat format, int slot) {
  View view = of(like, slot);
  view.offset = 0;
  int64_t count = 1;
  for (const int axis : axes_in(format, like.rank)) {
    view.strides[axis] = count;
    count *= view.shape[axis];
  }
  return view;
}

bool View::is_contiguous(MemoryFormat format) const {
  int64_t count = 1;
  for (const int axis : axes_in(format, static_cast<int>(shape.size()))) {
    if (shape[axis] > 1 && strides[axis] != count) return false;
    count *= shape[axis];
  }
  return true;
}

FrTensor SlotTable::tensor(const View& view) const {
  return {.struct_size = FR_TENSOR_SIZE,
          .dtype = view.dtype,
          .buffer = reinterpret_cast<uintptr_t>(slots_[view.slot]),
          .offset = view.offset,
          .shape = view.shape.data(),
          .strides = view.strides.data(),
          .rank = static_cast<int32_t>(view.shape.size())};
}

}  // namespace ferrule::cpu::engine
