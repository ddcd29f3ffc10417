"""sdpa and rope."""

from functools import partial
from typing import Any

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, Shape, Values
from ferrule._conform.specs.matmul import weighted_values
from ferrule._conform.specs.normalization import softmax
from ferrule._conform.specs.spec import REAL_FLOAT, Call, Spec


def _in_reach(shape: Shape, lengths: Values | None, causal: int, window: int) -> Values:
    """Which scores of this shape are not hidden by lengths, causal or window."""
    batch, _, queries, keys = shape
    in_reach = np.zeros(shape, bool)
    for b, i in np.ndindex(batch, queries):
        count = keys if lengths is None else min(max(int(lengths[b]), 0), keys)
        position = max(count - queries, 0) + i
        first = max(position - window + 1, 0) if window else 0
        in_reach[b, :, i, first : min(count, position + 1) if causal else count] = True
    return in_reach


def _sdpa(
    q: Values,
    k: Values,
    v: Values,
    bias: Values | None,
    keep: Values | None,
    lengths: Values | None,
    scale: float,
    softcap: float = 0,
    causal: int = 0,
    window: int = 0,
    zero_nan_weights: int = 0,
    zero_masked_rows: int = 0,
) -> Expected:
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * scale
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    in_reach = _in_reach(scores.shape, lengths, causal, window)
    addend = np.zeros_like(scores) if bias is None else bias
    scores = np.where(in_reach if keep is None else in_reach & keep, scores, -np.inf) + addend
    weights = np.asarray(softmax(scores, 3).value)
    if zero_nan_weights:
        weights = np.nan_to_num(weights)
    if zero_masked_rows:
        weights = np.where(np.isneginf(scores).all(3, keepdims=True), 0, weights)
    spoils = ~np.expand_dims(np.isfinite(v).all(3), 2) | ~(addend < np.inf)
    unspecified = (spoils & ~in_reach).any(3, keepdims=True)
    return weighted_values(q, k, v, weights, scale, unspecified=unspecified)


def _sdpa_sample(
    heads: tuple[int, int],
    queries: int,
    keys: int,
    parts: str,
    gen: InputGenerator,
    *,
    lengths: list[int] | None = None,
    sizes: tuple[int, int] = (11, 6),
    **attrs: Any,
) -> Call:
    """`heads` are those of q and of k, and `sizes` are E and V."""
    batch = 2 if lengths is None else len(lengths)
    q = gen((batch, heads[0], queries, sizes[0]), -1, 1)
    k, v = gen((batch, heads[1], keys, sizes[0]), -1, 1), gen((batch, heads[1], keys, sizes[1]))
    bias = gen((batch, heads[0], queries, keys), -1, 1) if "bias" in parts else None
    keep = gen.mask((batch, heads[0], queries, keys), 0.8) if "keep" in parts else None
    if "special" in parts and bias is not None and keep is not None:
        # A head each: masked by keep, NaN, masked by bias, one key left, and an infinite score.
        keep[:, 0], q[:, 1, :, 0], bias[:, 2], bias[:, 3, :, :-1] = False, np.nan, -np.inf, -np.inf
        keep[:, 3:5], bias[:, 4, :, 0] = True, np.inf
    if "peaked" in parts and bias is not None:
        # The scores are exact, and their exp overflows unless the largest is taken away.
        q[...], bias[..., keys // 2 :] = 0, gen.rng.integers(198, 201, keys - keys // 2)
    if "stale" in parts and lengths is not None:
        k[0, :, lengths[0] :] = v[1, :, lengths[1] :] = np.nan
    counts = None if lengths is None else np.array(lengths, np.int64)
    return Call(q, k, v, bias, keep, counts, **{"scale": 0.3, **attrs})


def _rope(x: Values, cos: Values, sin: Values, interleaved: int) -> Expected:
    pairs = np.arange(cos.shape[-1])
    first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    a, b = x[..., first], x[..., second]
    out, magnitude = x.copy(), np.zeros_like(x)
    for place, left, right in ((first, a * cos, -b * sin), (second, b * cos, a * sin)):
        out[..., place], magnitude[..., place] = left + right, np.abs(left) + np.abs(right)
    return Expected(out, np.where(magnitude > 0, 1, 0), atol=magnitude)


def _rope_sample(
    shape: Shape, pairs: int, interleaved: int, gen: InputGenerator, *, special: bool = False
) -> Call:
    cos, sin = (gen((*shape[:-1], pairs), -1, 1) for _ in range(2))
    x = gen.with_nonfinite(shape) if special else gen(shape)
    return Call(x, cos, sin, interleaved=interleaved)


_grouped = partial(_sdpa_sample, (6, 2))
_special = partial(_grouped, 5, 7, "bias keep special")

SPECS = {
    "sdpa": Spec(
        REAL_FLOAT,
        _sdpa,
        {
            "odd": partial(_grouped, 5, 9, "bias keep", lengths=[9, 7], causal=1, window=5),
            "plain": partial(_sdpa_sample, (3, 3), 5, 7, ""),
            "one-group": partial(_sdpa_sample, (5, 1), 3, 7, ""),
            "single": partial(_sdpa_sample, (1, 1), 1, 1, "", sizes=(1, 1), causal=1),
            "bias": partial(_grouped, 7, 7, "bias"),
            "keep": partial(_grouped, 7, 7, "keep"),
            "negative-scale": partial(_grouped, 5, 7, "", scale=-0.7, causal=1),
            "softcap": partial(_grouped, 5, 7, "bias", softcap=0.75, causal=1),
            "causal": partial(_grouped, 19, 19, "", causal=1),
            "causal-with-past": partial(_grouped, 5, 19, "", causal=1),
            "causal-few-keys": partial(_grouped, 9, 4, "", causal=1),
            "window": partial(_grouped, 19, 37, "", causal=1, window=4),
            "window-not-causal": partial(_grouped, 5, 9, "", window=2),
            "window-huge": partial(_grouped, 5, 9, "", causal=1, window=2**63 - 1),
            "lengths": partial(_grouped, 3, 9, "", lengths=[9, 4, 1]),
            "lengths-clamped": partial(
                _grouped, 3, 9, "", lengths=[0, -1, 10, 2**32 + 1, -(2**63)], causal=1
            ),
            "padded-prompt": partial(_grouped, 9, 13, "", lengths=[9, 4], causal=1),
            "padded-window": partial(
                _grouped, 9, 13, "", lengths=[2, 0], causal=1, window=3, zero_masked_rows=1
            ),
            "decoding": partial(_grouped, 1, 261, "", lengths=[257, 3], sizes=(64, 64), causal=1),
            "decoding-window": partial(_grouped, 1, 261, "keep", lengths=[200, 3], window=131),
            "stale-cache": partial(_grouped, 2, 9, "stale", lengths=[5, 5, 9], causal=1),
            "peaked": partial(_grouped, 1, 131, "bias peaked"),
            "large": partial(
                _sdpa_sample, (4, 2), 67, 261, "bias keep", lengths=[261, 150], causal=1, window=99
            ),
            "special": _special,
            "zero-nan-weights": partial(_special, zero_nan_weights=1),
            "zero-masked-rows": partial(_special, zero_masked_rows=1),
            "empty": partial(_grouped, 0, 7, "", lengths=[7, 3], causal=1),
        },
    ),
    "rope": Spec(
        REAL_FLOAT,
        _rope,
        {
            "odd": partial(_rope_sample, (2, 3, 5, 9), 3, 0),
            "whole": partial(_rope_sample, (3, 5, 64), 32, 0),
            "interleaved": partial(_rope_sample, (3, 5, 38), 19, 1),
            "interleaved-part": partial(_rope_sample, (3, 5, 9), 3, 1),
            "single": partial(_rope_sample, (2,), 1, 0),
            "large": partial(_rope_sample, (3, 173, 131), 61, 0),
            "special": partial(_rope_sample, (9, 11), 4, 0, special=True),
            "empty": partial(_rope_sample, (0, 3, 8), 4, 1),
        },
    ),
}
