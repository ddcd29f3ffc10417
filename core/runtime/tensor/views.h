// Views: tensors that share another's storage. None of these touches the device.
// `T` is Tensor, or another tensor type as layout.h describes.
#pragma once

#include <optional>
#include <utility>

#include "runtime/tensor/layout.h"

namespace ferrule {

// Whether a view that is not empty stays inside `size` bytes. It starts `shift` elements from the
// byte at `offset`. No stride or shift makes this overflow.
inline bool is_inside(const Dims& shape, const Dims& strides, DType dtype, int64_t offset,
                      int64_t shift, int64_t size) {
  const int64_t item = item_size(dtype);
  const auto spans_at_most = [&](int64_t steps, int64_t stride, int64_t limit) {
    const int64_t longest = limit / item / steps;
    return -longest <= stride && stride <= longest;
  };
  if (!spans_at_most(1, shift, size)) return false;
  ByteRange range{offset + shift * item, offset + shift * item + item};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!spans_at_most(shape[axis] - 1, strides[axis], size - range.size())) return false;
    const int64_t span = (shape[axis] - 1) * strides[axis] * item;
    (span < 0 ? range.begin : range.end) += span;
  }
  return range.begin >= 0 && range.end <= size;
}

// Any view that stays inside the storage. `shift` is in elements, from the first one of `base`.
template <class T>
T as_strided(const T& base, const typename T::Dims& shape, const typename T::Dims& strides,
             const typename T::Dim& shift) {
  FR_CHECK(strides.size() == shape.size(), kArgument, "shape ", shape, " and strides ", strides,
           " differ in length");
  T view(shape, base.dtype);
  view.storage = base.storage;
  if (view.numel() == 0) return view;

  FR_CHECK(is_inside(examples_of(shape), examples_of(strides), base.dtype, example_of(base.offset),
                     example_of(shift), example_of(base.storage->size)),
           kArgument, "a view with shape ", shape, " and strides ", strides,
           " leaves its array's memory");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) view.strides[axis] = strides[axis];
  }
  view.offset = base.offset + shift * item_size(base.dtype);
  return view;
}

template <class T>
T broadcast_to(const T& base, const typename T::Dims& shape) {
  check_shape(shape, item_size(base.dtype));
  FR_CHECK(broadcast_shapes(base.shape, shape) == shape, kArgument, "shape ", base.shape,
           " does not broadcast to ", shape);
  T view = base;
  view.shape = shape;
  view.strides = typename T::Dims(shape.size(), 0);
  const size_t added = shape.size() - base.rank();
  for (size_t axis = 0; axis < base.rank(); ++axis) {
    if (base.shape[axis] == shape[added + axis]) view.strides[added + axis] = base.strides[axis];
  }
  return view;
}

// A reshape without a copy, if strides can express it. `shape` has as many elements as `base`.
template <class T>
std::optional<T> reshape_view(const T& base, const typename T::Dims& shape) {
  using Dim = typename T::Dim;
  T view(shape, base.dtype);
  view.storage = base.storage;
  view.offset = base.offset;
  if (base.is_contiguous()) return view;

  // From the innermost axis out, old axes merge into runs of evenly spaced elements. A new axis can
  // take its length from one run, but cannot straddle two.
  size_t old_axis = base.rank();
  Dim run_length = 1;
  Dim run_stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (run_length % shape[axis] != 0) {
      const Dim& length = base.shape[--old_axis];
      if (length == 1) continue;
      if (run_length == 1) run_stride = base.strides[old_axis];
      if (base.strides[old_axis] != run_stride * run_length) return std::nullopt;
      run_length *= length;
    }
    view.strides[axis] = run_stride;
    run_stride *= shape[axis];
    run_length /= shape[axis];
  }
  return view;
}

// Squeezes the axes whose bits are set, each of which has length 1.
template <class T>
T drop_axes(const T& base, uint64_t axes) {
  typename T::Dims shape;
  for (size_t axis = 0; axis < base.rank(); ++axis) {
    if ((axes >> axis & 1) == 0 || base.shape[axis] != 1) shape.push_back(base.shape[axis]);
  }
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only axes of length 1 go.
  return *reshape_view(base, shape);
}

// Swaps the last two axes.
template <class T>
T matrix_transpose(const T& base) {
  FR_CHECK(base.rank() >= 2, kArgument, "takes matrices, not shape ", base.shape);
  typename T::Dims shape = base.shape;
  typename T::Dims strides = base.strides;
  std::swap(shape[base.rank() - 2], shape.back());
  std::swap(strides[base.rank() - 2], strides.back());
  return as_strided(base, shape, strides, 0);
}

// A contiguous view of the whole byte range of `base`, starting at a multiple of `alignment` bytes.
// It is `base` itself if that is contiguous and aligned, and otherwise a vector.
template <class T>
T storage_span(const T& base, int64_t alignment) {
  using Dim = typename T::Dim;
  const BasicByteRange<Dim> range = base.byte_range();
  const Dim misalignment = base.numel() > 0 ? range.begin % alignment : Dim(0);
  if (misalignment == 0 && base.is_contiguous()) return base;
  T vector({(misalignment + range.size()) / item_size(base.dtype)}, base.dtype);
  vector.storage = base.storage;
  vector.offset = range.end - vector.bytes();
  return vector;
}

// The real or the imaginary parts of a complex tensor.
template <class T>
T complex_part(const T& base, bool imaginary) {
  FR_CHECK(kind_of(base.dtype) == Kind::kComplex, kDType, "expected a complex array, not ",
           base.dtype);
  T view = base;
  view.dtype = real_dtype(base.dtype);
  if (imaginary) view.offset += item_size(view.dtype);
  for (auto& stride : view.strides) stride *= 2;
  return view;
}

}  // namespace ferrule
