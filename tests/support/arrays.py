"""Sample arrays in every layout, and comparison with NumPy's."""

import ml_dtypes
import numpy as np

import ferrule as fr

SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
ALL = ["bool", *INTEGERS, *FLOATS, *COMPLEX]


def sample(shape, dtype="float32", seed=0):
    """Small values of both signs."""
    random = np.random.default_rng(seed)
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.5)
    if dtype in INTEGERS:
        return np.asarray(random.integers(-9 if dtype in SIGNED else 0, 10, shape)).astype(dtype)
    values = random.normal(0, 2, shape)
    if dtype in COMPLEX:
        values = values + 1j * random.normal(0, 2, shape)
    return np.asarray(values).astype(dtype)


def scattered(values, device):
    """The values on a device, as a transposed, reversed view with gaps and an offset."""
    base = np.zeros([2 * length + 1 for length in values.shape[::-1]], values.dtype)
    key = (slice(-2, None, -2),) * values.ndim
    base[(*key, ...)] = values.T
    view = fr.asarray(base, device=device)[key]
    return fr.permute_dims(view, range(values.ndim)[::-1])


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def assert_same(actual, expected):
    """Equal in shape, dtype and every value."""
    actual, expected = actual.numpy(), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    wide = np.float32 if actual.dtype.name == "bfloat16" else actual.dtype
    np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide))


def assert_close(actual, expected, dtype, epsilons=8):
    """Within so many epsilons of the largest expected value. `expected` may be in a wider dtype."""
    actual, expected = actual.numpy(), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, np.dtype(dtype))
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = epsilons * epsilon(dtype) * scale
    np.testing.assert_allclose(actual.astype(np.complex128), expected, rtol=0, atol=tolerance)
