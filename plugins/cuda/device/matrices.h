// What comes before and after cuSOLVER, on a stack of column-major matrices.
#pragma once

#include "ops.h"
#include "team.h"

namespace gpu {

// Zeroes the elements outside one triangle.
template <class T, bool kLower>
struct KeepTriangle {
  using Arguments = Matrices;

  static void run(const Matrices& m) {
    const i64 i = thread_number();
    if (i >= m.count * m.rows * m.columns) return;
    const i64 row = i % m.rows, column = i / m.rows % m.columns;
    if (kLower ? row < column : row > column) reinterpret_cast<T*>(m.data)[i] = T{};
  }
};

// A block takes one matrix. cuSOLVER promises nothing for Inf or NaN, so a matrix that has either
// becomes the identity, and its info FR_INFO_NOT_FINITE. The info of the others becomes 0.
template <class T, bool kHermitian>
struct Screen {
  using Arguments = Matrices;

  static void run(const Matrices& m) {
    const Teams whole_block{m.count, 0, kBlockBits};
    const Team team(whole_block);
    const i64 size = m.rows * m.columns;
    T* matrix = reinterpret_cast<T*>(m.data) + team.row * size;
    bool is_finite = true;
    for (i64 i = team.lane; i < size; i += team.size) {
      is_finite &= same(minus(matrix[i], matrix[i]), T{});
      if constexpr (kHermitian && is_complex<T>) {
        if (i % m.rows == i / m.rows) matrix[i].imag = 0;
      }
    }
    is_finite = team.pool(is_finite, op::bitwise_and{});
    if (team.lane == 0) reinterpret_cast<i32*>(m.info)[team.row] = is_finite ? 0 : -1;
    if (is_finite) return;
    for (i64 i = team.lane; i < size; i += team.size)
      matrix[i] = convert<T>(i % m.rows == i / m.rows);
  }
};

}  // namespace gpu
