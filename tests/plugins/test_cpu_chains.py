"""Chains of elementwise ops, which the CPU engine runs in one pass, bit for bit as eager does."""

import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ferrule as fr
from ferrule import nn

SHAPES = [(), (1, 1), (7,), (40_001,), (301, 3), (3, 1030), (67, 67), (260, 260), (3, 9, 2, 9)]
DTYPES = [fr.float32, fr.float64, fr.float16, fr.int8, fr.int64, fr.uint16, fr.complex64, fr.bool]


@pytest.fixture(autouse=True, scope="module")
def three_threads():
    fr.set_num_threads(3)
    yield
    fr.set_num_threads(torch.get_num_threads())


def real(x):
    return fr.astype(fr.real(x) if x.dtype == fr.complex64 else x, fr.float32)


def turned(x):
    """A view that has the same shape, and cannot be read in step with the array."""
    return x.mT if x.ndim == 2 and x.shape[0] == x.shape[1] else fr.flip(x)


OPS = [
    lambda a, b, dtype: real(a) + real(b),
    lambda a, b, dtype: real(a) * 0.3 - real(b),
    lambda a, b, dtype: real(a) / real(b),
    lambda a, b, dtype: fr.maximum(real(a), real(turned(b))),
    lambda a, b, dtype: fr.exp(real(a)),
    lambda a, b, dtype: nn.gelu(real(a)),
    lambda a, b, dtype: real(a) < real(b),
    lambda a, b, dtype: fr.astype(real(a), dtype),
    lambda a, b, dtype: fr.where(b != b[(0,) * b.ndim], a, turned(a)),
    lambda a, b, dtype: fr.where(real(b) > 0, fr.astype(real(b), a.dtype), a),
    lambda a, b, dtype: a ^ a if a.dtype == fr.bool else a * a + a,
]


def inputs_of(shape, rng):
    def draw(*sizes):
        values = np.asarray(rng.standard_normal(sizes) * 3, np.float32)
        values.flat[5::97], values.flat[6::89] = np.nan, -np.inf
        return fr.asarray(values)

    transposed = fr.permute_dims(draw(*shape[::-1]), tuple(reversed(range(len(shape)))))
    column = draw(*shape[:-1], 1) if shape else draw()
    return draw(*shape), transposed, draw(*shape, 2)[..., 1], draw(*shape[-1:]), column


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_give_the_eager_bits(shape, seed):
    def function(*values):
        choices, values = random.Random(seed), list(values)
        for _ in range(25):
            a, b = choices.choice(values[-4:]), choices.choice(values)
            values.append(choices.choice(OPS)(a, b, choices.choice(DTYPES)))
        return [values[-1], *choices.sample(values[5:], 4)]

    inputs = inputs_of(shape, np.random.default_rng(seed))
    for actual, expected in zip(fr.compile(function)(*inputs), function(*inputs), strict=True):
        assert_array_equal(actual.numpy(), expected.numpy(), strict=True)
        if expected.dtype == fr.float32:
            zeros = expected.numpy() == 0
            assert_array_equal(
                np.signbit(actual.numpy()[zeros]), np.signbit(expected.numpy()[zeros])
            )


def test_a_chain_is_one_engine_call_and_agrees_with_numpy():
    def function(xp, x, row):
        shared = xp.tanh(x * 0.5 + row)
        return xp.where(shared > 0, shared, x) - 1, xp.exp(shared)

    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((200, 300)), rng.standard_normal(300)
    compiled = fr.compile(lambda x, row: function(fr, x, row))
    inputs = list(map(fr.asarray, arrays))
    assert {(node.route, node.subgraph) for node in compiled.explain(*inputs).nodes} == {
        ("engine", 0)
    }
    for actual, expected in zip(compiled(*inputs), function(np, *arrays), strict=True):
        assert_allclose(actual.numpy(), expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("shape", [(), (1,), (5,), (70, 301)])
def test_one_element_on_either_side_of_an_op(shape):
    def chain(x, s):
        y = (s - x) / s * (s * s)
        return y, fr.where(y > s, s, 2 / (y - s))

    x = fr.asarray(np.random.default_rng(0).standard_normal(shape).astype(np.float32))
    compiled = fr.compile(chain)
    for s in fr.unstack(fr.asarray([0.3, -7.0], dtype=fr.float32)):
        for actual, expected in zip(compiled(x, s), chain(x, s), strict=True):
            np.testing.assert_array_equal(actual.numpy(), expected.numpy(), strict=True)


def test_many_scalars_and_many_live_terms():
    def function(x):
        terms = [x * (i + 2) for i in range(200)]
        return sum(reversed(terms), start=x)

    x = np.arange(5000)
    assert_array_equal(fr.compile(function)(fr.asarray(x)).numpy(), function(x))


def test_a_long_sum_of_products_reuses_its_memory_correctly():
    weights = np.random.default_rng(0).integers(-3, 4, (50, 8, 8)).astype(np.float32)
    constant = fr.asarray(weights)

    def function(x):
        y = x + 1
        return sum((y @ constant[i]) * i for i in range(50))

    x = np.arange(80, dtype=np.float32).reshape(10, 8)
    expected = np.einsum("mk,ikn,i->mn", x + 1, weights, np.arange(50))
    assert_array_equal(fr.compile(function)(fr.asarray(x)).numpy(), expected)
