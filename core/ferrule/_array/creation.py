"""Creation functions: empty, full, eye, arange, linspace and their kin."""

import math

from ferrule import _core
from ferrule._array.arguments import (
    Number,
    ShapeLike,
    checked_array,
    checked_index,
    checked_int,
    checked_shape,
)
from ferrule._array.conversion import asarray
from ferrule._array.manipulation import diagonal_view
from ferrule._base.dtypes import (
    bool_,
    checked_dtype,
    int64,
    is_floating,
    is_integer,
    to_numpy_dtype,
)
from ferrule._base.errors import ArgumentError, DTypeError, RangeError
from ferrule._base.lazy_numpy import np
from ferrule._core import Array, Device, DType, ops
from ferrule._device import devices
from ferrule._device.devices import DeviceLike


def empty(
    shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike | None = None
) -> Array:
    """Make an array whose elements are not set."""
    target = devices.resolve(device)
    dtype = target._default_float if dtype is None else checked_dtype(dtype)
    return _core.empty(checked_shape("empty", shape), dtype, target)


def full(
    shape: ShapeLike,
    fill_value: Number,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Make an array with one value throughout."""
    target = devices.resolve(device)
    result = empty(shape, dtype=dtype or _dtype_of_number(fill_value, target), device=target)
    _core.fill(result, fill_value)
    return result


def zeros(
    shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike | None = None
) -> Array:
    """Make an array of zeros."""
    return full(shape, 0.0, dtype=dtype, device=device)


def ones(
    shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike | None = None
) -> Array:
    """Make an array of ones."""
    return full(shape, 1.0, dtype=dtype, device=device)


def empty_like(
    x: Array, /, *, dtype: DType | None = None, device: DeviceLike | None = None
) -> Array:
    """Make an array like x, whose elements are not set."""
    checked_array("empty_like", x)
    return empty(x.shape, dtype=dtype or x.dtype, device=x.device if device is None else device)


def full_like(
    x: Array, /, fill_value: Number, *, dtype: DType | None = None, device: DeviceLike | None = None
) -> Array:
    """Make an array like x, with one value throughout."""
    result = empty_like(checked_array("full_like", x), dtype=dtype, device=device)
    _core.fill(result, fill_value)
    return result


def zeros_like(
    x: Array, /, *, dtype: DType | None = None, device: DeviceLike | None = None
) -> Array:
    """Make an array like x, of zeros."""
    return full_like(checked_array("zeros_like", x), 0, dtype=dtype, device=device)


def ones_like(
    x: Array, /, *, dtype: DType | None = None, device: DeviceLike | None = None
) -> Array:
    """Make an array like x, of ones."""
    return full_like(checked_array("ones_like", x), 1, dtype=dtype, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Make a matrix with ones on its k-th diagonal, and zeros elsewhere."""
    result = zeros((n_rows, n_rows if n_cols is None else n_cols), dtype=dtype, device=device)
    _core.fill(diagonal_view(result, checked_index("eye", "k", k)), 1)
    return result


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Make the values from `start` up to, but not including, `stop`."""
    if stop is None:
        start, stop = 0, start
    bounds = (start, stop, step)
    if not all(isinstance(bound, int | float | np.integer | np.floating) for bound in bounds):
        raise DTypeError(f"arange: start, stop and step must be real numbers, not {bounds}")
    if step == 0:
        raise ArgumentError("arange: step cannot be 0")
    target = devices.resolve(device)
    if all(isinstance(bound, int | np.integer) for bound in bounds):
        first, end, stride = (checked_index("arange", "a bound", bound) for bound in bounds)  # type: ignore[arg-type]
        return _integer_range(first, end, stride, checked_dtype(dtype or int64), target)

    steps = (stop - start) / step
    if not math.isfinite(steps):
        raise ArgumentError(f"arange: {start} to {stop} by {step} has no finite length")
    # In float64 on the host, so that each value is rounded once whatever the device has.
    positions = _integer_range(0, math.ceil(steps), 1, int64, devices.host())
    values = positions * float(step) + float(start)
    return asarray(values, dtype=dtype or target._default_float, device=target)


def _integer_range(start: int, stop: int, step: int, dtype: DType, device: Device) -> Array:
    count = max(0, -((start - stop) // step))
    result = empty(count, dtype=dtype, device=device)
    if count == 0:
        return result
    limits = np.iinfo(to_numpy_dtype(dtype if is_integer(dtype) else int64))
    ends = (start, start + (count - 1) * step)
    if all(limits.min <= end <= limits.max for end in ends):
        return ops.arange(out=result, start=_wrapped(start), step=_wrapped(step))
    if not is_floating(dtype):
        raise RangeError(f"arange: {ends[0]} to {ends[1]} is out of range for {dtype}")
    return asarray(range(start, stop, step), dtype=dtype, device=device)


def _wrapped(number: int) -> int:
    """The int64 with the same low bits."""
    return number if -(2**63) <= number < 2**63 else (number + 2**63) % 2**64 - 2**63


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
) -> Array:
    """Make `num` evenly spaced values from `start` to `stop`."""
    target = devices.resolve(device)
    natural = _core.promote(_dtype_of_number(start, target), _dtype_of_number(stop, target))
    dtype = dtype or _core.promote(natural, target._default_float)
    empty(checked_int("linspace", "num", num), dtype=dtype, device=target)  # Refuses a bad size.
    values = np.linspace(start + 0.0, stop + 0.0, num, endpoint=endpoint)
    return asarray(values, dtype=dtype, device=target)


def _dtype_of_number(value: object, device: Device) -> DType:
    if type(value) not in (bool, int, float, complex) and isinstance(value, np.generic):
        return asarray(value, device=devices.host()).dtype
    if isinstance(value, int):
        return bool_ if isinstance(value, bool) else int64
    if isinstance(value, float):
        return device._default_float
    if isinstance(value, complex):
        return _core.complex_dtype(device._default_float)
    raise DTypeError(f"expected a number, not {type(value).__name__}")
