// Arithmetic on shapes and strides.
//
// This file, layouts, views and shape inference are templates over the dimension type, `Dim`. Eager
// calls use int64_t, and tracing uses SymInt. Such a type must convert implicitly from int64_t and
// have + - * / %, += *= /=, unary minus, comparisons that give bool, << to a stream and
// `example_of`. Nothing converts a Dim back to an integer, so its comparisons are all that a result
// depends on.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ostream>

#include "runtime/base/error.h"
#include "runtime/base/small_vector.h"

namespace ferrule {

template <class Dim>
using BasicDims = SmallVector<Dim, 6>;
using Dims = BasicDims<int64_t>;

// No tensor spans more bytes, so sums of a few sizes and offsets cannot overflow.
inline constexpr int64_t kMaxBytes = int64_t{1} << 60;

// As Python prints a tuple.
template <class Dim>
std::ostream& operator<<(std::ostream& stream, const BasicDims<Dim>& dims) {
  stream << '(';
  for (size_t axis = 0; axis < dims.size(); ++axis) stream << (axis > 0 ? ", " : "") << dims[axis];
  return stream << (dims.size() == 1 ? ",)" : ")");
}

// A length's value in this call. Only the checks of sizes and bounds use it, since they need no
// guard: a symbolic graph repeats them for each call that it is specialized for.
inline int64_t example_of(int64_t length) { return length; }

template <class Dim>
Dims examples_of(const BasicDims<Dim>& dims) {
  Dims examples;
  for (const Dim& length : dims) examples.push_back(example_of(length));
  return examples;
}

// Throws for too many axes, a negative length, or more than kMaxBytes.
template <class Dim>
void check_shape(const BasicDims<Dim>& shape, int64_t item_size) {
  FR_CHECK(shape.size() <= FR_MAX_RANK, kArgument, "an array has at most ", FR_MAX_RANK,
           " axes, not ", shape.size());
  // An empty axis counts as 1, since the strides of the others must still fit.
  int64_t bytes = item_size;
  for (const Dim& length : shape) {
    FR_CHECK(length >= 0, kArgument, "shape ", shape, " has a negative length");
    const int64_t factor = std::max<int64_t>(example_of(length), 1);
    const bool fits = !__builtin_mul_overflow(bytes, factor, &bytes) && bytes <= kMaxBytes;
    FR_CHECK(fits, kArgument, "shape ", shape, " is too large: an array holds at most 2**60 bytes");
  }
}

template <class Dim>
Dim element_count(const BasicDims<Dim>& shape) {
  Dim count = 1;
  for (const Dim& length : shape) count *= length;
  return count;
}

template <class Dim>
BasicDims<Dim> contiguous_strides(const BasicDims<Dim>& shape) {
  BasicDims<Dim> strides = shape;
  Dim step = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = step;
    step *= std::max<Dim>(shape[axis], 1);
  }
  return strides;
}

// The shape that both broadcast to, if there is one.
template <class Dim>
std::optional<BasicDims<Dim>> broadcast_shapes(const BasicDims<Dim>& a, const BasicDims<Dim>& b) {
  const BasicDims<Dim>& shorter = a.size() < b.size() ? a : b;
  BasicDims<Dim> shape = a.size() < b.size() ? b : a;
  Dim* merged = shape.end() - shorter.size();
  for (const Dim& length : shorter) {
    if (*merged == 1) *merged = length;
    if (length != 1 && length != *merged) return std::nullopt;
    ++merged;
  }
  return shape;
}

}  // namespace ferrule
