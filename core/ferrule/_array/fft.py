"""The functions of `ferrule.fft`."""

import math
import numbers
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ferrule import _core
from ferrule._array.arguments import checked_array, checked_axes, checked_int, checked_ints
from ferrule._array.conversion import asarray
from ferrule._array.elementwise import conj
from ferrule._array.manipulation import moveaxis, pad
from ferrule._array.rearranging import roll
from ferrule._base.dtypes import checked_dtype, is_complex, is_floating, working_dtype
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array, DType, Op, ops
from ferrule._device import devices
from ferrule._device.devices import DeviceLike

_Norm = Literal["backward", "ortho", "forward"]
_Ints = Sequence[int] | None

# The power of the signal's size that divides a forward transform. An inverse one takes the rest.
_FORWARD_POWERS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}


def fft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The transform along one axis."""
    return _along_axis("fft", ops.fft, x, n, axis, norm)


def ifft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `fft`."""
    return _along_axis("ifft", ops.ifft, x, n, axis, norm)


def rfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The first n // 2 + 1 elements of a real signal's transform."""
    return _along_axis("rfft", ops.rfft, x, n, axis, norm)


def irfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `rfft`. Without `n`, the signal's length is taken to be even."""
    return _along_axis("irfft", ops.irfft, x, n, axis, norm)


def hfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The real transform of a signal with Hermitian symmetry, given its first half."""
    return _along_axis("hfft", ops.irfft, conj(_floats("hfft", x)), n, axis, norm)


def ihfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `hfft`."""
    return conj(_along_axis("ihfft", ops.rfft, x, n, axis, norm))


def fftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Array:
    """The transform along several axes, or all. -1 in `s` leaves that axis as long as it is."""
    return _transform("fftn", ops.fft, x, s, axes, norm)


def ifftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Array:
    """The inverse of `fftn`."""
    return _transform("ifftn", ops.ifft, x, s, axes, norm)


def rfftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Array:
    """As `fftn` for a real signal, keeping the first half of the last of `axes`."""
    return _transform("rfftn", ops.rfft, x, s, axes, norm)


def irfftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Array:
    """The inverse of `rfftn`."""
    return _transform("irfftn", ops.irfft, x, s, axes, norm)


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: DeviceLike | None = None
) -> Array:
    """The frequency of each element of `fft`, for n samples that are `d` apart."""
    dtype = _frequency_dtype("fftfreq", n, d, dtype, device)
    return asarray(np.fft.fftfreq(int(n), float(d)), dtype=dtype, device=device)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: DeviceLike | None = None
) -> Array:
    """The frequency of each element of `rfft`, for n samples that are `d` apart."""
    dtype = _frequency_dtype("rfftfreq", n, d, dtype, device)
    return asarray(np.fft.rfftfreq(int(n), float(d)), dtype=dtype, device=device)


def fftshift(x: Array, /, *, axes: int | Sequence[int] | None = None) -> Array:
    """Move frequency 0 to the middle of some axes, or all."""
    return _roll_halfway("fftshift", x, axes, direction=1)


def ifftshift(x: Array, /, *, axes: int | Sequence[int] | None = None) -> Array:
    """The inverse of `fftshift`."""
    return _roll_halfway("ifftshift", x, axes, direction=-1)


def _along_axis(caller: str, op: Op, x: Array, n: int | None, axis: int, norm: str) -> Array:
    lengths = None if n is None else [_checked_length(caller, n)]
    return _transform(caller, op, x, lengths, [checked_int(caller, "axis", axis)], norm)


def _transform(caller: str, op: Op, x: Array, s: _Ints, axes: _Ints, norm: str) -> Array:
    x = _floats(caller, x)
    if op is ops.rfft and is_complex(x.dtype):
        raise DTypeError(f"{caller}: takes real arrays, not {x.dtype}")
    if not isinstance(norm, str) or norm not in _FORWARD_POWERS:
        raise ArgumentError(
            f"{caller}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}"
        )
    axes, lengths = _axes_and_lengths(caller, op, x, s, axes)
    dtype = x.dtype if op is ops.rfft or is_complex(x.dtype) else _core.complex_dtype(x.dtype)
    if not axes:
        return asarray(x, dtype=dtype, copy=True)

    last = range(-len(axes), 0)
    needed = [*lengths[:-1], lengths[-1] // 2 + 1] if op is ops.irfft else lengths
    x = _core.cast(_resized(moveaxis(x, axes, last), needed), dtype)
    power = 1 - _FORWARD_POWERS[norm] if caller.startswith("i") else _FORWARD_POWERS[norm]
    result = op(x, rank=len(axes), scale=math.prod(lengths) ** -power, length=lengths[-1])
    return moveaxis(result, last, axes)


def _axes_and_lengths(
    caller: str, op: Op, x: Array, s: _Ints, axes: _Ints
) -> tuple[Sequence[int], list[int]]:
    """Return the axes to transform, and the signal's length along each."""
    asked = None if s is None else checked_ints(caller, "each length in s", s)
    if axes is None and asked is not None:
        axes = range(-len(asked), 0)
    axes = checked_axes(caller, axes, x.ndim)
    if not axes and op in (ops.rfft, ops.irfft):
        raise ArgumentError(f"{caller}: needs an axis to transform (shape {x.shape})")

    lengths = [x.shape[axis] for axis in axes]
    if asked is not None:
        if len(asked) != len(axes):
            raise ArgumentError(f"{caller}: s is {asked} but there are {len(axes)} axes, {axes}")
        lengths = [whole if n == -1 else n for n, whole in zip(asked, lengths, strict=True)]
    elif op is ops.irfft:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if any(length < 1 for length in lengths):
        raise ArgumentError(
            f"{caller}: the signal's lengths must be at least 1, not {tuple(lengths)} "
            f"(axes {axes} of shape {x.shape})"
        )
    return axes, lengths


def _resized(x: Array, lengths: list[int]) -> Array:
    """Cut the last axes, or pad them with zeros."""
    x = x[(..., *[slice(length) for length in lengths])]
    present = x.shape[-len(lengths) :]
    return pad(x, [(0, length - kept) for length, kept in zip(lengths, present, strict=True)])


def _floats(caller: str, x: Array) -> Array:
    dtype = x.dtype if is_floating(checked_array(caller, x).dtype) else x.device._default_float
    return _core.cast(x, working_dtype(dtype))


def _checked_length(caller: str, n: int) -> int:
    n = checked_int(caller, "n", n)
    if n < 1:
        raise ArgumentError(f"{caller}: n must be at least 1, not {n}")
    return n


def _frequency_dtype(
    caller: str, n: int, d: float, dtype: DType | None, device: DeviceLike | None
) -> DType:
    """Check the arguments of a function that lists frequencies, and return the result's dtype."""
    if not isinstance(d, numbers.Real) or d == 0:
        raise ArgumentError(f"{caller}: d must be a real number other than 0, not {d!r}")
    target = devices.resolve(device)
    dtype = target._default_float if dtype is None else checked_dtype(dtype)
    if not is_floating(dtype) or is_complex(dtype):
        raise DTypeError(f"{caller}: dtype must be a real float, not {dtype}")
    _core.empty((_checked_length(caller, n),), dtype, target)  # Refuses a bad size.
    return dtype


def _roll_halfway(caller: str, x: Array, axes: int | Sequence[int] | None, direction: int) -> Array:
    chosen = checked_axes(caller, axes, checked_array(caller, x).ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in chosen], axis=chosen)
