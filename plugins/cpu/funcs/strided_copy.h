// Moving elements, bit for bit, between layouts that do not overlap.
#pragma once

#include <ferrule/extension.h>

#include <cstddef>
#include <cstdint>

namespace ferrule::cpu {

// Two-dimensional memory, with strides in bytes.
struct Plane {
  std::byte* start;
  int64_t row_stride;
  int64_t column_stride;
};

// Copies elements of `size` bytes on the caller's thread.
void copy_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns, int64_t size);

// Copies between tensors of one shape and dtype, in tiles and on several threads.
void copy_tensor(const FrTensor& to, const FrTensor& from);

}  // namespace ferrule::cpu
