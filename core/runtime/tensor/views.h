// New views of a tensor's storage. None of these touches the device.
#pragma once

#include <optional>

#include "runtime/tensor/tensor.h"

namespace ferrule {

// Any view that stays inside the storage. `shift` is in elements, from the first one of `base`.
Tensor as_strided(const Tensor& base, const Dims& shape, const Dims& strides, int64_t shift);

Tensor broadcast_to(const Tensor& base, const Dims& shape);

// The same elements in row-major order, if strides can express that. `shape` has their count.
std::optional<Tensor> reshape_view(const Tensor& base, const Dims& shape);

// Removes the axes whose bits are set, each of which has length 1.
Tensor drop_axes(const Tensor& base, uint64_t axes);

// Exchanges the last two axes.
Tensor matrix_transpose(const Tensor& base);

// A tensor without gaps over all of the extent of `base`, from a multiple of `alignment` bytes on.
// It is `base` itself if that is such a one, and otherwise a vector.
Tensor storage_span(const Tensor& base, int64_t alignment);

// The real or the imaginary parts of a complex tensor.
Tensor complex_part(const Tensor& base, bool imaginary);

}  // namespace ferrule
