// A loop over the rows, along the last axis, of tensors that have the same leading axes.
#pragma once

#include <ferrule/extension.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/loop_nest.h"

namespace ferrule::cpu {

template <class T>
struct StridedRow {
  T* start;
  int64_t stride;

  T& operator[](int64_t i) const { return start[i * stride]; }
};

// Calls `body(rows)` for each row, on several threads, with an array of each operand's row. If all
// the rows are contiguous, those are pointers and the body is vectorised. Otherwise they are
// StridedRows. The first operand is the output.
template <class T, size_t Count, class Body>
void parallel_for_rows(const std::array<const FrTensor*, Count>& operands, int64_t row_work,
                       Body body) {
  const int last = operands[0]->rank - 1;
  const LoopNest nest = LoopNest::over(operands, (uint64_t{1} << last) - 1);
  bool contiguous = true;
  for (const FrTensor* operand : operands) {
    contiguous = contiguous && (operand->shape[last] == 1 || operand->strides[last] == 1);
  }
  parallel_for(nest.count(), row_work, [&](int64_t begin, int64_t end) {
    for (LoopIterator cursor(nest, begin); begin < end; ++begin, cursor.advance()) {
      std::array<T*, Count> starts;
      for (size_t i = 0; i < Count; ++i) {
        starts[i] = reinterpret_cast<T*>(data(*operands[i]) + cursor.offsets()[i]);
      }
      if (contiguous) {
        with_simd<T>([=] { body(starts); });
        continue;
      }
      std::array<StridedRow<T>, Count> rows;
      for (size_t i = 0; i < Count; ++i) rows[i] = {starts[i], operands[i]->strides[last]};
      body(rows);
    }
  });
}

}  // namespace ferrule::cpu
