// Tensor views, and the loop nests over several tensors that the host passes to kernels.
#pragma once

#include <ferrule/extension.h>

#include <span>
#include <vector>

#include "device/arguments.h"
#include "funcs/driver.h"

namespace ferrule::cuda {

// Where element (0, 0, ...) is.
CUdeviceptr address_of(const FrTensor& tensor);

inline void* pointer_to(const FrTensor& tensor) {
  return reinterpret_cast<void*>(address_of(tensor));
}

// An FrTensor that owns its shape and strides, which may be changed.
struct View {
  explicit View(const FrTensor& tensor);
  // A contiguous view.
  View(CUdeviceptr first, FrDType type, std::vector<int64_t> lengths);

  // It points into this view.
  FrTensor tensor() const;

  // With its last two axes exchanged.
  View transposed() const;

  FrBuffer buffer;
  int64_t offset;
  FrDType dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

inline constexpr uint64_t kAllAxes = ~uint64_t{0};

// A loop over some axes of tensors of one shape. The axes are ordered by the first tensor's
// strides, innermost first, and coalesced where possible. There is at least one.
class LoopNest {
 public:
  LoopNest(std::span<const FrTensor* const> tensors, uint64_t axes = kAllAxes);
  LoopNest(std::initializer_list<const FrTensor*> tensors, uint64_t axes = kAllAxes)
      : LoopNest(std::span(tensors), axes) {}

  struct Operand {
    CUdeviceptr address;
    int64_t item_size;
    int64_t strides[FR_MAX_RANK];
  };

  int64_t count() const;

  // Whether 32 bits hold every position and offset, with room for loops to overshoot.
  bool fits_32_bits() const;

  // Whether the operand's address, and its strides from `axis` out, are multiples of `width`
  // elements.
  bool is_aligned(size_t operand, int64_t width, int axis) const;

  // Vectorises the innermost axis, if each operand is contiguous and aligned there, or broadcast.
  gpu::VectorSplit split(int64_t width) const;

  int rank = 0;
  int64_t lengths[FR_MAX_RANK];
  std::vector<Operand> operands;
};

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The elements in a 16-byte access.
inline int64_t width_of(FrDType dtype) { return 16 / fr_dtype_size(dtype); }

// Assigns thread groups to `rows` rows of `items` loads each. Adjacent threads go along a row if
// its elements are `adjacent`, and otherwise across rows.
gpu::GroupLayout group_layout(int64_t rows, int64_t items, bool adjacent);

inline int64_t block_count(const gpu::GroupLayout& groups) {
  return ceil_div(groups.rows, gpu::kBlockSize >> groups.lane_bits);
}

}  // namespace ferrule::cuda
