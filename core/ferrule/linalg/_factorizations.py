"""Factorizations, eigenvalues and determinants.

A kernel never sees matrices without elements, so their factors are filled in here.
"""

from typing import Literal, NamedTuple

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.creation import arange, ones
from ferrule._array.manipulation import broadcast_to, concat
from ferrule._array.rearranging import tril, triu
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.linalg._info import run_checked
from ferrule.linalg._stacks import checked_square, diagonal, factorable, identities


class LUResult(NamedTuple):
    P: Array
    L: Array
    U: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """L such that x = L L^H or, if `upper`, U such that x = U^H U. Reads only that triangle."""
    x = _square("cholesky", x)
    # The transpose of U^H U is U^T (U^T)^H, so its lower factor is U^T.
    (lower,) = run_checked("cholesky", ops.cholesky, x.mT if upper else x)
    return lower.mT if upper else lower


def lu(x: Array, /) -> LUResult:
    """x = P L U, with partial pivoting. L has ones on its diagonal, and x may be singular."""
    factors, rows, _ = _packed_lu("lu", factorable("lu", x))
    inner = min(x.shape[-2:])
    lower = tril(factors[..., :inner], k=-1)
    _core.fill(diagonal(lower), 1)
    chosen = arange(x.shape[-2], device=x.device)[:, None] == rows[..., None, :]
    return LUResult(_core.cast(chosen, factors.dtype), lower, triu(factors[..., :inner, :]))


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """x = Q R, where Q has orthonormal columns, and is square if `mode` is "complete"."""
    if mode not in ("reduced", "complete"):
        raise ArgumentError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}")
    q, r = run_checked("qr", ops.qr, factorable("qr", x), complete=mode == "complete")
    return QRResult(q if x.size else _any_basis(q), r)


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """x = U diag(S) Vh, with S in descending order. U and Vh are square if `full_matrices`."""
    x = factorable("svd", x)
    s, u, vh = run_checked("svd", ops.svd, x, vectors=True, complete=full_matrices)
    return SVDResult(u, s, vh) if x.size else SVDResult(_any_basis(u), s, _any_basis(vh))


def svdvals(x: Array, /) -> Array:
    """The singular values, in descending order."""
    return singular_values("svdvals", x)


def eigh(x: Array, /) -> EighResult:
    """Ascending eigenvalues, and eigenvectors as columns, of a Hermitian x's lower triangle."""
    return EighResult(*run_checked("eigh", ops.eigh, _square("eigh", x), vectors=True))


def eigvalsh(x: Array, /) -> Array:
    """The eigenvalues that `eigh` gives."""
    return run_checked("eigvalsh", ops.eigh, _square("eigvalsh", x))[0]


def eig(x: Array, /) -> EigResult:
    """The eigenvalues in unspecified order, and unit eigenvectors as columns. Both are complex."""
    return EigResult(*run_checked("eig", ops.eig, _square("eig", x), vectors=True))


def eigvals(x: Array, /) -> Array:
    """The eigenvalues, as complex numbers in unspecified order."""
    return run_checked("eigvals", ops.eig, _square("eigvals", x))[0]


def det(x: Array, /) -> Array:
    """The determinant."""
    pivots, parity = _pivots("det", x)
    return reductions.prod(concat([parity[..., None], pivots], axis=-1), axis=-1)


def slogdet(x: Array, /) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude: 0 and -inf if x is singular."""
    return _sign_and_logarithm(*_pivots("slogdet", x))


def singular_values(caller: str, x: Array) -> Array:
    return run_checked(caller, ops.svd, factorable(caller, x))[0]


def _square(caller: str, x: Array) -> Array:
    return factorable(caller, checked_square(caller, x))


def _any_basis(like: Array) -> Array:
    return _core.contiguous_copy(identities(like, like.shape))


def _packed_lu(caller: str, x: Array) -> list[Array]:
    if x.size:
        return run_checked(caller, ops.lu, x)
    rows = broadcast_to(arange(x.shape[-2], device=x.device), x.shape[:-1])
    return [x, rows, ones(x.shape[:-2], dtype=x.dtype, device=x.device)]


def _pivots(caller: str, x: Array) -> tuple[Array, Array]:
    factors, _, parity = _packed_lu(caller, _square(caller, x))
    return diagonal(factors), parity


def _sign_and_logarithm(pivots: Array, parity: Array) -> SlogdetResult:
    sign = parity * reductions.prod(ops.sign(pivots), axis=-1)
    # Adding 0 turns the -0.0 of a singular matrix into 0.0.
    return SlogdetResult(sign + 0, reductions.sum(ops.log(ops.abs(pivots)), axis=-1))
