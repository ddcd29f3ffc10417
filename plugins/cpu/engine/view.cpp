#include "engine/view.h"

namespace ferrule::cpu::engine {
namespace {

bool is_dense(const int64_t* shape, const int64_t* strides, int rank, MemoryFormat format) {
  int64_t count = 1;
  for (int level = 0; level < rank; ++level) {
    const int axis = axis_at(format, rank, level);
    if (shape[axis] > 1 && strides[axis] != count) return false;
    count *= shape[axis];
  }
  return true;
}

}  // namespace

bool is_contiguous(const FrTensor& tensor, MemoryFormat format) {
  return is_dense(tensor.shape, tensor.strides, tensor.rank, format);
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
  for (int level = 0; level < like.rank; ++level) {
    const int axis = axis_at(format, like.rank, level);
    view.strides[axis] = count;
    count *= view.shape[axis];
  }
  return view;
}

bool View::is_contiguous(MemoryFormat format) const {
  return is_dense(shape.data(), strides.data(), static_cast<int>(shape.size()), format);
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
