"""quantize and dequantize. Their oracles make the roundings of the header, so both are exact."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, NumPyDType, Shape, Values, widened
from ferrule._conform.specs.elementwise import SHAPES
from ferrule._conform.specs.spec import REAL_FLOAT, Call, Sample, Spec


def to_codes(y: Values, zero_point: Values) -> Values:
    """Round with ties to even, add the zero point and clamp. NaN gives the lowest value."""
    limits = np.iinfo(zero_point.dtype)
    whole = np.rint(np.where(np.isnan(y), -np.inf, y).clip(-(2**20), 2**20)).astype(np.int64)
    return np.asarray((whole + zero_point).clip(limits.min, limits.max)).astype(zero_point.dtype)


def _at_least_float32(x: Values) -> Values:
    return x.astype(np.float32) if x.itemsize == 2 else x


def _quantize(x: Values, scale: Values, zero_point: Values) -> Expected:
    return Expected(to_codes(_at_least_float32(x) / _at_least_float32(scale), zero_point))


def _dequantize(x: Values, scale: Values, zero_point: Values) -> Expected:
    factor = _at_least_float32(scale)
    difference = np.asarray(x.astype(np.int64) - zero_point).astype(factor.dtype)
    return Expected(widened(np.asarray(difference * factor)))


def _call(x: Values, scale: Values, zero_point: Values) -> Call:
    return Call(x, np.broadcast_to(scale, x.shape), np.broadcast_to(zero_point, x.shape))


def _quantize_sample(shape: Shape, pairs: Shape, codes: NumPyDType, gen: InputGenerator) -> Call:
    """`pairs` is the shape of the scale and the zero point. About a sixth of x is clamped."""
    scale, zero_point = gen(pairs, 0.01, 0.1), gen.codes(pairs, codes)
    limits = np.iinfo(codes)
    margin = (limits.max - limits.min) / 10
    target = gen.rng.uniform(limits.min - margin, limits.max + margin, shape)
    return _call(gen.cast((target - zero_point) * widened(scale)), scale, zero_point)


def _dequantize_sample(shape: Shape, pairs: Shape, codes: NumPyDType, gen: InputGenerator) -> Call:
    return _call(gen.codes(shape, codes), gen(pairs, 0.01, 0.1), gen.codes(pairs, codes))


def _ties(zero_point: int, codes: NumPyDType, gen: InputGenerator) -> Call:
    """An odd zero point shows a kernel that adds it before it rounds."""
    halves = np.arange(-300, 301) / 2
    return _call(gen.cast(halves / 4), gen.cast(0.25), np.array(zero_point, codes))


def _near_ties(codes: NumPyDType, gen: InputGenerator) -> Call:
    """These show a kernel that multiplies by 1 / scale, or that keeps a more precise quotient."""
    scale = gen((16, 1), 0.01, 0.1)
    x = gen.cast((np.arange(-100, 100) + 0.5) * widened(scale))
    return _call(x, scale, np.array(np.iinfo(codes).min + 128, codes))


def _edge_codes(codes: NumPyDType) -> Values:
    low, high = np.iinfo(codes).min, np.iinfo(codes).max
    return np.array([low, low + 1, 0, 1, high // 2 + 2, high - 1, high], codes)


def _special_quantize(codes: NumPyDType, gen: InputGenerator) -> Call:
    return Call(*np.meshgrid(gen.edge_values(), gen.edge_values(), _edge_codes(codes)[::2]))


def _special_dequantize(codes: NumPyDType, gen: InputGenerator) -> Call:
    return Call(*np.meshgrid(_edge_codes(codes), gen.edge_values(), _edge_codes(codes)))


def _whole_range(codes: NumPyDType, gen: InputGenerator) -> Call:
    """Many of these quotients fit no integer type, so they must be clamped as floats."""
    return _call(gen.full_range((1009,)), gen.cast(0.3), gen.codes((), codes))


# The shape of x, and that of the scale and the zero point before they are broadcast.
_GRANULARITIES: dict[str, tuple[Shape, Shape]] = {
    **{name: (shape, shape) for name, shape in SHAPES.items()},
    "per-tensor": ((3, 5, 37), ()),
    "per-first-axis": ((5, 3, 37), (5, 1, 1)),
    "per-channel": ((2, 19, 5, 7), (19, 1, 1)),
    "per-last-axis": ((3, 5, 37), (37,)),
    "blocks": ((5, 3, 32), (5, 3, 1)),
    "blocks-of-rows": ((3, 16, 19), (3, 1, 19)),
    "large-per-tensor": ((257, 263), ()),
}


def _quantize_to(codes: NumPyDType) -> Spec:
    samples: dict[str, Sample] = {
        name: partial(_quantize_sample, *shapes, codes) for name, shapes in _GRANULARITIES.items()
    }
    samples["ties"] = partial(_ties, 100, codes)
    samples["ties-odd-zero-point"] = partial(_ties, 101, codes)
    samples["near-ties"] = partial(_near_ties, codes)
    samples["whole-range"] = partial(_whole_range, codes)
    samples["special"] = partial(_special_quantize, codes)
    return Spec(REAL_FLOAT, _quantize, samples, keeps_dtype=True)


def _dequantize_from(codes: NumPyDType) -> Spec:
    samples: dict[str, Sample] = {
        name: partial(_dequantize_sample, *shapes, codes) for name, shapes in _GRANULARITIES.items()
    }
    samples["special"] = partial(_special_dequantize, codes)
    return Spec(REAL_FLOAT, _dequantize, samples, keeps_dtype=True)


def _for_each_code(spec_for: Callable[[NumPyDType], Spec], *names: str) -> Spec:
    def overloads(dtype: NumPyDType, declared: Sequence[NumPyDType]) -> dict[str, Spec]:
        return {f"{dtype}-{codes}": spec_for(codes) for codes in declared if codes.name in names}

    return replace(spec_for(np.dtype(np.int8)), overloads=overloads)


_CODES = ("int8", "uint8", "int16", "uint16")

SPECS = {
    "quantize": _for_each_code(_quantize_to, *_CODES),
    "dequantize": _for_each_code(_dequantize_from, *_CODES, "int32"),
}
