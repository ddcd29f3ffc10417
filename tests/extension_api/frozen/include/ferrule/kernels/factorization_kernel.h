/* Factorizations of each matrix in a stack. T is float32, float64, complex64 or complex128, and R
 * is its real dtype. a is (..., M, N), and K is the lesser of M and N.
 *
 * The first output is always info, an int32 of shape (...), which the caller checks. It is 0 for a
 * matrix that went well. Otherwise that matrix's other outputs may hold anything, and the kernel
 * still returns FR_OK. No input may make a kernel hang or print. */
#ifndef FERRULE_KERNELS_FACTORIZATION_KERNEL_H
#define FERRULE_KERNELS_FACTORIZATION_KERNEL_H

#include <ferrule/extension.h>

/* The info of a matrix with Inf or NaN among the elements that the op reads. Only lu and qr take
 * such a matrix, and let those values spread through their results. */
#define FR_INFO_NOT_FINITE (-1)

/* (a: T) -> (info, factors: T, rows: int64, parity: T). Elimination with partial pivoting.
 * factors is (..., M, N): U on and above the diagonal, and below it L, whose diagonal is all ones.
 * rows is (..., M): row i of L U is row rows[i] of a. parity is (...): 1 if that order takes an
 * even number of exchanges, else -1. A singular matrix is no failure: U has a 0 on its diagonal. */
FR_OP(lu, FR_NO_ATTRS);

/* (a: T) -> (info, lower: T), where M = N and a = lower lower^H. It reads only the lower triangle
 * of a, and writes zeros above the diagonal. A positive info means "not positive definite". */
FR_OP(cholesky, FR_NO_ATTRS);

typedef struct FrQrAttrs {
  uint32_t struct_size;
  int64_t complete; /* If nonzero, C below is M. Otherwise it is K. */
} FrQrAttrs;
#define FR_QR_ATTRS_SIZE FR_SIZE_THROUGH(FrQrAttrs, complete)

/* (a: T) -> (info, q: T, r: T), where a = q r. q is (..., M, C), with orthonormal columns, and r is
 * (..., C, N), with zeros below the diagonal. */
FR_OP(qr, FR_QR_ATTRS_SIZE);

typedef struct FrSvdAttrs {
  uint32_t struct_size;
  int64_t vectors;  /* If 0, the call has only the first two outputs. */
  int64_t complete; /* If nonzero, u and vh are square. */
} FrSvdAttrs;
#define FR_SVD_ATTRS_SIZE FR_SIZE_THROUGH(FrSvdAttrs, complete)

/* (a: T) -> (info, s: R, u: T, vh: T), where a = u diag(s) vh. s is (..., K), in falling order.
 * Unless they are square, u is (..., M, K) and vh is (..., K, N). A positive info means "did not
 * converge". */
FR_OP(svd, FR_SVD_ATTRS_SIZE);

typedef struct FrEigAttrs {
  uint32_t struct_size;
  int64_t vectors; /* If 0, the call has only the first two outputs. */
} FrEigAttrs;
#define FR_EIG_ATTRS_SIZE FR_SIZE_THROUGH(FrEigAttrs, vectors)

/* (a: T) -> (info, values: R, vectors: T), for the Hermitian matrix that has the lower triangle of
 * a, where M = N. values is (..., N), in rising order. vectors is (..., N, N), and its orthonormal
 * column i belongs to value i. A positive info means "did not converge". */
FR_OP(eigh, FR_EIG_ATTRS_SIZE);

/* As eigh, for any square matrix. values and vectors have the complex dtype of T's precision. The
 * values come in any order, and each column has length 1. */
FR_OP(eig, FR_EIG_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_FACTORIZATION_KERNEL_H */
