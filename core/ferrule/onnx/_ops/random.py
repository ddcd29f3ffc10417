"""Random tensors, and Dropout."""

import numpy as np

from ferrule import _core, random
from ferrule._array.creation import full, ones_like
from ferrule._array.elementwise import where
from ferrule._array.reductions import count_nonzero
from ferrule._base.dtypes import bool_, float32, int64
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import Ints, check_rank, upcast
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import DTYPE_CODES, DTYPES

# A node with a seed has a generator of its own, whose state persists between runs.
_Seed = np.random.Generator | None


@converter("RandomUniform", is_random=True)
def uniform(
    *, shape: Ints, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: _Seed = None
) -> Array:
    shape = checked_size(shape, DTYPES[dtype])
    if low == high:
        return full(shape, low, dtype=DTYPES[dtype])
    return random.uniform(shape, low=low, high=high, seed=seed, dtype=DTYPES[dtype])


@converter("RandomNormal", is_random=True)
def normal(
    *, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: _Seed = None
) -> Array:
    shape = checked_size(shape, DTYPES[dtype])
    return random.normal(shape, mean=mean, std=scale, seed=seed, dtype=DTYPES[dtype])


@converter("RandomUniformLike", is_random=True)
def uniform_like(
    x: Array, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: _Seed = None
) -> Array:
    return uniform(
        shape=x.shape, dtype=dtype or DTYPE_CODES[x.dtype], low=low, high=high, seed=seed
    )


@converter("RandomNormalLike", is_random=True)
def normal_like(
    x: Array, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: _Seed = None
) -> Array:
    return normal(
        shape=x.shape, dtype=dtype or DTYPE_CODES[x.dtype], mean=mean, scale=scale, seed=seed
    )


@converter("Bernoulli", is_random=True)
def bernoulli(probabilities: Array, *, dtype: int = 0, seed: _Seed = None) -> Array:
    wide = upcast(probabilities)
    draws = random.uniform(probabilities.shape, seed=seed, dtype=wide.dtype)
    return _core.cast(draws < wide, DTYPES[dtype] if dtype else probabilities.dtype)


@converter("Multinomial", is_random=True)
def multinomial(
    logits: Array, *, dtype: int = 6, sample_size: int = 1, seed: _Seed = None
) -> Array:
    check_rank("the input", logits, 2)
    batch, classes = logits.shape
    checked_size((batch, sample_size, classes), int64)
    totals = ops.cumulative_sum(ops.softmax(upcast(logits), axis=1), axis=1)[:, None]
    draws = (
        random.uniform((batch, sample_size, 1), seed=seed, dtype=totals.dtype) * totals[..., -1:]
    )
    return _core.cast(count_nonzero(totals[..., :-1] <= draws, axis=2), DTYPES[dtype])


@converter(
    "Dropout", since=10, host_inputs=["ratio", "training_mode"], is_random=True, precision="follow"
)
def dropout(
    x: Array, ratio: float | None = None, training_mode: bool | None = None, *, seed: _Seed = None
) -> tuple[Array, Array]:
    ratio = 0.5 if ratio is None else ratio
    if not training_mode or ratio == 0:
        return x, ones_like(x, dtype=bool_)
    if not 0 < ratio < 1:
        raise ArgumentError(f"the ratio must be at least 0 and less than 1, not {ratio}")
    is_kept = random.uniform(x.shape, seed=seed, dtype=float32) >= ratio
    return _core.cast(where(is_kept, upcast(x) / (1 - ratio), 0), x.dtype), is_kept


@converter("Dropout", precision="follow")
def legacy_dropout(x: Array, *, ratio: float = 0.5) -> tuple[Array, Array]:
    return x, ones_like(x)
