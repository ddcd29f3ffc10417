// A GEMM that reads a large right operand from memory once, and keeps no packed copy of it.
#pragma once

#include "funcs/base/matrix.h"

namespace ferrule::cpu {

// c = a * b for a real T, on the caller's thread. The rows of a and c are contiguous, and a has at
// most kMaxBlockRows of them. b is fastest with contiguous rows or columns.
template <class T>
void streamed_gemm(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c);

}  // namespace ferrule::cpu
