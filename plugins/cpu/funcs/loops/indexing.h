// The index checks and the loop that gather and scatter share.
#pragma once

#include <ferrule/extension.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "funcs/base/error.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/loop_nest.h"

namespace ferrule::cpu {

[[noreturn]] inline void throw_out_of_range(int64_t index, int64_t length) {
  throw Error(FR_INDEX_OUT_OF_RANGE, "index " + std::to_string(index) +
                                         " is out of range for an axis of length " +
                                         std::to_string(length));
}

// Reads an index, checks its bounds, and wraps it if it is negative.
inline int64_t normalize_index(const std::byte* address, int64_t length) {
  const int64_t index = *reinterpret_cast<const int64_t*>(address);
  if (index < -length || index >= length) throw_out_of_range(index, length);
  return index < 0 ? index + length : index;
}

// Pairs each element of `values` with the element of `indexed` that `index` selects along `axis`.
class GatherScatterLoop {
 public:
  GatherScatterLoop(const FrTensor& values, const FrTensor& index, const FrTensor& indexed,
                    int64_t axis)
      : values_(data(values)),
        index_(data(index)),
        indexed_(data(indexed)),
        size_(element_size(indexed)),
        length_(indexed.shape[axis]),
        stride_(indexed.strides[axis] * size_) {
    std::array<int64_t, FR_MAX_RANK> strides{};
    std::copy_n(indexed.strides, indexed.rank, strides.begin());
    strides[axis] = 0;
    FrTensor first_slice = indexed;
    first_slice.strides = strides.data();
    nest_ = LoopNest::over(std::array<const FrTensor*, 3>{&values, &index, &first_slice});
  }

  [[nodiscard]] int64_t count() const { return nest_.count(); }

  // Calls `body(value, entry, n)` for pairs [begin, end), with the addresses of n contiguous
  // elements of each tensor. n is 1 unless whole rows are picked.
  template <class Body>
  void for_each(int64_t begin, int64_t end, const Body& body) const {
    const Offsets step = nest_.loops[0].stride;
    const bool whole_rows = step[0] == size_ && step[1] == 0 && step[2] == size_;
    for_each_run(nest_, begin, end, [&](const Offsets& at, int64_t length) {
      const auto visit = [&](int64_t i, int64_t n) {
        const int64_t position = normalize_index(index_ + at[1] + (i * step[1]), length_);
        body(values_ + at[0] + (i * step[0]),
             indexed_ + at[2] + (i * step[2]) + (position * stride_), n);
      };
      if (whole_rows) {
        visit(0, length);
      } else {
        for (int64_t i = 0; i < length; ++i) visit(i, 1);
      }
    });
  }

 private:
  std::byte* values_;
  const std::byte* index_;
  std::byte* indexed_;
  int64_t size_;
  int64_t length_;
  int64_t stride_;
  LoopNest nest_;
};

}  // namespace ferrule::cpu
