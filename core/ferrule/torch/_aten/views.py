"""Views and copies. Torch makes eager views itself, so only compiled graphs use the view ops."""

from functools import partial
from typing import Any

from ferrule import _core
from ferrule._array import manipulation, rearranging
from ferrule._array.arguments import with_length
from ferrule._array.elementwise import imag, real
from ferrule._array.manipulation import broadcast_to, permute_dims, slice_axis
from ferrule._array.padding import PadMode, Widths, cropped, pad_axes
from ferrule._base.dtypes import bool_, is_complex
from ferrule._core import Array, ops
from ferrule.torch._aten.elementwise import as_array
from ferrule.torch._aten.registry import Ints, converter
from ferrule.torch._common.tensors import Layout


@converter("alias", "detach", "clone", "lift_fresh_copy", "view", "_unsafe_view", "unsqueeze")
@converter("squeeze", "squeeze.dim", "squeeze.dims")
def _identity_or_reshape(_: Layout, x: Array, *__: object) -> Array:
    return x


@converter("_to_copy", "prims::convert_element_type")
def to_dtype(out: Layout, x: Array, *_: object) -> Array:
    drops_imaginary = is_complex(x.dtype) and not is_complex(out.dtype) and out.dtype is not bool_
    return _core.cast(real(x) if drops_imaginary else x, out.dtype)


@converter("copy")
def _copy(out: Layout, _: Array, source: Array, *__: object) -> Array:
    return broadcast_to(to_dtype(out, source), out.shape)


@converter("as_strided")
def _as_strided(_: Layout, memory: Array, shape: Ints, strides: Ints, offset: int | None) -> Array:
    """The array must begin where torch's storage does, and have the tensor's strides."""
    return _core.as_strided(memory, tuple(shape), tuple(strides), offset or 0)


@converter("expand")
def _expand(out: Layout, x: Array, *_: object) -> Array:
    return broadcast_to(x, out.shape)


@converter("permute")
def _permute(_: Layout, x: Array, order: Ints) -> Array:
    return permute_dims(x, order)


@converter("slice.Tensor")
def _slice(_: Layout, x: Array, dim: int, start: int | None, end: int | None, step: int) -> Array:
    return slice_axis(x, dim % x.ndim, slice(start, end, step))


@converter("select.int")
def _select(_: Layout, x: Array, dim: int, index: int) -> Array:
    return x[(slice(None),) * (dim % x.ndim) + (index,)]


@converter("split_with_sizes")
def _split(_: Layout, x: Array, lengths: Ints, dim: int) -> list[Array]:
    return manipulation.split_axis(x, dim % x.ndim, lengths)


@converter("diagonal")
def _diagonal(_: Layout, x: Array, offset: int, rows: int, columns: int) -> Array:
    return manipulation.diagonal_view(manipulation.moveaxis(x, (rows, columns), (-2, -1)), offset)


@converter("unfold")
def _unfold(out: Layout, x: Array, dim: int, _: int, step: int) -> Array:
    if x.ndim == 0:
        return x
    stride = x._strides[dim]
    strides = with_length(x._strides, dim % x.ndim, stride * step)
    return _core.as_strided(x, out.shape, (*strides, stride), 0)


@converter("view_as_real")
def _view_as_real(_: Layout, x: Array) -> Array:
    return manipulation.stack([real(x), imag(x)], axis=-1)


@converter("slice_scatter")
def _slice_scatter(out: Layout, x: Array, source: Array, *part: Any) -> Array:
    result = _core.contiguous_copy(x)
    window = _slice(out, result, *part)
    ops.copy(broadcast_to(to_dtype(out, source), window.shape), out=window)
    return result


@converter("select_scatter")
def _select_scatter(out: Layout, x: Array, source: Array, dim: int, index: int) -> Array:
    result = _core.contiguous_copy(x)
    ops.copy(to_dtype(out, source), out=_select(out, result, dim, index))
    return result


@converter("cat")
def _cat(out: Layout, parts: list[Array], dim: int) -> Array:
    """An empty vector may be among parts of any rank."""
    filled = [to_dtype(out, x) for x in parts if x.size]
    return manipulation.concat(filled, axis=dim) if filled else parts[0]


@converter("flip")
def _flip(_: Layout, x: Array, dims: Ints) -> Array:
    return manipulation.flip(x, axis=dims) if x.ndim else x


@converter("repeat")
def _repeat(_: Layout, x: Array, counts: Ints) -> Array:
    return rearranging.tile(x, counts)


@converter("constant_pad_nd")
def _pad(out: Layout, x: Array, widths: Ints, value: Any) -> Array:
    x, remaining = cropped(x, _widths(x, widths))
    is_zero = type(value) in (int, float) and repr(value) in ("0", "0.0")
    return pad_axes(x, remaining, PadMode.CONSTANT, 0 if is_zero else as_array(value, x.dtype, out))


def _pad_from_inside(mode: PadMode, _: Layout, x: Array, widths: Ints) -> Array:
    """What a negative width crops can still be repeated at the other end."""
    pairs = _widths(x, widths)
    x = pad_axes(x, [(max(before, 0), max(after, 0)) for before, after in pairs], mode)
    return cropped(x, [(min(before, 0), min(after, 0)) for before, after in pairs])[0]


def _widths(x: Array, widths: Ints) -> Widths:
    """Torch's come in pairs from the last axis backwards, and a negative one crops."""
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    return [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]


for _name, _mode in (("reflection", PadMode.REFLECT), ("replication", PadMode.EDGE)):
    converter(*[f"{_name}_pad{rank}d" for rank in (1, 2, 3)])(partial(_pad_from_inside, _mode))
converter("tril")(lambda _, x, diagonal: rearranging.tril(x, k=diagonal))
converter("triu")(lambda _, x, diagonal: rearranging.triu(x, k=diagonal))
