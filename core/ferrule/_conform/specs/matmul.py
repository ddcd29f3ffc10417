"""matmul, fused_matmul with its epilogue, and attention."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, Shape, Values, is_inexact
from ferrule._conform.specs import scalar_math
from ferrule._conform.specs.normalization import softmax
from ferrule._conform.specs.spec import NUMBER, REAL_FLOAT, Call, Sample, Spec

# In the order of the FR_ACTIVATION constants.
ACTIVATIONS: dict[str, Callable[[Values], Values]] = {
    "none": np.asarray,
    "relu": scalar_math.relu,
    "gelu": scalar_math.gelu,
    "sigmoid": scalar_math.sigmoid,
    "tanh": np.tanh,
}


def sum_of_products(total: Values, magnitude: Values, terms: int) -> Expected:
    """`magnitude` is the same sum over absolute values. Each term may cost half an epsilon."""
    return Expected(total, 1, sum_atol=(terms + 8) / 2 * magnitude)


def with_epilogue(linear: Expected, residual: Values | None, activation: int) -> Expected:
    before = np.asarray(linear.value)
    added = before if residual is None else before + residual
    after = list(ACTIVATIONS.values())[activation](added)
    # The separate ops would each round to the dtype. No activation's slope exceeds 1.13.
    atol = 2 * (np.abs(before) + np.abs(added))
    unspecified = np.isneginf(added) & (activation == list(ACTIVATIONS).index("gelu"))
    sum_atol = np.multiply(linear.sum_atol, 1.13)
    return Expected(after, 4, atol, sum_atol, unspecified=unspecified)


def _matmul(a: Values, b: Values) -> Expected:
    if not is_inexact(a.dtype):
        return Expected(a @ b)
    magnitude = np.abs(a).astype(np.float64) @ np.abs(b).astype(np.float64)
    return sum_of_products(a @ b, magnitude, a.shape[-1])


def _fused_matmul(
    a: Values, b: Values, bias: Values | None, residual: Values | None, activation: int
) -> Expected:
    linear = _matmul(a, b)
    if bias is not None:
        sum_atol = np.add(linear.sum_atol, a.shape[-1] * np.abs(bias))
        linear = replace(linear, value=np.add(linear.value, bias), sum_atol=sum_atol)
    return with_epilogue(linear, residual, activation)


def _attention(
    q: Values, k: Values, v: Values, bias: Values | None, keep: Values | None, scale: float
) -> Expected:
    scores = np.where(True if keep is None else keep, q @ k.mT * scale, -np.inf)
    scores = scores if bias is None else scores + bias
    return weighted_values(q, k, v, np.asarray(softmax(scores, scores.ndim - 1).value), scale)


def weighted_values(
    q: Values, k: Values, v: Values, weights: Values, scale: float, unspecified: ArrayLike = False
) -> Expected:
    """The result of attention with these weights, which came from q and k."""
    # An absolute error in a score is a relative one in its weight.
    sizes = np.abs(q) @ np.abs(k).mT * abs(scale)
    reach = np.max(sizes, -1, keepdims=True, initial=0, where=weights > 0)
    magnitude = weights @ np.abs(v)
    sum_atol = (q.shape[-1] * reach + k.shape[-2]) * magnitude
    return Expected(weights @ v, 1, (8 + 2 * reach) * magnitude, sum_atol, unspecified=unspecified)


def _matmul_sample(batch: Shape, m: int, k: int, n: int, gen: InputGenerator) -> Call:
    return Call(gen((*batch, m, k), -1, 1), gen((*batch, k, n), -1, 1))


def _zero_times_nan(gen: InputGenerator) -> Call:
    """A kernel that skips the zeros of one matrix loses the NaN in the other."""
    return Call(
        gen.with_nonfinite((9, 11)) * gen.cast(gen.mask((9, 11))), gen.with_nonfinite((11, 13))
    )


def _fused_matmul_sample(
    m: int, k: int, n: int, parts: str, activation: int, gen: InputGenerator
) -> Call:
    bias = gen((n,)) if "bias" in parts else None
    residual = gen((m, n)) if "residual" in parts else None
    a = gen.with_nonfinite((m, k), -1, 1) if "special" in parts else gen((m, k), -1, 1)
    return Call(a, gen((k, n), -1, 1), bias, residual, activation=activation)


def _attention_sample(
    batch: Shape, queries: int, keys: int, parts: str, gen: InputGenerator
) -> Call:
    q, k = gen((*batch, queries, 11), -1, 1), gen((*batch, keys, 11), -1, 1)
    bias = gen((*batch, queries, keys), -1, 1) if "bias" in parts else None
    keep = gen.mask((*batch, queries, keys), 0.7) if "keep" in parts else None
    if keep is not None and "special" in parts:
        keep[..., 0, :], q[..., 1, 0] = False, np.nan
    if bias is not None and "special" in parts:
        bias[..., 2, 1:] = -np.inf
    return Call(q, k, gen((*batch, keys, 6)), bias, keep, scale=0.3)


_FUSED_MATMULS: dict[str, Sample] = {
    "odd": partial(_fused_matmul_sample, 5, 7, 9, "bias residual", 1),
    "plain": partial(_fused_matmul_sample, 5, 7, 9, "", 0),
    "residual": partial(_fused_matmul_sample, 9, 7, 9, "residual", 0),
    "single": partial(_fused_matmul_sample, 1, 1, 1, "bias", 0),
    "large": partial(_fused_matmul_sample, 67, 131, 261, "bias residual", 1),
    "empty": partial(_fused_matmul_sample, 0, 7, 9, "bias", 1),
}
for _code, _name in enumerate(ACTIVATIONS):
    _FUSED_MATMULS[f"activation-{_name}"] = partial(_fused_matmul_sample, 9, 7, 9, "bias", _code)
    _FUSED_MATMULS[f"special-{_name}"] = partial(
        _fused_matmul_sample, 9, 7, 5, "bias special", _code
    )

SPECS = {
    "matmul": Spec(
        NUMBER,
        _matmul,
        {
            "odd": partial(_matmul_sample, (3,), 5, 7, 9),
            "square": partial(_matmul_sample, (), 16, 16, 16),
            "single": partial(_matmul_sample, (), 1, 1, 1),
            "row": partial(_matmul_sample, (), 1, 37, 19),
            "column": partial(_matmul_sample, (), 19, 37, 1),
            "outer": partial(_matmul_sample, (), 19, 1, 37),
            "batches": partial(_matmul_sample, (2, 1, 3), 4, 3, 2),
            "long": partial(_matmul_sample, (), 3, 4099, 2),
            "large": partial(_matmul_sample, (), 67, 131, 261),
            "special": _zero_times_nan,
            "empty": partial(_matmul_sample, (), 3, 0, 4),
        },
    ),
    "fused_matmul": Spec(REAL_FLOAT, _fused_matmul, _FUSED_MATMULS),
    "attention": Spec(
        REAL_FLOAT,
        _attention,
        {
            "odd": partial(_attention_sample, (2, 3), 5, 7, "bias keep"),
            "plain": partial(_attention_sample, (), 5, 7, ""),
            "bias": partial(_attention_sample, (2,), 7, 7, "bias"),
            "keep": partial(_attention_sample, (2,), 7, 7, "keep"),
            "single": partial(_attention_sample, (1,), 1, 1, ""),
            "large": partial(_attention_sample, (2, 2), 67, 261, "bias keep"),
            "special": partial(_attention_sample, (2,), 5, 7, "bias keep special"),
            "empty": partial(_attention_sample, (2,), 0, 7, ""),
        },
    ),
}
