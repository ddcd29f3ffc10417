/* Solving a x = b for each matrix in a stack. T is float32, float64, complex64 or complex128. a is
 * (..., N, N), and b and x are (..., N, K), with the same leading axes in all three.
 *
 * info is an int32 of shape (...), which the caller checks. It is positive where a pivot is exactly
 * 0, and that matrix's x may then hold anything; the kernel still returns FR_OK. Elsewhere it is 0.
 * Inf and NaN spread through x. */
#ifndef FERRULE_KERNELS_SOLVE_KERNEL_H
#define FERRULE_KERNELS_SOLVE_KERNEL_H

#include <ferrule/extension.h>

/* (a: T, b: T) -> (info, x: T), with partial pivoting. For an inverse, b is a broadcast identity.
 */
FR_OP(solve, FR_NO_ATTRS);

typedef struct FrSolveTriangularAttrs {
  uint32_t struct_size;
  int64_t upper;         /* If nonzero, read only the upper triangle of a, else only the lower. */
  int64_t unit_diagonal; /* If nonzero, take the diagonal to be all ones. */
} FrSolveTriangularAttrs;
#define FR_SOLVE_TRIANGULAR_ATTRS_SIZE FR_SIZE_THROUGH(FrSolveTriangularAttrs, unit_diagonal)

/* (a: T, b: T) -> (info, x: T). The pivots are the diagonal of a. */
FR_OP(solve_triangular, FR_SOLVE_TRIANGULAR_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_SOLVE_KERNEL_H */
