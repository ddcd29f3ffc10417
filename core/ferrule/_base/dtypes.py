"""The dtypes, and their NumPy counterparts."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

from ferrule._base.errors import DTypeError
from ferrule._base.lazy_numpy import np
from ferrule._core import DType, dtypes

bool_ = dtypes["bool"]
int8 = dtypes["int8"]
int16 = dtypes["int16"]
int32 = dtypes["int32"]
int64 = dtypes["int64"]
uint8 = dtypes["uint8"]
uint16 = dtypes["uint16"]
uint32 = dtypes["uint32"]
uint64 = dtypes["uint64"]
float16 = dtypes["float16"]
bfloat16 = dtypes["bfloat16"]
float32 = dtypes["float32"]
float64 = dtypes["float64"]
complex64 = dtypes["complex64"]
complex128 = dtypes["complex128"]

HALF_FLOATS = (float16, bfloat16)

_COMPLEX = frozenset([complex64, complex128])
_FLOATING = frozenset([*HALF_FLOATS, float32, float64, *_COMPLEX])
_UNSIGNED = frozenset([uint8, uint16, uint32, uint64])
_INTEGER = frozenset([int8, int16, int32, int64, *_UNSIGNED])


def is_floating(dtype: DType) -> bool:
    return dtype in _FLOATING


def is_complex(dtype: DType) -> bool:
    return dtype in _COMPLEX


def is_integer(dtype: DType) -> bool:
    return dtype in _INTEGER


def is_unsigned(dtype: DType) -> bool:
    return dtype in _UNSIGNED


def working_dtype(dtype: DType) -> DType:
    """Half floats are computed in float32, so that a result of several steps is rounded once."""
    return float32 if dtype in HALF_FLOATS else dtype


def checked_dtype(dtype: object) -> DType:
    if not isinstance(dtype, DType):
        raise DTypeError(f"expected a Ferrule dtype such as ferrule.float32, not {dtype!r}")
    return dtype


@cache
def to_numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype is bfloat16:
        import ml_dtypes  # noqa: F401  It registers bfloat16 with NumPy.
    return np.dtype(dtype.name)


@lru_cache(maxsize=64)
def from_numpy_dtype(numpy_dtype: np.dtype[Any]) -> DType:
    if numpy_dtype.name not in dtypes:
        raise DTypeError(f"Ferrule has no dtype for NumPy's {numpy_dtype}")
    return dtypes[numpy_dtype.name]
