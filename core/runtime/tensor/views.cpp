#include "runtime/tensor/views.h"

#include <utility>

namespace ferrule {
namespace {

// Whether `steps` strides of `stride` elements stay within `limit` bytes, without overflowing.
bool reaches_at_most(int64_t steps, int64_t stride, DType dtype, int64_t limit) {
  const int64_t longest = limit / item_size(dtype) / steps;
  return -longest <= stride && stride <= longest;
}

}  // namespace

Tensor as_strided(const Tensor& base, const Dims& shape, const Dims& strides, int64_t shift) {
  FR_CHECK(strides.size() == shape.size(), kArgument, "shape ", shape, " and strides ", strides,
           " differ in length");
  Tensor view(shape, base.dtype);
  view.storage = base.storage;
  if (view.numel() == 0) return view;

  const int64_t size = base.storage->size;
  bool inside = reaches_at_most(1, shift, base.dtype, size);
  ByteRange extent{0, item_size(base.dtype)};
  for (size_t axis = 0; inside && axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    view.strides[axis] = strides[axis];
    inside = reaches_at_most(shape[axis] - 1, strides[axis], base.dtype, size - extent.size());
    if (inside) {
      const int64_t reach = (shape[axis] - 1) * strides[axis] * item_size(base.dtype);
      (reach < 0 ? extent.begin : extent.end) += reach;
    }
  }
  if (inside) view.offset = base.offset + shift * item_size(base.dtype);
  FR_CHECK(inside && view.offset + extent.begin >= 0 && view.offset + extent.end <= size, kArgument,
           "a view with shape ", shape, " and strides ", strides, " leaves its array's memory");
  return view;
}

Tensor broadcast_to(const Tensor& base, const Dims& shape) {
  check_shape(shape, item_size(base.dtype));
  FR_CHECK(broadcast_shapes(base.shape, shape) == shape, kArgument, "shape ", base.shape,
           " does not broadcast to ", shape);
  Tensor view = base;
  view.shape = shape;
  view.strides = Dims(shape.size(), 0);
  const size_t added = shape.size() - base.rank();
  for (size_t axis = 0; axis < base.rank(); ++axis) {
    if (base.shape[axis] == shape[added + axis]) view.strides[added + axis] = base.strides[axis];
  }
  return view;
}

std::optional<Tensor> reshape_view(const Tensor& base, const Dims& shape) {
  Tensor view(shape, base.dtype);
  view.storage = base.storage;
  view.offset = base.offset;
  if (base.is_contiguous()) return view;

  // From the innermost axis out, old axes merge into runs of evenly spaced elements. A new axis can
  // take its length from one run, but cannot straddle two.
  size_t old_axis = base.rank();
  int64_t run_length = 1;
  int64_t run_stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (run_length % shape[axis] != 0) {
      const int64_t length = base.shape[--old_axis];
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

Tensor drop_axes(const Tensor& base, uint64_t axes) {
  Dims shape;
  for (size_t axis = 0; axis < base.rank(); ++axis) {
    if ((axes >> axis & 1) == 0 || base.shape[axis] != 1) shape.push_back(base.shape[axis]);
  }
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only axes of length 1 go.
  return *reshape_view(base, shape);
}

Tensor matrix_transpose(const Tensor& base) {
  FR_CHECK(base.rank() >= 2, kArgument, "takes matrices, not shape ", base.shape);
  Dims shape = base.shape;
  Dims strides = base.strides;
  std::swap(shape[base.rank() - 2], shape.back());
  std::swap(strides[base.rank() - 2], strides.back());
  return as_strided(base, shape, strides, 0);
}

Tensor storage_span(const Tensor& base, int64_t alignment) {
  const ByteRange extent = base.byte_range();
  const int64_t lead = base.numel() > 0 ? extent.begin % alignment : 0;
  if (lead == 0 && base.is_contiguous()) return base;
  Tensor vector({(lead + extent.size()) / item_size(base.dtype)}, base.dtype);
  vector.storage = base.storage;
  vector.offset = extent.end - vector.bytes();
  return vector;
}

Tensor complex_part(const Tensor& base, bool imaginary) {
  FR_CHECK(kind_of(base.dtype) == Kind::kComplex, kDType, "expected a complex array, not ",
           base.dtype);
  Tensor view = base;
  view.dtype = real_dtype(base.dtype);
  if (imaginary) view.offset += item_size(view.dtype);
  for (int64_t& stride : view.strides) stride *= 2;
  return view;
}

}  // namespace ferrule
