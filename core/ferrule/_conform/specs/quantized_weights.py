"""quantized_matmul and quantized_gather, whose weights are packed in 4 or 8 bits."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, Values, finfo, widened
from ferrule._conform.specs.matmul import sum_of_products
from ferrule._conform.specs.spec import REAL_FLOAT, Call, Sample, Spec

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class _NotFiniteWhereUnspecified(Expected):
    """The elements that `unspecified` marks may be NaN or either infinity, but no number."""

    def check(self, outputs: list[Values], name: str = "out") -> None:
        super().check(outputs, name)
        is_number = np.isfinite(widened(outputs[0]))
        unmarked = ~(np.asarray(self.unspecified) & is_number)
        Expected(np.full(is_number.shape, np.nan), unspecified=unmarked).check(outputs, name)


def _weights(
    w: Values, scales: Values, zero_points: Values | None, bits: int, block_size: int, columns: int
) -> Values:
    k = np.arange(columns)
    q = w.astype(np.int64)[:, k * bits // 8] // 2 ** (k * bits % 8) % 2**bits
    middle = 2 ** (bits - 1) if zero_points is None else zero_points[:, k // block_size]
    return np.asarray((q - middle) * widened(scales)[:, k // block_size])


def _quantized_matmul(
    x: Values,
    w: Values,
    scales: Values,
    zero_points: Values | None,
    bias: Values | None,
    bits: int,
    block_size: int,
    int8_activations: int,
) -> Expected:
    columns, eps = x.shape[1], float(finfo(x.dtype).eps)
    x, weights = widened(x), _weights(w, scales, zero_points, bits, block_size, columns)
    shift = np.zeros(()) if bias is None else widened(bias)
    sizes, weight_sizes = np.abs(x).astype(float), np.abs(weights).astype(float).T
    spoiled = ~np.isfinite(weights).all(1)
    moved = np.zeros(())
    if int8_activations:
        largest = np.maximum.reduceat(sizes, np.arange(0, columns, block_size), 1)
        moved = largest[:, np.arange(columns) // block_size] / 254 @ weight_sizes
        spoiled = spoiled | ~np.isfinite(x).all(1, keepdims=True)
    magnitude = sizes @ weight_sizes + moved
    total = sum_of_products(x @ weights.T + shift, magnitude + np.abs(shift), columns)
    # Each weight may be rounded to T, and so may the product before the bias is added.
    atol = magnitude * (0.5 if bias is None else 1) + moved / eps
    return _NotFiniteWhereUnspecified(
        total.value, total.ulps, atol, total.sum_atol, unspecified=spoiled
    )


def _quantized_gather(
    indices: Values,
    w: Values,
    scales: Values,
    zero_points: Values | None,
    bits: int,
    block_size: int,
    columns: int,
) -> Expected:
    rows = _weights(w, scales, zero_points, bits, block_size, columns)[indices]
    spoiled = ~np.isfinite(widened(scales))[indices][:, np.arange(columns) // block_size]
    # A float64 product is rounded once only if it is not computed in a wider type first.
    exact = _NotFiniteWhereUnspecified(rows, unspecified=spoiled)
    return replace(exact, ulps=0.5) if scales.itemsize == 8 else exact


class Problem(NamedTuple):
    """x is (m, k) and W is (n, k). `parts` names the optional inputs, and any special values."""

    m: int
    k: int
    n: int
    block_size: int
    parts: str = "zero_points bias"


def _packed(row: Problem, bits: int, gen: InputGenerator) -> tuple[Values, Values, Values | None]:
    """With an odd K and 4 bits, the last nibble of each row is random too, and must be ignored."""
    blocks = (row.n, -(-row.k // row.block_size))
    w = gen.codes((row.n, -(-row.k * bits // 8)), _BYTE)
    signs = np.where(gen.mask(blocks, 0.25), -1, 1)
    scales = gen.cast(gen.rng.uniform(0.5, 2, blocks) * signs / 2**bits)
    if "special-scales" in row.parts:
        scales[[0, 2, 3, 4], [0, -1, 1, 1]] = [np.nan, np.inf, -np.inf, 0]
    zero_points = gen.rng.integers(0, 2**bits, blocks).astype(_BYTE)
    return w, scales, zero_points if "zero_points" in row.parts else None


def _matmul_sample(row: Problem, bits: int, int8_activations: int, gen: InputGenerator) -> Call:
    shape, block_of = (row.m, row.k), np.arange(row.k) // row.block_size
    x = gen(shape, -1, 1)
    if "special-x" in row.parts:
        # Each has a row to itself, where no other can hide its loss.
        x[[0, 2, 4, -1], [3, -1, 0, -1]] = [np.nan, np.inf, -np.inf, np.nan]
    w, scales, zero_points = _packed(row, bits, gen)
    if "extreme" in row.parts:
        # The largest products, all of one sign, overflow a 16-bit sum.
        x[...], w[...], scales[...] = -1, 255, 2.0**-bits
        w[1::2], x[1::2] = 0, 1
        if zero_points is not None:
            zero_points[::2], zero_points[1::2] = 0, 2**bits - 1
    if "uneven" in row.parts:
        # Each block matters as much, but one scale for a whole row of x would lose the small ones.
        gains = 2.0 ** (np.arange(scales.shape[1]) % 3 * 4 - 4)
        x, scales = gen.cast(widened(x) * gains[block_of]), gen.cast(widened(scales) / gains)
        x[0, block_of == 1], x[-1] = 0, 0
    if "rounded-up" in row.parts:
        # Truncating moves all of these the same way, by nearly twice what is permitted.
        x = gen.cast((gen.rng.integers(0, 8, shape) + 0.9) / 127)
        x[:, :: row.block_size], w, scales = 1, w | 0x88, np.abs(scales)
    bias = gen((row.n,)) if "bias" in row.parts else None
    attrs = {"bits": bits, "block_size": row.block_size, "int8_activations": int8_activations}
    return Call(x, w, scales, zero_points, bias, oracle_args=None, **attrs)


def _gather_sample(row: Problem, bits: int, bad_index: int | None, gen: InputGenerator) -> Call:
    indices = gen.indices((row.m,), row.n)
    if "special-scales" in row.parts:
        indices[: row.n] = np.arange(row.n)
    if bad_index is not None:
        indices[row.m // 2] = bad_index
    packed = _packed(row, bits, gen)
    return Call(indices, *packed, bits=bits, block_size=row.block_size, columns=row.k)


_ODD = Problem(5, 77, 9, 32)
_PROBLEMS = {
    "odd": _ODD,
    "even": Problem(8, 128, 16, 32),
    "symmetric": Problem(5, 96, 9, 32, ""),
    "single": Problem(1, 1, 1, 16),
    "row": Problem(1, 256, 37, 32, "zero_points"),
    "symmetric-row": Problem(1, 1152, 19, 128, "bias"),
    "ragged-row": Problem(1, 211, 19, 64),
    "blocks-of-16": Problem(3, 80, 19, 16),
    "odd-blocks": Problem(3, 38, 5, 7),
    "blocks-of-1": Problem(2, 9, 5, 1),
    "per-channel": Problem(4, 100, 19, 100),
    "oversized-block": Problem(2, 40, 5, 256, "bias"),
    "long": Problem(2, 4128, 3, 32),
    "many-rows": Problem(37, 160, 35, 32, "bias"),
    "large": Problem(67, 131, 261, 32),
    "special-scales": Problem(7, 96, 6, 32, "zero_points special-scales"),
    "empty": Problem(0, 32, 5, 32),
}
_MATMULS = _PROBLEMS | {
    "special": Problem(9, 64, 5, 32, "zero_points special-x"),
    "extreme": Problem(3, 512, 5, 256, "zero_points extreme"),
    "symmetric-extreme": Problem(1, 128, 5, 32, "extreme"),
}
_INT8_MATMULS = _MATMULS | {
    "uneven-blocks": Problem(4, 192, 9, 32, "zero_points uneven"),
    "rounded-up": Problem(3, 64, 5, 32, "rounded-up"),
}
_BAD_INDICES = {"index-past-end": _ODD.n, "index-before-start": -_ODD.n - 1, "index-huge": 2**32}

_MATMUL_SAMPLES: dict[str, Sample] = {}
_GATHER_SAMPLES: dict[str, Sample] = {}
for _bits, _prefix in ((4, ""), (8, "8-bit-")):
    for _name, _row in _MATMULS.items():
        _MATMUL_SAMPLES[_prefix + _name] = partial(_matmul_sample, _row, _bits, 0)
    for _name, _row in _INT8_MATMULS.items():
        _MATMUL_SAMPLES[f"{_prefix}int8-{_name}"] = partial(_matmul_sample, _row, _bits, 1)
    for _name, _row in _PROBLEMS.items():
        _GATHER_SAMPLES[_prefix + _name] = partial(_gather_sample, _row, _bits, None)
    for _name, _index in _BAD_INDICES.items():
        _GATHER_SAMPLES[_prefix + _name] = partial(_gather_sample, _ODD, _bits, _index)

SPECS = {
    "quantized_matmul": Spec(REAL_FLOAT, _quantized_matmul, _MATMUL_SAMPLES, keeps_dtype=True),
    "quantized_gather": Spec(REAL_FLOAT, _quantized_gather, _GATHER_SAMPLES, keeps_dtype=True),
}
