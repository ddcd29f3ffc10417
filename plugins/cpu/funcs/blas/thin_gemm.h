// A GEMM for a left operand of few rows, which would not repay packing the right one.
#pragma once

#include "funcs/base/matrix.h"

namespace ferrule::cpu {

// c = a * b for a real T, on the caller's thread. The rows of a and c are contiguous. b is read in
// place, and is fastest with contiguous rows or columns. W is T, or a half float if T is float.
template <class T, class W>
void thin_gemm(const Matrix<const T>& a, const Matrix<const W>& b, const Matrix<T>& c);

}  // namespace ferrule::cpu
