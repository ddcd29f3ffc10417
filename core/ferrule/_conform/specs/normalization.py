"""softmax, log_softmax, and the layer, group, RMS and batch norms."""

import math
from functools import partial

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, Shape, Values, finfo
from ferrule._conform.specs.reductions import along_axis
from ferrule._conform.specs.spec import REAL_FLOAT, Call, Spec


def _shifted(x: Values, axis: int) -> Values:
    return np.asarray(x - np.max(x, axis, keepdims=True, initial=-np.inf))


def _sum_ulps(length: int) -> float:
    return 8 + math.log2(max(length, 1))


def softmax(x: Values, axis: int) -> Expected:
    shifted = _shifted(x, axis)
    powers = np.exp(shifted)
    # Rounding x - max(x) costs exp a relative error of that size.
    ulps = _sum_ulps(x.shape[axis]) + np.nan_to_num(-shifted, posinf=0)
    return Expected(powers / np.sum(powers, axis, keepdims=True), ulps)


def _log_softmax(x: Values, axis: int) -> Expected:
    shifted = _shifted(x, axis)
    is_peak = (shifted == 0) & (np.cumsum(shifted == 0, axis) == 1)
    rest = np.sum(np.where(is_peak, 0, np.exp(shifted)), axis, keepdims=True)
    ulps = _sum_ulps(x.shape[axis]) + np.nan_to_num(np.abs(np.log(rest)), posinf=0)
    return Expected(shifted - np.log1p(rest), ulps)


def _normalized(
    x: Values,
    mean: Values,
    variance: Values,
    weight: Values | None,
    bias: Values | None,
    eps: float,
) -> Expected:
    factor = (1 if weight is None else weight) / np.sqrt(variance + eps)
    shift = 0 if bias is None else bias
    # A kernel may fold the mean into the bias, so the tolerance scales with x, not x - mean.
    magnitude = (np.abs(x) + np.abs(mean) + np.sqrt(variance)) * np.abs(factor) + np.abs(shift)
    return Expected((x - mean) * factor + shift, 1, atol=4 * magnitude)


def _layer_norm(x: Values, weight: Values | None, bias: Values | None, eps: float) -> Expected:
    mean = np.sum(x, -1, keepdims=True) / x.shape[-1]
    variance = np.sum((x - mean) ** 2, -1, keepdims=True) / x.shape[-1]
    return _normalized(x, mean, variance, weight, bias, eps)


def _rms_norm(x: Values, weight: Values | None, eps: float) -> Expected:
    mean_square = np.sum(x * x, -1, keepdims=True) / x.shape[-1]
    out = x / np.sqrt(mean_square + eps) * (1 if weight is None else weight)
    return Expected(out, _sum_ulps(x.shape[-1]))


def _batch_norm(
    x: Values,
    mean: Values,
    variance: Values,
    weight: Values | None,
    bias: Values | None,
    eps: float,
) -> Expected:
    column = (-1, *[1] * (x.ndim - 2))
    weight, bias = (None if part is None else part.reshape(column) for part in (weight, bias))
    return _normalized(x, mean.reshape(column), variance.reshape(column), weight, bias, eps)


def _group_norm(
    x: Values, weight: Values | None, bias: Values | None, groups: int, eps: float
) -> Expected:
    batch, channels, *spatial = x.shape
    rows = x.reshape(batch, groups, math.prod(x.shape[1:]) // groups)
    mean, variance = (
        np.repeat(part, channels // groups, 1).reshape(batch, channels, *[1] * len(spatial))
        for part in (rows.mean(-1), rows.var(-1))
    )
    column = (-1, *[1] * len(spatial))
    weight, bias = (None if part is None else part.reshape(column) for part in (weight, bias))
    return _normalized(x, mean, variance, weight, bias, eps)


def _affine(length: int, parts: str, gen: InputGenerator) -> list[Values | None]:
    return [gen((length,)) if name in parts else None for name in ("weight", "bias")]


def _layer_norm_sample(shape: Shape, parts: str, gen: InputGenerator) -> Call:
    # Far from 0, a variance taken as mean(x * x) - mean(x) ** 2 cancels.
    centre = float(finfo(gen.dtype).eps) ** -0.5 if "far" in parts else 0
    x = gen.with_nonfinite(shape) if "special" in parts else gen(shape, centre - 4, centre + 4)
    return Call(x, *_affine(shape[-1], parts, gen), eps=0.5 if "eps" in parts else 1e-5)


def _group_norm_sample(shape: Shape, groups: int, parts: str, gen: InputGenerator) -> Call:
    centre = float(finfo(gen.dtype).eps) ** -0.5 if "far" in parts else 0
    x = gen.with_nonfinite(shape) if "special" in parts else gen(shape, centre - 4, centre + 4)
    return Call(x, *_affine(shape[1], parts, gen), groups=groups, eps=0.01)


def _rms_norm_sample(shape: Shape, parts: str, gen: InputGenerator) -> Call:
    # The squares of the big ones overflow float16.
    limit = 4000 if "big" in parts else 0 if "zeros" in parts else 4
    x = gen.with_nonfinite(shape) if "special" in parts else gen(shape, -limit / 2, limit)
    return Call(x, _affine(shape[-1], parts, gen)[0], eps=0.5 if "eps" in parts else 1e-5)


def _batch_norm_sample(shape: Shape, parts: str, gen: InputGenerator) -> Call:
    x = gen.with_nonfinite(shape) if "special" in parts else gen(shape)
    statistics = gen(shape[1:2]), gen(shape[1:2], 0.1, 4)
    return Call(x, *statistics, *_affine(shape[1], parts, gen), eps=0.01)


_SOFTMAXES = along_axis(InputGenerator.__call__) | {
    "huge": lambda gen: Call(
        gen((5, 37), 990, 1000) * gen.cast([[1], [-1], [1], [-1], [9]]), axis=1
    ),
    "peaked": lambda gen: Call(gen.cast([[0, -8, -9], [-30, 0, -31]]), axis=1),
    "masked": lambda gen: Call(gen.cast([[1, -np.inf, 2], [-np.inf] * 3]), axis=1),
}

SPECS = {
    "softmax": Spec(REAL_FLOAT, softmax, _SOFTMAXES),
    "log_softmax": Spec(REAL_FLOAT, _log_softmax, _SOFTMAXES),
    "layer_norm": Spec(
        REAL_FLOAT,
        _layer_norm,
        {
            "odd": partial(_layer_norm_sample, (3, 5, 7), "weight bias"),
            "plain": partial(_layer_norm_sample, (131,), ""),
            "weight": partial(_layer_norm_sample, (3, 37), "weight"),
            "bias": partial(_layer_norm_sample, (3, 37), "bias"),
            "eps": partial(_layer_norm_sample, (3, 37), "eps"),
            "single": partial(_layer_norm_sample, (3, 1), "weight bias"),
            "far-from-zero": partial(_layer_norm_sample, (3, 131), "far"),
            "large": partial(_layer_norm_sample, (257, 263), "weight bias"),
            "special": partial(_layer_norm_sample, (9, 37), "special weight"),
            "empty": partial(_layer_norm_sample, (0, 7), "weight bias"),
        },
    ),
    "group_norm": Spec(
        REAL_FLOAT,
        _group_norm,
        {
            "odd": partial(_group_norm_sample, (2, 6, 5, 7), 3, "weight bias"),
            "plain": partial(_group_norm_sample, (5, 38), 2, ""),
            "weight": partial(_group_norm_sample, (2, 3, 19), 3, "weight"),
            "bias": partial(_group_norm_sample, (2, 3, 19), 1, "bias"),
            "far-from-zero": partial(_group_norm_sample, (2, 4, 67), 2, "far"),
            "large": partial(_group_norm_sample, (3, 20, 33, 35), 5, "weight bias"),
            "special": partial(_group_norm_sample, (3, 8, 19), 4, "special weight"),
            "empty": partial(_group_norm_sample, (0, 4, 5), 2, "weight bias"),
        },
    ),
    "rms_norm": Spec(
        REAL_FLOAT,
        _rms_norm,
        {
            "odd": partial(_rms_norm_sample, (3, 5, 7), "weight"),
            "plain": partial(_rms_norm_sample, (131,), ""),
            "eps": partial(_rms_norm_sample, (3, 37), "eps"),
            "single": partial(_rms_norm_sample, (3, 1), "weight"),
            "big-values": partial(_rms_norm_sample, (3, 37), "big"),
            "zeros": partial(_rms_norm_sample, (3, 37), "zeros"),
            "large": partial(_rms_norm_sample, (257, 263), "weight"),
            "special": partial(_rms_norm_sample, (9, 37), "special weight"),
            "empty": partial(_rms_norm_sample, (0, 7), "weight"),
        },
    ),
    "batch_norm": Spec(
        REAL_FLOAT,
        _batch_norm,
        {
            "odd": partial(_batch_norm_sample, (2, 3, 5, 7), "weight bias"),
            "plain": partial(_batch_norm_sample, (5, 19), ""),
            "weight": partial(_batch_norm_sample, (2, 3, 3), "weight"),
            "bias": partial(_batch_norm_sample, (2, 3, 3), "bias"),
            "large": partial(_batch_norm_sample, (3, 19, 33, 35), "weight bias"),
            "special": partial(_batch_norm_sample, (2, 3, 19), "special weight"),
            "empty": partial(_batch_norm_sample, (0, 3, 5), "weight bias"),
        },
    ),
}
