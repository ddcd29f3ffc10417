"""Rows for linear algebra in float32, against the peers and against OpenBLAS called directly."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy_openblas32  # type: ignore[import-untyped]
import torch

import ferrule as fr
from rows import FERRULE, NUMPY, PYTORCH, Figures, Row, Setting, check, normal, time_all, to_numpy

OPENBLAS = "OpenBLAS"
SIDE = 512

# A factorization is checked by multiplying it out, as its vectors' signs are free. Other factors
# have the same product, so its values are checked too.
TOLERANCE = 1e-4


@cache
def openblas() -> ctypes.CDLL:
    """The very library that the CPU plugin uses, without LAPACKE's extra search for NaN."""
    library = ctypes.CDLL(str(next(Path(scipy_openblas32.get_lib_dir()).glob("*scipy_openblas*"))))
    library.scipy_LAPACKE_set_nancheck(0)
    return library


def lapacke(routine: str, threads: int, *arguments: Any) -> None:
    """Calls a routine on column-major matrices, and leaves one thread set, as the plugin does."""
    column_major = 102
    converted = [x.ctypes if isinstance(x, np.ndarray) else x for x in arguments]
    openblas().scipy_openblas_set_num_threads(threads)
    getattr(openblas(), f"scipy_LAPACKE_{routine}")(column_major, *converted)
    openblas().scipy_openblas_set_num_threads(1)


def direct_svd(threads: int, a: Any) -> Any:
    n = len(a)
    u, vh = (np.empty_like(a, order="F") for _ in range(2))
    s = np.empty(n, a.dtype)
    lapacke("sgesdd", threads, ord("A"), n, n, a.copy("F"), n, s, u, n, vh, n)
    return u, s, vh


def direct_eigh(threads: int, a: Any) -> Any:
    n = len(a)
    values, vectors = np.empty(n, a.dtype), a.copy("F")
    lapacke("ssyevd", threads, ord("V"), ord("L"), n, vectors, n, values)
    return values, vectors


def direct_solve(threads: int, a: Any, b: Any) -> Any:
    n = len(a)
    x = b.copy("F")
    lapacke("sgesv", threads, n, b.shape[1], a.copy("F"), n, np.empty(n, np.int32), x, n)
    return x


def measure(
    name: str,
    inputs: list[Any],
    rebuild: Callable[..., Any],
    expected: Any,
    setting: Setting,
    direct: Callable[..., Any] | None = None,
) -> Figures:
    """`rebuild` takes a contender's results, and must give what is expected."""
    contenders: dict[str, Callable[[], Any]] = {
        FERRULE: partial(getattr(fr.linalg, name), *map(fr.asarray, inputs)),
        NUMPY: partial(getattr(np.linalg, name), *inputs),
        PYTORCH: partial(getattr(torch.linalg, name), *map(torch.from_numpy, inputs)),
    }
    if direct is not None:
        # Already in its own order, so that its time holds no transposing by NumPy.
        contenders[OPENBLAS] = partial(direct, setting.threads, *map(np.asfortranarray, inputs))
    for contender, work in contenders.items():
        result = work()
        parts = map(to_numpy, result if isinstance(result, tuple) else [result])
        check(contender, rebuild(*parts), expected, TOLERANCE)
    return time_all(contenders, setting)


def well_conditioned(*shape: int) -> Any:
    return normal(*shape) + np.float32(4 * shape[-1] ** 0.5) * np.eye(shape[-1], dtype=np.float32)


def with_values(matrix: Any, values: Any) -> Any:
    """Both as one array to check. The values are scaled down, so as not to widen the tolerance."""
    return np.vstack([matrix, values / SIDE**0.5], dtype=matrix.dtype)


def svd(setting: Setting) -> Figures:
    a = normal(SIDE, SIDE)
    expected = with_values(a, np.linalg.svdvals(a.astype(np.float64)))
    return measure(
        "svd", [a], lambda u, s, vh: with_values((u * s) @ vh, s), expected, setting, direct_svd
    )


def eigh(setting: Setting) -> Figures:
    a = normal(SIDE, SIDE) + normal(SIDE, SIDE).T
    expected = with_values(a, np.linalg.eigvalsh(a.astype(np.float64)))
    return measure(
        "eigh", [a], lambda w, v: with_values((v * w) @ v.T, w), expected, setting, direct_eigh
    )


def solve(setting: Setting) -> Figures:
    a, b = well_conditioned(SIDE, SIDE), normal(SIDE, SIDE)
    return measure("solve", [a, b], lambda x: a @ x, b, setting, direct_solve)


def small_inverses(setting: Setting) -> Figures:
    a = well_conditioned(10_000, 4, 4)
    identities = np.broadcast_to(np.eye(4, dtype=np.float32), a.shape)
    return measure("inv", [a], lambda x: a @ x, identities, setting)


ROWS = [
    Row(f"svd, {SIDE}", svd, 1.1, rivals=(OPENBLAS,)),
    Row(f"eigh, {SIDE}", eigh, 1.1, rivals=(OPENBLAS,)),
    Row(f"solve, {SIDE}, with as many right-hand sides", solve, 1.1, rivals=(OPENBLAS,)),
    Row("inverse of 10,000 4x4", small_inverses, 1.0, rivals=(PYTORCH,)),
]
