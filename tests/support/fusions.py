"""Runs one function both compiled and in NumPy's float64, to test what the passes make of it."""

from types import SimpleNamespace

import numpy as np
import scipy.special

import ferrule as fr
from support.arrays import assert_close, sample

OURS = SimpleNamespace(**{**vars(fr), "softmax": fr.nn.softmax, "sigmoid": fr.nn.sigmoid})
NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in np.__all__},
    softmax=lambda x, axis=-1: scipy.special.softmax(x, axis),
    sigmoid=scipy.special.expit,
)


def checked_nodes(f, *inputs, device="cpu", dtype="float32", **options):
    """Check `f(namespace, *arrays)` and return its plan's nodes. An input may be just a shape."""
    arrays = [
        (sample(x, seed=seed) / 2).astype(dtype) if isinstance(x, tuple) else x
        for seed, x in enumerate(inputs)
    ]
    ours = [fr.asarray(x, device=device) for x in arrays]
    function = fr.compile(lambda arrays: f(OURS, *arrays), **options)
    with fr.fallback("error"):
        actual = function(ours)
    with np.errstate(invalid="ignore"):
        expected = f(NUMPY, *[x.astype(float) if x.dtype == dtype else x for x in arrays])
    assert_close(actual, expected, dtype, 32 if dtype == "float32" else 4)
    return function.explain(ours).nodes


def checked_ops(f, *inputs, **options):
    return [node.op for node in checked_nodes(f, *inputs, **options)]
