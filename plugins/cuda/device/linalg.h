// Pre- and post-processing for cuSOLVER, on a batch of column-major matrices.
#pragma once

#include "ops.h"
#include "thread_group.h"

namespace gpu {

// Zeroes the elements outside one triangle.
template <class T, bool kLower>
struct KeepTriangle {
  using Arguments = BatchArguments;

  static void run(const BatchArguments& m) {
    const i64 i = global_thread_id();
    if (i >= m.count * m.rows * m.columns) return;
    const i64 row = i % m.rows, column = i / m.rows % m.columns;
    if (kLower ? row < column : row > column) reinterpret_cast<T*>(m.data)[i] = T{};
  }
};

// One block for each matrix. cuSOLVER's behaviour on Inf or NaN is unspecified, so a matrix that
// has either is replaced by the identity, and gets the info FR_INFO_NOT_FINITE. Others get 0.
template <class T, bool kHermitian>
struct ReplaceNonFinite {
  using Arguments = BatchArguments;

  static void run(const BatchArguments& m) {
    const GroupLayout whole_block{m.count, 0, kBlockBits};
    const ThreadGroup group(whole_block);
    const i64 size = m.rows * m.columns;
    T* matrix = reinterpret_cast<T*>(m.data) + group.row * size;
    bool is_finite = true;
    for (i64 i = group.lane; i < size; i += group.size) {
      is_finite &= same(minus(matrix[i], matrix[i]), T{});
      if constexpr (kHermitian && is_complex<T>) {
        if (i % m.rows == i / m.rows) matrix[i].imag = 0;
      }
    }
    is_finite = group.all_reduce(is_finite, op::bitwise_and{});
    if (group.lane == 0) reinterpret_cast<i32*>(m.info)[group.row] = is_finite ? 0 : -1;
    if (is_finite) return;
    for (i64 i = group.lane; i < size; i += group.size)
      matrix[i] = convert<T>(i % m.rows == i / m.rows);
  }
};

}  // namespace gpu
