"""The dtypes, and their NumPy counterparts."""

from typing import Any

import numpy as np

from ferrule._core import DType, dtypes
from ferrule._errors import DTypeError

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

_BY_NUMPY_DTYPE = {np.dtype(name): dtype for name, dtype in dtypes.items() if dtype is not bfloat16}
_NUMPY_DTYPES = {dtype: numpy_dtype for numpy_dtype, dtype in _BY_NUMPY_DTYPE.items()}


def is_floating(dtype: DType) -> bool:
    return dtype.kind.endswith("floating")


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "complex floating"


def is_integer(dtype: DType) -> bool:
    return dtype.kind.endswith("integer")


def is_unsigned(dtype: DType) -> bool:
    return dtype.kind == "unsigned integer"


def working_dtype(dtype: DType) -> DType:
    """Half floats are computed in float32, so that a result of several steps is rounded once."""
    return float32 if dtype in HALF_FLOATS else dtype


def checked_dtype(dtype: object) -> DType:
    if not isinstance(dtype, DType):
        raise DTypeError(f"expected a Ferrule dtype such as ferrule.float32, not {dtype!r}")
    return dtype


def to_numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype not in _NUMPY_DTYPES:
        import ml_dtypes  # Only bfloat16 needs it.

        _NUMPY_DTYPES[dtype] = np.dtype(ml_dtypes.bfloat16)
    return _NUMPY_DTYPES[dtype]


def from_numpy_dtype(numpy_dtype: np.dtype[Any]) -> DType:
    dtype = _BY_NUMPY_DTYPE.get(numpy_dtype) or dtypes.get(numpy_dtype.name)
    if dtype is None:
        raise DTypeError(f"Ferrule has no dtype for NumPy's {numpy_dtype}")
    return dtype
