// Arithmetic on shapes and strides.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>

#include "runtime/base/small_vector.h"

namespace ferrule {

using Dims = SmallVector<int64_t, 6>;

// No tensor spans more bytes, so sums of a few sizes and offsets cannot overflow.
inline constexpr int64_t kMaxBytes = int64_t{1} << 60;

// Refuses too many axes, a negative length, and more than kMaxBytes.
void check_shape(const Dims& shape, int64_t item_size);

inline int64_t element_count(const Dims& shape) {
  int64_t count = 1;
  for (const int64_t length : shape) count *= length;
  return count;
}

Dims contiguous_strides(const Dims& shape);

// The shape that both broadcast to, if there is one.
std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b);

// As Python prints a tuple.
std::ostream& operator<<(std::ostream& stream, const Dims& dims);

}  // namespace ferrule
