"""Seeded random programs, with views and writes, give the same values compiled and eager."""

import math

import numpy as np
import pytest

import ferrule as fr
from ferrule._graph import PASS_NAMES
from support.arrays import sample, scattered
from support.random_programs import program

SHAPE = (4, 6)


def check(seed, device, disable_passes=()):
    weights = fr.asarray(sample((8, 8), seed=seed) / 8, device=device, copy=True)
    f = program(seed, weights)
    compiled = fr.compile(f, disable_passes=disable_passes)
    for call in range(2):
        outcomes = []
        for function in (f, compiled):
            values = [sample(SHAPE, seed=3 * call + index) for index in range(3)]
            arguments = [fr.asarray(x, device=device) for x in values[:2]]
            arguments.append(scattered(values[2], device))
            results = function(*arguments)
            outcome = [x.numpy().copy() for x in (*results, *arguments)]
            for index, x in enumerate(results):  # Which results share memory must agree too.
                x[...] = index
            outcomes.append(outcome + [x.numpy() for x in (*results, *arguments)])
        for expected, actual in zip(*outcomes, strict=True):
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_compiled_equals_eager(device, first):
    for seed in range(first, first + 40):
        check(seed, device)


@pytest.mark.parametrize("name", ["cpu", "npu"])
@pytest.mark.parametrize("disabled", [*([name] for name in PASS_NAMES), PASS_NAMES])
def test_no_pass_needs_another(name, disabled):
    with fr.fallback("error"):
        for seed in range(200, 205):
            check(seed, fr.empty(0, device=name).device, disabled)


def test_long_chains_do_not_recurse():
    def f(x):
        constant = fr.ones(2)
        for _ in range(3000):
            x, constant = x + 1, constant + 1
        fr.exp(x)
        return x * constant

    assert math.prod(fr.compile(f)(fr.zeros(2)).tolist()) == (3000 * 3001) ** 2
