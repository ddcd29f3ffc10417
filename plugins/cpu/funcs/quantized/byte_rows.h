// Strided matrices as the rows that microkernels pack.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "funcs/loops/strided_copy.h"
#include "funcs/quantized/microkernels.h"

namespace ferrule::cpu::quantized {

// `count` rows of `whole`, from `first` on. If they are not contiguous, they go to `copy`.
template <class T>
ByteRows byte_rows(const Matrix<const T>& whole, int64_t first, int64_t count,
                   std::vector<uint8_t>& copy) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t length = whole.columns * kSize;
  if (whole.column_stride != 1 && whole.columns > 1) {
    copy.resize(count * length);
    copy_matrix(Matrix<T>{reinterpret_cast<T*>(copy.data()), count, whole.columns, whole.columns},
                whole.row_range(first, count));
    return {copy.data(), copy.data() + copy.size(), count, length, length};
  }
  const auto row = [&](int64_t i) { return reinterpret_cast<const uint8_t*>(&whole(i, 0)); };
  const uint8_t* limit = std::max(row(0), row(whole.rows - 1)) + length;
  return {row(first), limit, count, length, whole.row_stride * kSize};
}

}  // namespace ferrule::cpu::quantized
