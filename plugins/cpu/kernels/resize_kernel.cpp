#include <ferrule/kernels/resize_kernel.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "funcs/base/dtypes.h"
#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"

namespace ferrule::cpu {
namespace {

// Where each position of one axis of the result reads x. Only linear resizing has weights.
template <class T>
struct Axis {
  int64_t old_length = 1;
  int64_t length = 1;
  std::vector<int64_t> sources;
  std::vector<T> weights;

  // A negative axis, as the rows of a vector are, has length 1.
  Axis(const FrCall& call, int axis) {
    if (axis >= 0) {
      old_length = call.inputs[0]->shape[axis];
      length = call.outputs[0]->shape[axis];
    }
    const auto& attrs = attrs_of<FrResizeAttrs>(call);
    const auto [start, step, denominator] = fractions(attrs.coordinates);
    const std::array<int64_t, 5> rounding_of_mode = {0, 0, denominator - 1, (denominator - 1) / 2,
                                                     denominator / 2};
    for (int64_t o = 0; o < length; ++o) {
      const auto numerator = std::clamp<int64_t>(start + (o * step), 0, last() * denominator);
      sources.push_back((numerator + rounding_of_mode[attrs.mode]) / denominator);
      if (attrs.mode != FR_RESIZE_LINEAR) continue;
      weights.push_back(static_cast<T>(numerator % denominator) / static_cast<T>(denominator));
    }
  }

  [[nodiscard]] int64_t last() const { return old_length - 1; }
  [[nodiscard]] bool is_resized() const { return length != old_length; }

  // The coordinate of position o is (start + o * step) / denominator.
  [[nodiscard]] std::array<int64_t, 3> fractions(int64_t coordinates) const {
    if (!is_resized()) return {0, 1, 1};
    if (coordinates == FR_RESIZE_ASYMMETRIC) return {0, old_length, length};
    if (coordinates == FR_RESIZE_HALF_PIXEL)
      return {old_length - length, 2 * old_length, 2 * length};
    return {0, last(), std::max<int64_t>(length - 1, 1)};
  }
};

template <class T>
void resize_nearest(const FrCall& call) {
  const Axis<T> rows(call, call.inputs[0]->rank - 2);
  const Axis<T> columns(call, call.inputs[0]->rank - 1);
  const int64_t width = columns.length;
  const int64_t planes = fr_tensor_count(call.outputs[0]) / (rows.length * width);
  const int64_t* sources = columns.sources.data();
  parallel_for_2d(planes, rows.length, width, [&](int64_t plane, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      T* out = data<T>(*call.outputs[0]) + (((plane * rows.length) + row) * width);
      if (row > begin && rows.sources[row] == rows.sources[row - 1]) {
        std::copy_n(out - width, width, out);
        continue;
      }
      const T* x = data<T>(*call.inputs[0]) +
                   (((plane * rows.old_length) + rows.sources[row]) * columns.old_length);
      std::transform(sources, sources + width, out, [=](int64_t source) { return x[source]; });
    }
  });
}

template <class T>
void interpolate_row(T* out, const T* x, const Axis<T>& columns) {
  if (!columns.is_resized()) {
    std::copy_n(x, columns.length, out);
    return;
  }
  for (int64_t i = 0; i < columns.length; ++i) {
    const int64_t left = columns.sources[i];
    const T weight = columns.weights[i];
    out[i] = (x[left] * (1 - weight)) + (x[std::min(left + 1, columns.last())] * weight);
  }
}

// Each row of x is resized once, and kept while the rows of the result lie next to it.
template <class T>
void interpolate_plane(T* out, const T* x, const Axis<T>& rows, const Axis<T>& columns,
                       std::pair<int64_t, int64_t> range) {
  const int64_t width = columns.length;
  std::vector<T> kept(rows.is_resized() ? 2 * width : 0);
  std::array<int64_t, 2> kept_rows = {-1, -1};
  const auto resized_row = [&](int64_t source) {
    T* slot = kept.data() + (source % 2 * width);
    if (std::exchange(kept_rows[source % 2], source) != source) {
      interpolate_row(slot, x + (source * columns.old_length), columns);
    }
    return slot;
  };
  for (int64_t row = range.first; row < range.second; ++row) {
    T* target = out + (row * width);
    if (!rows.is_resized()) {
      interpolate_row(target, x + (row * columns.old_length), columns);
      continue;
    }
    const T* upper = resized_row(rows.sources[row]);
    const T* lower = resized_row(std::min(rows.sources[row] + 1, rows.last()));
    with_simd<T>([=, weight = rows.weights[row]] {
      CPU_IVDEP
      for (int64_t i = 0; i < width; ++i)
        target[i] = (upper[i] * (1 - weight)) + (lower[i] * weight);
    });
  }
}

template <class T>
void resize_linear(const FrCall& call) {
  const Axis<T> rows(call, call.inputs[0]->rank - 2);
  const Axis<T> columns(call, call.inputs[0]->rank - 1);
  const int64_t area = rows.length * columns.length;
  const int64_t planes = fr_tensor_count(call.outputs[0]) / area;
  const int64_t work = 4 * columns.length;
  parallel_for_2d(planes, rows.length, work, [&](int64_t plane, int64_t begin, int64_t end) {
    const T* x = data<T>(*call.inputs[0]) + (plane * rows.old_length * columns.old_length);
    interpolate_plane(data<T>(*call.outputs[0]) + (plane * area), x, rows, columns, {begin, end});
  });
}

// Along any other axis, the decomposition's gathers move whole rows, which is as fast.
int32_t resizes_last_two_axes(const FrCall* call) {
  const FrTensor& x = *call->inputs[0];
  return std::equal(x.shape, x.shape + std::max(x.rank - 2, 0), call->outputs[0]->shape) ? 1 : 0;
}

}  // namespace

extern "C" FrCode fr_resize_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() {
    const bool is_linear = attrs_of<FrResizeAttrs>(*call).mode == FR_RESIZE_LINEAR;
    is_linear ? resize_linear<T>(*call) : resize_nearest<T>(*call);
  });
}

FR_REGISTER_KERNELS(resize, registry) {
  FR_ADD_KERNEL_IF(registry, resize, Reals::dtypes(), 0, resizes_last_two_axes);
}

}  // namespace ferrule::cpu
