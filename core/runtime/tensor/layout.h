// A tensor's metadata: its dtype, shape, strides and offset. shape.h says what `Dim` may be.
#pragma once

#include "runtime/base/dtype.h"
#include "runtime/base/shape.h"

namespace ferrule {

// A range of bytes in a storage.
template <class Dim>
struct BasicByteRange {
  Dim begin;
  Dim end;
  Dim size() const { return end - begin; }
};
using ByteRange = BasicByteRange<int64_t>;

// Views and shape inference take any tensor type that derives from this and inherits its
// constructors. Views also need a `storage` member, which points to something with a `size`.
template <class DimType>
struct BasicLayout {
  using Dim = DimType;
  using Dims = BasicDims<Dim>;

  BasicLayout() = default;
  // A contiguous layout.
  BasicLayout(const Dims& lengths, DType type) : shape(lengths), dtype(type) {
    check_shape(shape, item_size(dtype));
    strides = contiguous_strides(shape);
  }

  size_t rank() const { return shape.size(); }
  Dim numel() const { return element_count(shape); }
  Dim bytes() const { return numel() * item_size(dtype); }

  // Row-major and without gaps.
  bool is_contiguous() const {
    Dim step = 1;
    for (size_t axis = rank(); axis-- > 0;) {
      if (shape[axis] != 1 && strides[axis] != step) return numel() == 0;
      step *= shape[axis];
    }
    return true;
  }

  // From the first byte of its lowest element to the last byte of its highest.
  BasicByteRange<Dim> byte_range() const {
    if (numel() == 0) return {offset, offset};
    BasicByteRange<Dim> range{offset, offset + item_size(dtype)};
    for (size_t axis = 0; axis < rank(); ++axis) {
      const Dim span = (shape[axis] - 1) * strides[axis] * item_size(dtype);
      (span < 0 ? range.begin : range.end) += span;
    }
    return range;
  }

  Dim offset = 0;  // In bytes.
  Dims shape;
  Dims strides;  // In elements.
  DType dtype = DType::kBool;
};

// The first length of an output whose shape only running the kernel will tell.
inline constexpr int64_t kDataDependent = -1;

}  // namespace ferrule
