// A GEMM that reads a large right operand from memory once, and keeps no packed copy of it.
#pragma once

#include <cstdint>
#include <functional>

#include "funcs/base/matrix.h"

namespace ferrule::cpu {

// Called on the thread that has just finished a block of the result.
using OnBlockDone = std::function<void(int64_t row, int64_t rows, int64_t column, int64_t columns)>;

// c = a * b for a real T, on several threads. The rows of a and c are contiguous. b is fastest with
// contiguous rows or columns. W is T, or a half float if T is float, which is widened as it is
// read.
template <class T, class W>
void streamed_gemm(const Matrix<const T>& a, const Matrix<const W>& b, const Matrix<T>& c,
                   const OnBlockDone& on_done);

}  // namespace ferrule::cpu
