"""Factorizations and solvers. Results are not unique, so their properties are checked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ferrule._conform.case import ConformanceError, require
from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, NumPyDType, Shape, Values, complex_of, real_of
from ferrule._conform.specs.spec import FLOAT, Call, Sample, Spec

NOT_FINITE, FINE = -1, 0

_DTYPES: dict[str, Callable[[NumPyDType], NumPyDType]] = {
    "T": np.dtype,
    "real": real_of,
    "complex": complex_of,
    "int64": lambda _: np.dtype(np.int64),
}


@dataclass(frozen=True)
class EachMatrix:
    """`verify` gets one matrix of each input, and then one of each output but info."""

    inputs: tuple[Values, ...]
    outputs: list[tuple[Shape, str]]
    verify: Callable[..., None]
    info: Callable[[Values], int]

    def shapes_and_dtypes(self, dtype: NumPyDType) -> list[tuple[Shape, NumPyDType]]:
        batch = self.inputs[0].shape[:-2]
        others = [((*batch, *shape), _DTYPES[kind](dtype)) for shape, kind in self.outputs]
        return [(batch, np.dtype(np.int32)), *others]

    def check(self, outputs: list[Values]) -> None:
        info, *results = outputs
        for at in np.ndindex(info.shape):
            expected = self.info(self.inputs[0][at])
            said = f"info{list(at)} is {info[at]}, not {'positive' if expected > 0 else expected}"
            require(
                min(info[at], 1) == expected, "missed error" if expected else "wrong value", said
            )
            if expected != FINE:
                continue
            try:
                self.verify(*(part[at] for part in (*self.inputs, *results)))
            except ConformanceError as error:
                raise ConformanceError(error.fault, f"matrix {list(at)}: {error.detail}") from None


def _require_close(
    name: str, actual: Values, expected: Values, like: Values, size: Any = None
) -> None:
    """Allow the backward error of a stable method, in the precision of `like`."""
    scale = np.max(np.abs(expected)) if size is None else size
    dtype = complex_of(like.dtype) if np.iscomplexobj(actual) else real_of(like.dtype)
    Expected(expected, 1, 8 * max(like.shape) * scale).check([actual.astype(dtype)], name)


def _propagates_nan(a: Values, result: Values) -> bool:
    if np.isfinite(a).all():
        return False
    require(not np.isfinite(result).all(), "lost NaN", "the result of a NaN input is finite")
    return True


def _product(like: Values, *matrices: Values) -> Values:
    result = matrices[0].astype(np.result_type(like, *matrices))
    for matrix in matrices[1:]:
        result = result @ matrix
    return result


def _orthonormal(name: str, a: Values, columns: Values) -> None:
    gram = _product(a, columns.conj().T, columns)
    _require_close(f"({name}^H {name})", gram, np.eye(len(gram), dtype=gram.dtype), columns)


def _verify_lu(a: Values, factors: Values, rows: Values, parity: Values) -> None:
    if _propagates_nan(a, factors):
        return
    require(sorted(rows) == list(range(len(a))), "wrong value", f"rows is {rows}")
    k = min(a.shape)
    lower, upper = np.tril(factors[:, :k], -1) + np.eye(len(a), k), np.triu(factors[:k])
    # LAPACK picks a complex pivot by |re| + |im|.
    bound = 1.42 if np.iscomplexobj(a) else 1.001
    require(np.abs(lower).max() <= bound, "wrong value", "L shows that a pivot was not the largest")
    _require_close("(L U)", _product(a, lower, upper), a[rows], factors, np.abs(upper).max())
    exchanges = np.count_nonzero(np.triu(rows[:, None] > rows))
    require(parity == (-1) ** exchanges, "wrong value", f"parity is {parity} for rows {rows}")


def _hermitian(a: Values) -> Values:
    return np.asarray(np.tril(a, -1) + np.tril(a, -1).conj().T + np.diag(np.diag(a).real))


def _verify_cholesky(a: Values, lower: Values) -> None:
    require(not np.triu(lower, 1).any(), "wrong value", "lower is not 0 above its diagonal")
    _require_close("(lower lower^H)", _product(a, lower, lower.conj().T), _hermitian(a), lower)


def _verify_qr(a: Values, q: Values, r: Values) -> None:
    if not _propagates_nan(a, r):
        require(not np.tril(r, -1).any(), "wrong value", "r is not 0 below its diagonal")
        _orthonormal("q", a, q)
        _require_close("(q r)", _product(a, q, r), a, q)


def _double(a: Values) -> Values:
    return a.astype(complex if np.iscomplexobj(a) else float)


def _verify_svd(a: Values, s: Values, u: Values | None = None, vh: Values | None = None) -> None:
    _require_close("s", s, np.linalg.svdvals(_double(a)), s)
    require(np.all(np.diff(s) <= 0), "wrong value", "s is not in falling order")
    if u is not None and vh is not None:
        _orthonormal("u", a, u)
        _orthonormal("v", a, vh.conj().T)
        _require_close(
            "(u s vh)", _product(a, u[:, : len(s)], np.diag(s), vh[: len(s)]), a, u, s[0]
        )


def _verify_eigh(a: Values, values: Values, vectors: Values | None = None) -> None:
    whole = _hermitian(a)
    _require_close("values", values, np.linalg.eigvalsh(_double(whole)), values)
    require(np.all(np.diff(values) >= 0), "wrong value", "values is not in rising order")
    if vectors is not None:
        _orthonormal("vectors", a, vectors)
        _verify_pairs(whole, values, vectors)


def _verify_eig(a: Values, values: Values, vectors: Values | None = None) -> None:
    expected, basis = np.linalg.eig(_double(a))
    nearest = values[np.abs(expected[:, None] - values).argmin(1)]
    size = np.linalg.cond(basis) * np.abs(expected).max()
    _require_close("values", nearest, expected.astype(complex), values, size)
    if vectors is not None:
        _require_close("|vectors|", np.linalg.norm(vectors, axis=0), np.ones(len(a)), vectors)
        _verify_pairs(a, values, vectors)


def _verify_pairs(a: Values, values: Values, vectors: Values) -> None:
    scaled = _product(a, vectors, np.diag(values))
    _require_close("(vectors values)", scaled, a @ vectors, vectors, np.linalg.norm(_double(a)))


def _verify_solution(read: Callable[[Values], Values], a: Values, b: Values, x: Values) -> None:
    if not _propagates_nan(read(a), x):
        _require_close(
            "(a x)", read(a) @ x, b, a.astype(x.dtype), np.max(np.abs(read(a)) @ np.abs(x))
        )


def _finite(a: Values) -> int:
    return FINE if np.isfinite(a).all() else NOT_FINITE


def _definite(a: Values) -> int:
    return _finite(np.tril(a)) or int(np.linalg.eigvalsh(_double(a))[0] <= 0)


def _lu(a: Values) -> EachMatrix:
    outputs = [(a.shape[-2:], "T"), (a.shape[-2:-1], "int64"), ((), "T")]
    return EachMatrix((a,), outputs, _verify_lu, lambda _: FINE)


def _cholesky(a: Values) -> EachMatrix:
    return EachMatrix((a,), [(a.shape[-2:], "T")], _verify_cholesky, _definite)


def _qr(a: Values, complete: int) -> EachMatrix:
    m, n = a.shape[-2:]
    inner = m if complete else min(m, n)
    return EachMatrix((a,), [((m, inner), "T"), ((inner, n), "T")], _verify_qr, lambda _: FINE)


def _svd(a: Values, vectors: int, complete: int) -> EachMatrix:
    m, n = a.shape[-2:]
    k = min(m, n)
    bases: list[Shape] = [(m, m), (n, n)] if complete else [(m, k), (k, n)]
    outputs = [((k,), "real"), *[(shape, "T") for shape in bases if vectors]]
    return EachMatrix((a,), outputs, _verify_svd, _finite)


def _eigh(a: Values, vectors: int) -> EachMatrix:
    outputs = [(a.shape[-1:], "real"), *[(a.shape[-2:], "T")] * vectors]
    return EachMatrix((a,), outputs, _verify_eigh, lambda a: _finite(np.tril(a)))


def _eig(a: Values, vectors: int) -> EachMatrix:
    outputs = [(a.shape[-1:], "complex"), *[(a.shape[-2:], "complex")] * vectors]
    return EachMatrix((a,), outputs, _verify_eig, _finite)


def _solve(a: Values, b: Values) -> EachMatrix:
    # Only a column of zeros is sure to give a pivot of exactly 0.
    verify = partial(_verify_solution, np.asarray)
    return EachMatrix((a, b), [(b.shape[-2:], "T")], verify, lambda a: int(not a.any(0).all()))


def _solve_triangular(a: Values, b: Values, upper: int, unit_diagonal: int) -> EachMatrix:
    def read(a: Values) -> Values:
        triangle = np.triu(a) if upper else np.tril(a)
        return np.where(np.eye(len(a)) * unit_diagonal, 1, triangle)

    verify = partial(_verify_solution, read)
    return EachMatrix((a, b), [(b.shape[-2:], "T")], verify, lambda a: int(0 in np.diag(read(a))))


_SQUARE: dict[str, Shape] = {
    "odd": (3, 5, 5),
    "unstacked": (4, 4),
    "single": (2, 1, 1),
    "large": (2, 67, 67),
    "special": (3, 4, 4),
    "singular": (3, 4, 4),
    "empty": (0, 3, 3),
}
_OBLONG = _SQUARE | {"tall": (2, 7, 3), "wide": (2, 3, 7)}


def _matrices(name: str, shape: Shape, form: str, gen: InputGenerator) -> Values:
    """In the samples of bad matrices the middle one is bad, and must not affect its neighbours."""
    a = gen(shape, -1, 1)
    if form != "general":
        a = gen.cast(np.where(np.eye(shape[-1]), 2 * shape[-1] + a.real, a))
    if form in ("lower", "upper"):
        unread = np.triu(np.ones(shape[-2:], bool), 1)
        a[..., unread if form == "lower" else unread.T] = np.nan
    if name == "special":
        a[1, 0, 0] = np.nan
    if name == "singular":
        a[1, :, 2] = 0
    return a


def _samples(
    shapes: dict[str, Shape], form: str = "general", sides: int = 0, label: str = "", **attrs: int
) -> dict[str, Sample]:
    def sample(name: str, shape: Shape, gen: InputGenerator) -> Call:
        b = [gen((*shape[:-1], sides))] if sides else []
        return Call(_matrices(name, shape, form, gen), *b, oracle_args=None, **attrs)

    return {label + name: partial(sample, name, shape) for name, shape in shapes.items()}


_spec = partial(Spec, FLOAT, supports_half=False)

SPECS = {
    "lu": _spec(_lu, _samples(_OBLONG)),
    "cholesky": _spec(_cholesky, _samples(_SQUARE, "lower")),
    "qr": _spec(
        _qr, _samples(_OBLONG, complete=0) | _samples(_OBLONG, label="complete-", complete=1)
    ),
    "svd": _spec(
        _svd,
        _samples(_OBLONG, vectors=1, complete=0)
        | _samples(_OBLONG, label="complete-", vectors=1, complete=1)
        | _samples(_OBLONG, label="values-", vectors=0, complete=0),
    ),
    "eigh": _spec(
        _eigh,
        _samples(_SQUARE, "lower", vectors=1)
        | _samples(_SQUARE, "lower", label="values-", vectors=0),
    ),
    "eig": _spec(
        _eig, _samples(_SQUARE, vectors=1) | _samples(_SQUARE, label="values-", vectors=0)
    ),
    "solve": _spec(_solve, _samples(_SQUARE, sides=3) | _samples(_SQUARE, "general", 1, "vector-")),
    "solve_triangular": _spec(
        _solve_triangular,
        _samples(_SQUARE, "lower", 3, upper=0, unit_diagonal=0)
        | _samples(_SQUARE, "upper", 1, "upper-", upper=1, unit_diagonal=0)
        | _samples(_SQUARE, "lower", 2, "unit-", upper=0, unit_diagonal=1),
    ),
}
