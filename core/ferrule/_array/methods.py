"""The methods of the core types that are written in Python. Importing this attaches them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ferrule import _core
from ferrule._array import conversion, dlpack, indexing, pickling
from ferrule._array.elementwise import positive
from ferrule._array.manipulation import matrix_transpose
from ferrule._array.products import matmul
from ferrule._base.dtypes import is_complex, is_integer
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._base.lazy_numpy import np
from ferrule._core import Array, Device, DType, contiguous_copy

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def _namespace(x: Array, /, *, api_version: str | None = None) -> ModuleType:
    """Return the module that has the Array API's functions for this array."""
    if api_version is not None and api_version not in _API_VERSIONS:
        raise ArgumentError(
            f"api_version must be None or one of {', '.join(_API_VERSIONS)}, not {api_version!r}"
        )
    return sys.modules["ferrule"]


def _item(x: Array) -> Any:
    """Return the only element as a Python number."""
    if x.size != 1:
        raise ArgumentError(
            f"an array of shape {x.shape} is not a single value; reduce it with all, any or sum"
        )
    return conversion.peek(x).item()


def _tolist(x: Array) -> Any:
    """Return the elements as nested lists of Python numbers."""
    return conversion.peek(x).tolist()


def _as_real(convert: type[int] | type[float]) -> Callable[[Array], float]:
    def method(x: Array) -> float:
        if is_complex(x.dtype):
            raise DTypeError(f"cannot convert {x.dtype} to {convert.__name__}")
        number: float = convert(_item(x))
        return number

    return method


def _as_index(x: Array) -> int:
    if x.ndim != 0 or not is_integer(x.dtype):
        raise DTypeError(f"an array of {x.dtype} with shape {x.shape} is not an integer")
    return int(_item(x))


def _length(x: Array) -> int:
    if x.ndim == 0:
        raise DTypeError("an array with no axes has no length")
    return x.shape[0]


def _iterate(x: Array) -> Iterator[Array]:
    return (x[position] for position in range(_length(x)))


def _as_numpy(x: Array, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
    if not x.device._is_host:
        raise DTypeError(
            f"NumPy cannot read an array on {x.device}; copy it to the host with .numpy()"
        )
    return np.asarray(x.numpy(), dtype=dtype, copy=copy)


def _repr(x: Array) -> str:
    if x._is_placeholder:
        return f"Array(<traced>, shape={x.shape}, dtype={x.dtype}, device='{x.device}')"
    values = conversion.peek(x)
    elements = np.array2string(values, separator=", ", prefix="Array(")
    is_abridged = x.size > np.get_printoptions()["threshold"] or (x.size == 0 and x.ndim != 1)
    shape = f" shape={x.shape}," if is_abridged else ""
    return f"Array({elements},{shape} dtype={x.dtype}, device='{x.device}')"


def _format(x: Array, spec: str) -> str:
    return format(_item(x), spec) if spec else repr(x)


def _transpose(x: Array) -> Array:
    """The transpose of a matrix."""
    if x.ndim != 2:
        raise ArgumentError(f"T is for matrices, not shape {x.shape}; use mT or permute_dims")
    return _core.matrix_transpose(x)


def _matmul_in_place(x: Array, other: Array) -> Array:
    product = matmul(x, other)
    if product.shape != x.shape:
        raise ArgumentError(f"@= cannot write shape {product.shape} into shape {x.shape}")
    x[...] = product
    return x


_METHODS = {
    "T": property(_transpose),
    "mT": property(matrix_transpose),
    "item": _item,
    "numpy": conversion.to_numpy,
    "to_device": conversion.to_device,
    "tolist": _tolist,
    "__array__": _as_numpy,
    "__array_namespace__": _namespace,
    "__array_priority__": 100,  # So that `ndarray + Array` gets our error, not a silent conversion.
    "__bool__": lambda x: bool(_item(x)),
    "__complex__": lambda x: complex(_item(x)),
    "__copy__": lambda x: contiguous_copy(x),
    "__deepcopy__": lambda x, memo: contiguous_copy(x),
    "__dlpack__": dlpack.to_dlpack,
    "__dlpack_device__": dlpack.dlpack_device,
    "__float__": _as_real(float),
    "__format__": _format,
    "__getitem__": indexing.getitem,
    "__imatmul__": _matmul_in_place,
    "__index__": _as_index,
    "__int__": _as_real(int),
    "__iter__": _iterate,
    "__len__": _length,
    "__matmul__": matmul,
    "__pos__": positive,
    "__reduce__": pickling.reduce_array,
    "__repr__": _repr,
    "__rmatmul__": lambda x, other: matmul(other, x),
    "__setitem__": indexing.setitem,
}

_METHODS_BY_TYPE: dict[type, dict[str, object]] = {
    Array: _METHODS,
    DType: {"__reduce__": pickling.reduce_dtype},
    Device: {"__reduce__": pickling.reduce_device},
}

for _type, _methods in _METHODS_BY_TYPE.items():
    for _name, _method in _methods.items():
        setattr(_type, _name, _method)
