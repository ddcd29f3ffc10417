// The heads of attention that share keys and values: what each query sees, and its softmax.
#pragma once

#include <ferrule/kernels/sdpa_kernel.h>

#include <algorithm>
#include <cstdint>
#include <limits>

#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/blas/batched_matrix.h"
#include "funcs/nn/softmax.h"

namespace ferrule::cpu {

// The keys [begin, end).
struct KeyRange {
  int64_t begin;
  int64_t end;

  [[nodiscard]] int64_t size() const { return end - begin; }

  [[nodiscard]] KeyRange within(KeyRange outer) const {
    const int64_t first = std::clamp(begin, outer.begin, outer.end);
    return {first, std::clamp(end, first, outer.end)};
  }
};

// The softmax of some scores is exp(score - max) / sum. The sum is 0 if all of them are -infinity.
template <class T>
struct SoftmaxStats {
  T max = -std::numeric_limits<T>::infinity();
  T sum = 0;
};

// A group's rows of q, a mask or out. Row r is query r / heads of head r % heads, so that
// consecutive rows see nearly the same keys.
template <class T>
struct GroupRows {
  Matrix<T> first_head{};  // Its start is null if the input is absent.
  int64_t heads;
  int64_t head_stride = 0;

  GroupRows(const FrTensor* tensor, int64_t group, int64_t group_heads) : heads(group_heads) {
    if (tensor == nullptr) return;
    first_head = BatchedMatrix<T>(*tensor)[group * heads];
    if (heads > 1) head_stride = tensor->strides[1];
  }

  T* operator[](int64_t row) const {
    if (heads == 1) return &first_head(row, 0);
    return &first_head(row / heads, 0) + (row % heads * head_stride);
  }

  // Calls `body(i, element)` for element `first + i` of a row, for each i below `count`.
  template <class Body>
  void for_each(int64_t row, int64_t first, int64_t count, Body body) const {
    if (first_head.start == nullptr) return;
    const int64_t stride = first_head.column_stride;
    const T* from = (*this)[row] + (first * stride);
    if (stride == 1) {
      CPU_IVDEP
      for (int64_t i = 0; i < count; ++i) body(i, from[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) body(i, from[i * stride]);
    }
  }
};

template <class T>
struct AttentionGroup {
  const FrSdpaAttrs& attrs;
  GroupRows<const T> q;
  Matrix<const T> k;
  Matrix<const T> v;
  GroupRows<const T> bias;
  GroupRows<const uint8_t> keep;
  GroupRows<T> out;
  int64_t rows;
  int64_t length;  // How many keys are valid.

  // `index` is a flat index over the matrices of k.
  AttentionGroup(const FrCall& call, const FrSdpaAttrs& settings, int64_t heads, int64_t index)
      : attrs(settings),
        q(call.inputs[0], index, heads),
        k(BatchedMatrix<const T>(*call.inputs[1])[index]),
        v(BatchedMatrix<const T>(*call.inputs[2])[index]),
        bias(input_or_null(call, 3), index, heads),
        keep(input_or_null(call, 4), index, heads),
        out(call.outputs[0], index, heads),
        rows(heads * q.first_head.rows),
        length(k.rows) {
    if (const FrTensor* lengths = input_or_null(call, 5)) {
      const int64_t batch = index / call.inputs[1]->shape[1];
      length = std::clamp<int64_t>(data<int64_t>(*lengths)[batch * lengths->strides[0]], 0, k.rows);
    }
  }

  // The keys that lengths, causal and window let any of `count` rows from `first` on see.
  [[nodiscard]] KeyRange visible(int64_t first, int64_t count) const {
    const int64_t past = std::max<int64_t>(length - q.first_head.rows, 0);
    KeyRange keys = {0, length};
    if (attrs.window > 0) keys.begin = past + (first / q.heads) - attrs.window + 1;
    if (attrs.causal != 0) keys.end = past + ((first + count - 1) / q.heads) + 1;
    return keys.within({0, length});
  }

  // Copies rows of q, from `first` on, into a contiguous matrix.
  Matrix<const T> gather_queries(T* to, int64_t first, int64_t count) const {
    for (int64_t row = 0; row < count; ++row) {
      T* line = to + (row * k.columns);
      q.for_each(first + row, 0, k.columns, [=](int64_t i, T value) { line[i] = value; });
    }
    return {to, count, k.columns, k.columns};
  }

  // Turns a row's products with `keys` into their softmax, or into zeros where that is NaN.
  SoftmaxStats<T> scores_to_weights(T* scores, int64_t row, KeyRange keys) const {
    const KeyRange seen = visible(row, 1).within(keys);
    T* first = scores + (seen.begin - keys.begin);
    const SoftmaxStats<T> stats = seen.size() > 0 ? softmax(first, row, seen) : SoftmaxStats<T>{};
    std::fill(scores, first, T{});
    std::fill(stats.sum > 0 ? first + seen.size() : first, scores + keys.size(), T{});
    return stats;
  }

  // Gives NaN to a row whose softmax has this sum, if the softmax is NaN and may not count as
  // zeros.
  void finish_row(int64_t row, T sum) const {
    if (sum > 0 || attrs.zero_nan_weights != 0 || (sum == 0 && attrs.zero_masked_rows != 0)) return;
    std::fill_n(out[row], v.columns, std::numeric_limits<T>::quiet_NaN());
  }

 private:
  SoftmaxStats<T> softmax(T* scores, int64_t row, KeyRange keys) const {
    constexpr T kHidden = -std::numeric_limits<T>::infinity();
    const auto scale = static_cast<T>(attrs.scale);
    const auto cap = static_cast<T>(attrs.softcap);
    return with_simd<T>([=, this, count = keys.size()] {
      for (int64_t i = 0; i < count; ++i) scores[i] *= scale;
      if (attrs.softcap > 0) {
        for (int64_t i = 0; i < count; ++i) scores[i] = cap * math::tanh(scores[i] / cap);
      }
      keep.for_each(row, keys.begin, count, [=](int64_t i, uint8_t kept) {
        const T score = scores[i];
        scores[i] = kept != 0 ? score : kHidden;
      });
      bias.for_each(row, keys.begin, count, [=](int64_t i, T addend) { scores[i] += addend; });

      const auto score = [=](int64_t i) { return scores[i]; };
      const T max = pairwise_reduce<MaximumIgnoringNan>(count, score);
      const T shift = max == kHidden ? 0 : max;
      for (int64_t i = 0; i < count; ++i) scores[i] = math::exp_flushed(scores[i] - shift);
      const T sum = pairwise_reduce<Add>(count, score);
      const T factor = 1 / sum;
      for (int64_t i = 0; i < count; ++i) scores[i] *= factor;
      return SoftmaxStats<T>{max, sum};
    });
  }
};

}  // namespace ferrule::cpu
