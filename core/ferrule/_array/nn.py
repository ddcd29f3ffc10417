"""The functions of `ferrule.nn`."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from ferrule._array.arguments import checked_array, checked_axis, checked_ints
from ferrule._array.manipulation import reshape
from ferrule._base.dtypes import float64
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._base.padding import Padding, same_padding, transposed_padding
from ferrule._core import Array, Op, ops

_Pair = int | Sequence[int]
_PaddingLike = int | str | Sequence[int | Sequence[int]]


def conv2d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: _Pair = 1,
    padding: _PaddingLike = 0,
    dilation: _Pair = 1,
    groups: int = 1,
) -> Array:
    """Convolve x, (N, C, H, W), with w, (M, C / groups, KH, KW).

    With "same" padding the result is ceil(H / stride) by ceil(W / stride).
    """
    name = "conv2d"
    lengths, window = _image_size(name, "x", x), _image_size(name, "w", w)
    strides, dilations = _pair(name, "stride", stride), _pair(name, "dilation", dilation)
    before, after = _padding(
        name, padding, lambda: same_padding(lengths, window, strides, dilations)
    )
    attrs = {"stride": strides, "dilation": dilations, "pad_before": before, "pad_after": after}
    return _run(name, ops.conv, x, w, bias, groups=groups, **attrs)


def conv2d_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: _Pair = 1,
    padding: _PaddingLike = 0,
    output_padding: _Pair = 0,
    dilation: _Pair = 1,
    groups: int = 1,
) -> Array:
    """The transpose of conv2d, for x, (N, C, H, W), and w, (C, M / groups, KH, KW).

    `padding` is cut from the result, and `output_padding` is added to its end. With "same" padding
    the result is H * stride by W * stride.
    """
    name = "conv2d_transpose"
    lengths, window = _image_size(name, "x", x), _image_size(name, "w", w)
    strides, dilations = _pair(name, "stride", stride), _pair(name, "dilation", dilation)
    extras = _pair(name, "output_padding", output_padding)
    if any(not 0 <= extras[axis] < max(strides[axis], dilations[axis], 1) for axis in (0, 1)):
        raise ArgumentError(
            f"{name}: output_padding {extras} must be at least 0, and less than the stride "
            f"{strides} or the dilation {dilations}"
        )
    enlarged = [lengths[axis] * strides[axis] for axis in (0, 1)]
    before, after = _padding(
        name,
        padding,
        lambda: transposed_padding(lengths, window, strides, dilations, extras, enlarged),
    )
    after = [after[axis] - extras[axis] for axis in (0, 1)]
    attrs = {"stride": strides, "dilation": dilations, "pad_before": before, "pad_after": after}
    return _run(name, ops.conv_transpose, x, w, bias, groups=groups, **attrs)


def max_pool2d(
    x: Array,
    kernel_size: _Pair,
    *,
    stride: _Pair | None = None,
    padding: _PaddingLike = 0,
    dilation: _Pair = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest element of each window. The stride is `kernel_size` unless it is given."""
    attrs = _pool_attrs("max_pool2d", x, kernel_size, stride, padding, dilation)
    return _run("max_pool2d", ops.max_pool, x, ceil_mode=int(bool(ceil_mode)), **attrs)


def avg_pool2d(
    x: Array,
    kernel_size: _Pair,
    *,
    stride: _Pair | None = None,
    padding: _PaddingLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window. The stride is `kernel_size` unless it is given."""
    attrs = _pool_attrs("avg_pool2d", x, kernel_size, stride, padding, 1)
    flags = {"ceil_mode": int(bool(ceil_mode)), "count_padding": int(bool(count_include_pad))}
    return _run("avg_pool2d", ops.avg_pool, x, **flags, **attrs)


def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
) -> Array:
    """Normalize each channel of x, (N, C, ...), by the given statistics, as in inference."""
    return ops.batch_norm(x, mean, variance, weight, bias, eps=eps)


def group_norm(
    x: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
) -> Array:
    """Normalize each group of channels of x, (N, C, ...). The weight and the bias are (C,)."""
    return ops.group_norm(x, weight, bias, groups=num_groups, eps=eps)


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, *, eps: float = 1e-5
) -> Array:
    """Normalize over the last axis or, if weight or bias has more, over as many as that has."""
    return _normalize(ops.layer_norm, x, [weight, bias], eps)


def rms_norm(x: Array, weight: Array | None = None, *, eps: float | None = None) -> Array:
    """x / sqrt(mean(x * x) + eps) * weight, over the last axis or as many as weight has.

    As in PyTorch, eps defaults to the epsilon of float64 for that dtype, and else of float32.
    """
    if eps is None:
        eps = 2.0**-52 if checked_array("rms_norm", x).dtype is float64 else 2.0**-23
    return _normalize(ops.rms_norm, x, [weight], eps)


def softmax(x: Array, axis: int = -1) -> Array:
    """exp(x) / sum(exp(x)) along an axis."""
    return ops.softmax(x, axis=checked_axis("softmax", axis, checked_array("softmax", x).ndim))


def log_softmax(x: Array, axis: int = -1) -> Array:
    """log(softmax(x)), accurate where that is close to 0 or very negative."""
    checked_array("log_softmax", x)
    return ops.log_softmax(x, axis=checked_axis("log_softmax", axis, x.ndim))


def relu(x: Array) -> Array:
    """max(x, 0)"""
    return ops.relu(x)


def gelu(x: Array, *, approximate: Literal["none", "tanh"] = "none") -> Array:
    """x times the standard normal distribution function of x: exact, or approximated with tanh."""
    if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return ops.gelu(x) if approximate == "none" else ops.gelu_tanh(x)


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))"""
    return ops.sigmoid(x)


def silu(x: Array) -> Array:
    """x * sigmoid(x)"""
    return ops.silu(x)


def _normalize(op: Op, x: Array, affine: list[Array | None], eps: float) -> Array:
    """Run an op on the last axis, into which go as many axes as the `affine` arrays have."""
    given = [checked_array(op.name, part) for part in affine if part is not None]
    rank = max((part.ndim for part in given), default=1)
    if rank <= 1:
        return op(x, *affine, eps=eps)
    features = checked_array(op.name, x).shape[-rank:]
    for part in given:
        if part.shape != features:
            raise ArgumentError(f"{op.name}: shape {part.shape} is not the end of x's, {x.shape}")
    size = math.prod(features)
    flat = [None if part is None else reshape(part, size) for part in affine]
    return reshape(op(reshape(x, (*x.shape[:-rank], size)), *flat, eps=eps), x.shape)


def _run(name: str, op: Op, *inputs: Array | None, **attrs: object) -> Array:
    """Run an op that serves any number of spatial axes, and put `name` in its errors."""
    try:
        return op(*inputs, **attrs)
    except (ArgumentError, DTypeError) as error:
        raise type(error)(str(error).replace(op.name, name, 1)) from None


def _image_size(caller: str, name: str, array: Array) -> tuple[int, ...]:
    if checked_array(caller, array).ndim != 4:
        raise ArgumentError(f"{caller}: {name} must have 4 axes, but has shape {array.shape}")
    return array.shape[2:]


def _pair(caller: str, name: str, value: _Pair) -> tuple[int, ...]:
    values = checked_ints(caller, name, value)
    if len(values) not in (1, 2):
        raise ArgumentError(f"{caller}: {name} must be one integer or two, not {value}")
    return values * (2 // len(values))


def _padding(caller: str, padding: _PaddingLike, same: Callable[[], Padding]) -> Padding:
    if type(padding) is int and 0 <= padding < 1 << 63:
        return [padding, padding], [padding, padding]
    if isinstance(padding, str) and padding.lower() in ("same", "valid"):
        return same() if padding.lower() == "same" else ([0, 0], [0, 0])
    per_axis = padding if isinstance(padding, Sequence) else (padding, padding)
    if isinstance(padding, str) or len(per_axis) != 2:
        raise ArgumentError(
            f"{caller}: padding must be an integer, (rows, columns), "
            f"((top, bottom), (left, right)), 'same' or 'valid', not {padding!r}"
        )
    (top, bottom), (left, right) = (_pair(caller, "padding", ends) for ends in per_axis)  # type: ignore[arg-type]
    if min(top, bottom, left, right) < 0:
        raise ArgumentError(f"{caller}: padding cannot be negative, but is {padding}")
    return [top, left], [bottom, right]


def _pool_attrs(
    caller: str,
    x: Array,
    kernel_size: _Pair,
    stride: _Pair | None,
    padding: _PaddingLike,
    dilation: _Pair,
) -> dict[str, Sequence[int]]:
    lengths, window = _image_size(caller, "x", x), _pair(caller, "kernel_size", kernel_size)
    strides = window if stride is None else _pair(caller, "stride", stride)
    dilations = _pair(caller, "dilation", dilation)
    before, after = _padding(
        caller, padding, lambda: same_padding(lengths, window, strides, dilations)
    )
    return {
        "window": window,
        "stride": strides,
        "dilation": dilations,
        "pad_before": before,
        "pad_after": after,
    }
