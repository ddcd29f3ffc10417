"""qlinear_matmul, qlinear_conv and qlinear_max_pool. The oracles sum in int64, and are exact."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, NumPyDType, Shape, Values
from ferrule._conform.specs.conv_pool import (
    POOLINGS,
    Axis,
    axes_of,
    convolve,
    max_pool,
    settings_of,
)
from ferrule._conform.specs.quantization import to_codes
from ferrule._conform.specs.spec import INTEGER, Call, Sample, Spec

_FLOAT32 = np.dtype(np.float32)


def _output(sums: Values, channels: Shape, epilogue: Sequence[Any], relu: int) -> Expected:
    """`channels` is the shape that lines a vector up with the output channels of `sums`."""
    bias, scale, zero_point = epilogue
    wrapped = (sums if bias is None else sums + bias.reshape(channels)).astype(np.int32)
    wrapped = np.maximum(wrapped, 0) if relu else wrapped
    if scale is None:
        return Expected(wrapped)
    y = wrapped.astype(np.float32) * scale.reshape(channels)
    if zero_point is None:
        return Expected(y.astype(np.float64), dtype=_FLOAT32)
    return Expected(to_codes(y, zero_point))


def _qlinear_matmul(
    x: Values, w: Values, x_zero_point: Values, w_zero_point: Values, *epilogue: Any, relu: int
) -> Expected:
    sums = (x.astype(np.int64) - x_zero_point) @ (w.astype(np.int64) - w_zero_point)
    return _output(sums, (-1,), epilogue, relu)


def _qlinear_conv(
    x: Values,
    w: Values,
    x_zero_point: Values,
    w_zero_point: Values,
    *epilogue: Any,
    groups: int,
    relu: int,
    **settings: Any,
) -> Expected:
    axes = axes_of(x, w.shape[2:], settings)
    channels = (-1, *[1] * len(axes))
    weights = w.astype(np.int64) - w_zero_point.reshape(*channels, 1)
    sums = convolve(x.astype(np.int64) - x_zero_point, weights, axes, groups)
    return _output(sums, channels, epilogue, relu)


class Layer(NamedTuple):
    """The shapes of a product, with its attributes but for relu."""

    x: Shape
    w: Shape
    channels: int
    terms: int
    attrs: dict[str, Any]


def _matmul(m: int, k: int, n: int, batch: Shape = ()) -> Layer:
    return Layer((*batch, m, k), (*batch, k, n), n, k, {})


def _conv(axes: list[Axis], c: int = 3, m: int = 5, groups: int = 1, batch: int = 2) -> Layer:
    w = (m, c // groups, *(axis.window for axis in axes))
    x = (batch, c, *(axis.length for axis in axes))
    return Layer(x, w, m, int(np.prod(w[1:])), {"groups": groups, **settings_of(axes)})


def _farthest_from_zero(dtype: NumPyDType) -> tuple[int, int]:
    """Return that value, and the other end of the range."""
    return (255, 0) if dtype.kind == "u" else (-128, 127)


def _operand(
    shape: Shape, pairs: Shape, dtype: NumPyDType, parts: list[str], gen: InputGenerator
) -> tuple[Values, Values]:
    """Return x or w, and its zero point."""
    values, zero_point = gen.codes(shape, dtype), gen.codes(pairs, dtype)
    middle = np.iinfo(dtype).min + 128
    if "extreme" in parts:
        far, opposite = _farthest_from_zero(dtype)
        values[...], zero_point[...] = far, opposite if "opposite" in parts else 0
        if "nearly" in parts:
            values ^= gen.rng.integers(0, 8, shape).astype(dtype)
    elif "small" in parts:
        values[...], zero_point[...] = middle + gen.rng.integers(-3, 4, shape), middle + 1
    elif "symmetric" in parts and pairs:
        zero_point[...] = middle
    elif "any-zero-points" not in parts:
        # Near the middle, so that the sums have both signs and few are clamped.
        zero_point[...] = middle + gen.rng.integers(-9, 10, pairs)
    return values, zero_point


def _sample(
    layer: Layer, words: str, weights: NumPyDType, codes: NumPyDType, gen: InputGenerator
) -> Call:
    """The output is 8-bit, unless `words` has "sums" or "float"."""
    parts, channels = words.split(), (layer.channels,)
    x, x_zero_point = _operand(layer.x, (), gen.dtype, parts, gen)
    w, w_zero_point = _operand(layer.w, channels, weights, parts, gen)
    spread = 74 * 74 * layer.terms**0.5  # Of a sum of products of uniform bytes.
    bias = gen.rng.integers(-spread, spread, channels)
    scale = gen.rng.uniform(30, 90, channels) / spread
    zero_point = np.array(np.iinfo(codes).min + gen.rng.integers(100, 156), codes)
    if "small" in parts:
        # Every other sum is a tie. An odd zero point shows a kernel that adds it before it rounds.
        bias, scale, zero_point = bias % 7, np.full(channels, 0.5), np.asarray(zero_point | 1)
    if "wrapping" in parts:
        bias = np.where(bias < 0, -(2**31), 2**31 - 1) - bias // 8
    if "large-bias" in parts:
        # float32 cannot hold these sums, so a bias that is added after the conversion shows.
        bias = gen.rng.integers(2**25, 2**30, channels)
    if "special" in parts:
        scale[:7] = [np.nan, np.inf, -np.inf, 0, -scale[4], 1e30, 1e-42]
    return Call(
        x,
        w,
        x_zero_point,
        w_zero_point,
        None if "no-bias" in parts else bias.astype(np.int32),
        None if "sums" in parts else scale.astype(np.float32),
        None if "sums" in parts or "float" in parts else zero_point,
        relu=int("relu" in parts),
        **layer.attrs,
    )


_MATMULS = {
    "odd": _matmul(5, 7, 9, (3,)),
    "even": _matmul(16, 64, 32),
    "single": _matmul(1, 1, 1),
    "row": _matmul(1, 131, 37),
    "column": _matmul(19, 37, 1),
    "outer": _matmul(19, 1, 37),
    "batches": _matmul(4, 3, 2, (2, 1, 3)),
    "long": _matmul(3, 4099, 2),
    "large": _matmul(67, 131, 261),
    "empty": _matmul(0, 7, 9),
}

_PADDED = Axis(7, 3, 1, 1, 1, 1)
_CONVOLUTIONS = {
    "odd": _conv([_PADDED, Axis(9, 2)], m=9),
    "1-d": _conv([Axis(37, 5, 2, 1, 2, 2)]),
    "3-d": _conv([Axis(4, 2), Axis(5, 3, 2, 1, 1, 0), Axis(6, 2, 1, 2)]),
    "pointwise": _conv([Axis(5, 1)] * 2, 19),
    "strided-pointwise": _conv([Axis(7, 1, 2), Axis(6, 1, 2)], 16),
    "stem": _conv([Axis(17, 7, 2, 1, 3, 3)] * 2, 3, 16, batch=1),
    "dilated": _conv([Axis(11, 3, 1, 2, 2, 2), Axis(9, 2, 1, 3)]),
    "uneven-padding": _conv([Axis(7, 3, 1, 1, 0, 2), Axis(8, 2, 1, 1, 3, 0)]),
    "groups": _conv([_PADDED, Axis(5, 3)], 6, 9, 3),
    "depthwise": _conv([_PADDED] * 2, 19, 19, 19),
    "strided-depthwise": _conv([Axis(11, 5, 2, 1, 2, 2)] * 2, 32, 32, 32, 1),
    "depth-multiplier": _conv([_PADDED] * 2, 5, 10, 5),
    "everything": _conv([Axis(9, 3, 2, 2, 1, 2), Axis(11, 2, 3, 2, 2, 1)], 4, 6, 2, 3),
    "single": _conv([Axis(1, 1)], 1, 1, batch=1),
    "many-channels": _conv([_PADDED, Axis(9, 3, 1, 1, 1, 1)], 35, 67, batch=1),
    "large": _conv([Axis(29, 3, 1, 1, 1, 1)] * 2, 17, 19),
    "empty": _conv([Axis(7, 3)], batch=0),
}

# Tried on the layer named "odd".
_EPILOGUES = {
    "float": "float",
    "relu": "relu",
    "float-relu": "float relu no-bias",
    "sums-relu": "sums relu",
    "no-bias": "no-bias",
    "symmetric": "symmetric",
    "sums-symmetric": "sums symmetric no-bias",
    "sums-any-zero-points": "sums any-zero-points",
    "ties": "small",
    "sums-wrapping": "sums wrapping",
    "float-wrapping": "float wrapping relu",
    "float-large-bias": "float large-bias",
    "special": "special",
    "float-special": "float special",
}
# 255 times -128, twice, saturates a 16-bit sum. Sums of many odd products are beyond float32.
_EXTREMES = {
    "sums-extreme": "sums extreme no-bias",
    "sums-extreme-zero-points": "sums extreme opposite",
    "sums-nearly-extreme": "sums extreme nearly opposite",
}


def _matmul_rows() -> dict[str, tuple[Layer, str]]:
    rows = _rows(_MATMULS, {"": _matmul(5, 1031, 19), "-row": _matmul(1, 1031, 19)})
    return rows | {"sums-overflowing": (_matmul(2, 33_101, 3), "sums extreme opposite")}


def _conv_rows() -> dict[str, tuple[Layer, str]]:
    deep = {"": _conv([_PADDED] * 2, 67, batch=1), "-depthwise": _CONVOLUTIONS["depthwise"]}
    return _rows(_CONVOLUTIONS, deep)


def _rows(layers: dict[str, Layer], deep: dict[str, Layer]) -> dict[str, tuple[Layer, str]]:
    """Requantizing hides a small error in a sum, so each layer is also tried without it."""
    rows = {name: (layer, "") for name, layer in layers.items()}
    rows |= {f"sums-{name}": (layer, "sums") for name, layer in layers.items()}
    rows |= {name: (layers["odd"], words) for name, words in _EPILOGUES.items()}
    for suffix, layer in deep.items():
        rows |= {name + suffix: (layer, words) for name, words in _EXTREMES.items()}
    return rows


def _is_8_bit(dtype: NumPyDType) -> bool:
    return dtype.name in ("int8", "uint8")


def _product(oracle: Callable[..., Expected], rows: dict[str, tuple[Layer, str]]) -> Spec:
    """A label names T and W. Q is T, and in one sample the other dtype if that is declared."""

    def spec_for(dtype: NumPyDType, weights: NumPyDType, declared: Sequence[NumPyDType]) -> Spec:
        samples: dict[str, Sample] = {
            name: partial(_sample, *row, weights, dtype) for name, row in rows.items()
        }
        for codes in filter(_is_8_bit, declared):
            if codes != dtype:
                samples[f"to-{codes}"] = partial(_sample, *rows["odd"], weights, codes)
        return Spec(INTEGER, oracle, samples, keeps_dtype=True)

    def overloads(dtype: NumPyDType, declared: Sequence[NumPyDType]) -> dict[str, Spec]:
        weights = filter(_is_8_bit, declared if _is_8_bit(dtype) else ())
        return {f"{dtype}-{w}": spec_for(dtype, w, declared) for w in weights}

    int8 = np.dtype(np.int8)
    return replace(spec_for(int8, int8, ()), overloads=overloads)


def _pool_sample(of_floats: Sample, gen: InputGenerator, *, is_low: bool = False) -> Call:
    call = of_floats(gen)
    x = gen.codes(np.shape(np.asarray(call.inputs[0])), gen.dtype)
    call.inputs[0] = gen.cast(np.iinfo(gen.dtype).min + x % 3) if is_low else x
    return call


_POOL_SAMPLES: dict[str, Sample] = {
    name: partial(_pool_sample, sample, is_low=name == "special")
    for name, sample in POOLINGS.items()
}
_MAX_POOL = Spec(INTEGER, max_pool, _POOL_SAMPLES)

SPECS = {
    "qlinear_matmul": _product(_qlinear_matmul, _matmul_rows()),
    "qlinear_conv": _product(_qlinear_conv, _conv_rows()),
    "qlinear_max_pool": replace(
        _MAX_POOL, overloads=lambda dtype, _: {dtype.name: _MAX_POOL} if _is_8_bit(dtype) else {}
    ),
}
