#include "runtime/base/shape.h"

#include "runtime/base/error.h"

namespace ferrule {

void check_shape(const Dims& shape, int64_t item_size) {
  FR_CHECK(shape.size() <= FR_MAX_RANK, kArgument, "an array has at most ", FR_MAX_RANK,
           " axes, not ", shape.size());
  // An empty axis counts as 1, since the strides of the others must still fit.
  int64_t bytes = item_size;
  for (const int64_t length : shape) {
    FR_CHECK(length >= 0, kArgument, "shape ", shape, " has a negative length");
    const bool overflows = __builtin_mul_overflow(bytes, std::max<int64_t>(length, 1), &bytes);
    FR_CHECK(!overflows && bytes <= kMaxBytes, kArgument, "shape ", shape,
             " is too large: an array holds at most 2**60 bytes");
  }
}

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims shape = a.size() < b.size() ? b : a;
  int64_t* merged = shape.end() - shorter.size();
  for (const int64_t length : shorter) {
    if (*merged == 1) *merged = length;
    if (length != 1 && length != *merged) return std::nullopt;
    ++merged;
  }
  return shape;
}

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  stream << '(';
  for (size_t axis = 0; axis < dims.size(); ++axis) stream << (axis > 0 ? ", " : "") << dims[axis];
  return stream << (dims.size() == 1 ? ",)" : ")");
}

}  // namespace ferrule
