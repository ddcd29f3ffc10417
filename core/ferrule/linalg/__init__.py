"""Linear algebra on stacks of matrices: the Array API's `linalg` extension, and a little more."""

from ferrule._array.manipulation import matrix_transpose
from ferrule._array.products import matmul, tensordot, vecdot
from ferrule.linalg._factorizations import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lu,
    qr,
    slogdet,
    svd,
    svdvals,
)
from ferrule.linalg._info import LinAlgError
from ferrule.linalg._least_squares import lstsq, matrix_rank, pinv
from ferrule.linalg._norms import matrix_norm, vector_norm
from ferrule.linalg._products import cross, matrix_power, outer, trace
from ferrule.linalg._solvers import cholesky_solve, inv, lu_solve, solve, solve_triangular
from ferrule.linalg._stacks import diagonal

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_solve",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
