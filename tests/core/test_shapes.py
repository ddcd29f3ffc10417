import math

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as hnp

import ferrule as fr
from support.arrays import ALL, assert_close, assert_same, sample, scattered


@st.composite
def factorings(draw, size):
    lengths = []
    while size > 1:
        lengths.append(draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0])))
        size //= lengths[-1]
    return tuple(lengths)


@settings(max_examples=500)
@given(data=st.data(), shape=hnp.array_shapes(max_dims=4, max_side=6))
def test_reshape_is_a_view_exactly_when_numpys_is(data, shape):
    values = np.arange(math.prod(shape)).reshape(shape)
    values = values[
        tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 2, -1]))) for _ in shape)
    ]
    if data.draw(st.booleans()):
        values = values.transpose(data.draw(st.permutations(range(len(shape)))))
    if data.draw(st.booleans()):
        values = np.broadcast_to(values, (2, *values.shape))
    new_shape = data.draw(factorings(values.size))
    result, expected = fr.reshape(fr.asarray(values), new_shape), values.reshape(new_shape)
    assert_same(result, expected)
    assert np.shares_memory(result.numpy(), values) == np.shares_memory(expected, values)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.reshape(x, (4, -1)),
        lambda xp, x: xp.permute_dims(x, (2, 0, 3, 1)),
        lambda xp, x: xp.moveaxis(x, (0, 3), (-1, 1)),
        lambda xp, x: xp.expand_dims(x, axis=(0, -2)),
        lambda xp, x: xp.squeeze(x, axis=1),
        lambda xp, x: xp.flip(x, axis=(0, -1)),
        lambda xp, x: xp.broadcast_to(x, (2, 2, 5, 3, 4)),
        lambda xp, x: xp.broadcast_arrays(x, x[0, 0, :, None, :1])[1],
        lambda xp, x: xp.concat([x, x[:, :, :0], x[:, :, 1:]], axis=2),
        lambda xp, x: xp.concat([x, x[0]], axis=None),
        lambda xp, x: xp.stack([x, x[::-1]], axis=-2),
        lambda xp, x: xp.unstack(x, axis=2)[1],
        lambda xp, x: x.mT,
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_shape_functions_match_numpy(device, policy, call, dtype):
    values = sample((2, 1, 3, 4), dtype)
    x = scattered(values, device)
    with policy(dtype):
        assert_same(call(fr, x), call(np, values))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3, 4), (4, 5)),
        ((4,), (4,)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((2, 3, 4), (4, 300)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((3, 0), (0, 2)),
        ((2, 0, 4), (4, 2)),
    ],
)
@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float32", "float64", "complex64"])
def test_matmul(device, policy, a, b, dtype):
    a, b = sample(a, dtype), sample(b, dtype, seed=1)
    for make in (scattered, lambda values, device: fr.asarray(values, device=device)):
        x, y = make(a, device), make(b, device)
        with policy(dtype):
            product = x @ y
        if "int" in dtype:
            assert_same(product, a @ b)
        else:
            assert_close(product, a.astype(np.complex128) @ b, dtype)


@pytest.mark.parametrize("dtype", ALL)
def test_constant_arrays(device, policy, dtype):
    options = {"dtype": getattr(fr, dtype), "device": device}
    with policy(dtype):
        assert_same(fr.zeros((2, 3), **options), np.zeros((2, 3), dtype))
        assert_same(fr.ones_like(fr.empty(4, **options)), np.ones(4, dtype))
        for k in (-5, -1, 0, 2):
            assert_same(fr.eye(3, 4, k=k, **options), np.eye(3, 4, k, dtype))
        assert_same(fr.eye(3, k=2**70, **options), np.zeros((3, 3), dtype))


@pytest.mark.parametrize(
    "bounds", [(5,), (2, 11, 3), (5, -5, -2), (3, 3), (3, 0), (0, 1, 0.1), (1.5, -1, -0.25)]
)
def test_arange(device, bounds):
    expected = np.arange(*bounds)
    actual = fr.arange(*bounds, device=device)
    if expected.dtype.kind == "i":
        assert_same(actual, expected)
    else:
        assert_close(actual, expected, fr.zeros(0, device=device).dtype.name, epsilons=1)


def test_arange_at_the_ends_of_its_dtype(device):
    top = fr.arange(2**64 - 3, 2**64, dtype=fr.uint64, device=device)
    assert top.tolist() == [2**64 - 3, 2**64 - 2, 2**64 - 1]
    with pytest.raises(OverflowError, match="out of range for int8"):
        fr.arange(200, dtype=fr.int8, device=device)


def test_linspace(device):
    actual = fr.linspace(1, 2, 7, endpoint=False, dtype=fr.float32, device=device)
    assert_same(actual, np.linspace(1, 2, 7, endpoint=False).astype(np.float32))
