"""Arrays from and to NumPy, Python values, other dtypes and other devices."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

from ferrule import _core
from ferrule._array.arguments import checked_array
from ferrule._array.literals import first_leaf, pack_numbers
from ferrule._array.manipulation import stack
from ferrule._base import tracing
from ferrule._base.dtypes import (
    bool_,
    checked_dtype,
    complex128,
    float64,
    from_numpy_dtype,
    is_complex,
    to_numpy_dtype,
    uint64,
)
from ferrule._base.errors import ArgumentError, DTypeError, FerruleError, RangeError
from ferrule._base.lazy_numpy import np
from ferrule._core import Array, Device, DType
from ferrule._device import devices
from ferrule._device.devices import DeviceLike

if TYPE_CHECKING:
    from numpy.typing import NDArray


def asarray(
    obj: object,
    /,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Array:
    """Make an array from an array, a NumPy array, a buffer, a number or nested sequences.

    Python floats take the device's default float. On the CPU a NumPy array's memory is shared
    where it can be, unless `copy` is true; `copy=False` refuses to do anything else.
    """
    if dtype is not None:
        checked_dtype(dtype)
    if isinstance(obj, Array):
        if dtype is None and device is None:
            return _core.contiguous_copy(obj) if copy else obj
        source, copied = obj, False
        target = obj.device if device is None else devices.resolve(device)
    elif isinstance(first := first_leaf(obj), Array):
        target = first.device if device is None else devices.resolve(device)
        source, copied = _stacked(obj, dtype, target, moves=device is not None), True
    else:
        target = devices.resolve(device)
        source, copied = _host_array(obj, dtype, target)
    dtype = dtype or source.dtype

    converts = dtype is not source.dtype or target is not source.device
    if copy is False and (copied or converts):
        raise ArgumentError(f"asarray: copy=False, but {dtype} on {target} takes a copy")
    if converts:
        return _convert(source, dtype, target)
    if copied and tracing.state.trace is not None:
        return _core.contiguous_copy(source)  # Each run gets a new one, which it may write to.
    return _core.contiguous_copy(source) if copy and not copied else source


def astype(
    x: Array, dtype: DType, /, *, copy: bool = True, device: DeviceLike | None = None
) -> Array:
    """Convert to another dtype. With `copy=False`, x itself is returned if nothing changes."""
    checked_array("astype", x)
    return asarray(x, dtype=checked_dtype(dtype), device=device, copy=copy or None)


def to_device(x: Array, device: DeviceLike, /, *, stream: None = None) -> Array:
    """Copy the array to another device. If it is there already, return it."""
    if stream is not None:
        raise ArgumentError("to_device: stream must be None")
    return _convert(x, x.dtype, devices.resolve_required(device))


def to_numpy(x: Array) -> NDArray[Any]:
    """Return a NumPy array: the same memory on the CPU, and a copy from any other device."""
    return _as_numpy(x, is_shared=True)


def peek(x: Array) -> NDArray[Any]:
    """As `to_numpy`, for immediate reading only, so the storage is not marked as shared."""
    return _as_numpy(x, is_shared=False)


def _as_numpy(x: Array, *, is_shared: bool) -> NDArray[Any]:
    if (trace := tracing.state.trace) is not None:
        known = trace.read(x)
        with tracing.untraced():
            values = peek(known).copy()
        values.flags.writeable = False  # A write here would not be part of the plan.
        return values
    if not x.device._is_host:
        x = _core.copy_to_device(x, devices.host())
    return np.asarray(_NumPyView(x, is_shared)).view(to_numpy_dtype(x.dtype))


class _NumPyView:
    """Exposes a host array's memory to NumPy, and keeps it alive as the new array's base."""

    def __init__(self, x: Array, is_shared: bool) -> None:
        self.array = x
        size = x.dtype.itemsize
        self.__array_interface__ = {
            "version": 3,
            "data": (_core.host_address(x, is_shared), x._is_read_only),
            "shape": x.shape,
            "strides": tuple([stride * size for stride in x._strides]),
            "typestr": f"|V{size}",
        }


def _convert(x: Array, dtype: DType, device: Device) -> Array:
    """Cast on the CPU if either end is there, since it has every cast."""
    if x.device is device:
        return x if x.dtype is dtype else _core.cast(x, dtype)
    if device._is_host:
        return _core.cast(_core.copy_to_device(x, device), dtype)
    return _core.copy_to_device(_core.cast(x, dtype), device)


def _host_array(obj: object, dtype: DType | None, target: Device) -> tuple[Array, bool]:
    """Return a CPU array, and whether it is a copy."""
    if (packed := pack_numbers(obj, dtype, target)) is not None:
        return packed, True
    copied = isinstance(obj, numbers.Number | list | tuple | range | np.generic)
    try:
        if copied and not isinstance(obj, np.generic):
            values = _from_python(obj, dtype, target)
        else:
            values = np.asarray(memoryview(obj) if isinstance(obj, bytes) else obj)
    except FerruleError:
        raise
    except OverflowError as error:
        raise RangeError(f"asarray: {error}") from None
    except ValueError as error:
        raise ArgumentError(f"asarray: {error}") from None
    except TypeError as error:
        raise DTypeError(f"asarray: NumPy cannot read it ({error}); try from_dlpack") from None
    if values.dtype.kind in "OSU":
        raise DTypeError(f"asarray: expected numbers, but this {type(obj).__name__} holds others")

    found = from_numpy_dtype(values.dtype)
    has_whole_strides = all(stride % values.itemsize == 0 for stride in values.strides)
    if not (values.dtype.isnative and values.flags.aligned and has_whole_strides):
        values, copied = np.array(values, dtype=to_numpy_dtype(found), order="C"), True
    x = _core.wrap_buffer(values, found)
    canonical = with_canonical_bools(x)
    return canonical, copied or canonical is not x


def with_canonical_bools(x: Array) -> Array:
    """Kernels assume that a bool is 0 or 1, but other libraries may store any byte. Copy if so."""
    if x.dtype is not bool_ or not x.device._is_host or x.size == 0:
        return x
    stored = peek(x).view(np.uint8)
    return x if stored.max() <= 1 else _core.wrap_buffer(np.asarray(stored != 0), bool_)


def _from_python(obj: Any, dtype: DType | None, target: Device) -> NDArray[Any]:
    values = np.array(obj)
    if values.dtype == object or (values.dtype == np.float64 and (values >= 2**63).any()):
        values = _with_huge_integers(np.array(obj, dtype=object), dtype)
    if values.dtype.kind in "OSU":
        return values
    found = from_numpy_dtype(values.dtype)
    from_numpy = isinstance(first_leaf(obj), np.ndarray | np.generic)
    if dtype is None and found in (float64, complex128) and not from_numpy:
        default = target._default_float
        dtype = default if found is float64 else _core.complex_dtype(default)
    if dtype is None or dtype is found or (is_complex(found) and not is_complex(dtype)):
        return values
    with np.errstate(over="ignore"):
        return np.array(obj, dtype=to_numpy_dtype(dtype))


def _with_huge_integers(items: NDArray[np.object_], dtype: DType | None) -> NDArray[Any]:
    """Integers past int64 make NumPy give up, or round a whole list of integers to floats."""
    if all(isinstance(item, numbers.Integral) for item in items.flat):
        return np.array(items.tolist(), dtype=to_numpy_dtype(dtype or uint64))
    for kind, wide in ((numbers.Real, np.float64), (numbers.Complex, np.complex128)):
        if all(isinstance(item, kind) for item in items.flat):
            return items.astype(wide)
    return items


def _stacked(items: Any, dtype: DType | None, device: Device, moves: bool, depth: int = 0) -> Array:
    """Stack nested sequences of arrays on their device, without going through NumPy."""
    if isinstance(items, list | tuple) and isinstance(first_leaf(items), Array):
        if depth == _core.MAX_RANK:
            raise ArgumentError(f"asarray: the sequences are nested more than {depth} deep")
        return stack([_stacked(item, dtype, device, moves, depth + 1) for item in items])
    stays = isinstance(items, Array) and not moves
    return asarray(items, dtype=dtype, device=None if stays else device)
