"""Padding in every mode, as the op `pad` or as its parts."""

import math
from collections.abc import Sequence
from enum import IntEnum

from ferrule import _core
from ferrule._array.arguments import Number
from ferrule._array.composites import is_one_op, tables_for
from ferrule._array.creation import arange
from ferrule._array.elementwise import clip
from ferrule._array.gather import take
from ferrule._array.manipulation import pad, slice_axis
from ferrule._base.errors import ArgumentError
from ferrule._base.sizes import is_symbolic
from ferrule._core import Array, ops

Widths = Sequence[tuple[int, int]]  # Before and after, for each axis.

_MAX_RANK = len(ops.pad.defaults["before"])


class PadMode(IntEnum):
    """The FR_PAD_* values."""

    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    WRAP = 3


def cropped(x: Array, widths: Widths) -> tuple[Array, Widths]:
    """Cut off what negative widths ask for. Also return the widths that remain to be added."""
    remaining = []
    for axis, (before, after) in enumerate(widths):
        length = x.shape[axis]
        if length + before + after < 0:
            raise ArgumentError(f"cannot cut {-before - after} from axis {axis} of shape {x.shape}")
        x = slice_axis(x, axis, slice(max(-before, 0), max(length + min(after, 0), 0)))
        added = length + before + after - x.shape[axis]
        remaining.append((first := min(max(before, 0), added), added - first))
    return x, remaining


def pad_axes(x: Array, widths: Widths, mode: PadMode, value: Number | Array = 0) -> Array:
    """Add elements to each axis, in a new array. Symbolic widths cannot be the op's attributes."""
    if (
        x.size == 0
        or not 0 < x.ndim <= _MAX_RANK
        or any(is_symbolic(n) for width in widths for n in width)
        or not is_one_op(ops.pad, x)
    ):
        return pad_in_parts(x, widths, mode, value)
    fill = None
    if isinstance(value, Array):
        fill = value
    elif value != 0 or math.copysign(1, value.real) < 0:
        fill = _core.empty((), x.dtype, x.device)
        _core.fill(fill, value)
    before, after = ([int(n) for n in side] for side in zip(*widths, strict=True))
    return ops.pad(x, fill, mode=int(mode), before=before, after=after)


def pad_in_parts(x: Array, widths: Widths, mode: int, value: Number | Array) -> Array:
    if not any(before or after for before, after in widths):
        return _core.contiguous_copy(x)
    if mode == PadMode.CONSTANT:
        return pad(x, widths, value)
    for axis, width in enumerate(widths):
        if any(width):
            if not x.shape[axis]:
                name = PadMode(mode).name.lower()
                raise ArgumentError(f"cannot pad the empty axis {axis} in the mode {name!r}")
            with tables_for(x.device, x.shape[axis], *width):
                positions = _sources(x.shape[axis], *width, mode).to_device(x.device)
            x = take(x, positions, axis=axis)
    return x


def _sources(length: int, before: int, after: int, mode: int) -> Array:
    positions = arange(-before, length + after)
    if mode == PadMode.EDGE or length == 1:
        return clip(positions, 0, length - 1)
    if mode == PadMode.WRAP:
        return positions % length
    period = 2 * (length - 1)
    return ops.minimum(positions % period, -positions % period)
