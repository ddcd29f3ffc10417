"""CUDA's `copy` and `fill` have a `supports` function, and move no more bytes than the NPU's."""

import numpy as np
import pytest

import ferrule as fr
from support import transfers
from support.arrays import assert_close, assert_same, sample


@pytest.mark.parametrize("work", transfers.ALL)
def test_only_the_bytes_that_are_needed_move(work):
    moved, needed = work("cuda")
    assert moved == needed


def test_a_python_scalar_is_no_upload(calls):
    """The driver counts, since a profile leaves out the making of an eager scalar."""
    arrays = []
    assert calls("cuMemcpyHtoDAsync_v2", lambda: arrays.append(fr.asarray(sample(8)))) == 1
    assert calls("cuMemcpyHtoDAsync_v2", lambda: arrays.append(arrays[0] * 2 + 1)) == 0
    assert_same(arrays[1], sample(8) * 2 + 1)


def test_a_plan_that_copies_is_one_graph(calls):
    values = sample((4, 4)) / 4
    constant = fr.asarray(values)

    @fr.compile
    def f(x):
        for _ in range(8):
            x = x @ constant
        return x, constant

    x, results = fr.asarray(values), []
    for _ in range(3):
        f(x)
    assert calls("cuGraphLaunch", lambda: results.extend(f(x))) == 1
    assert_close(results[0], np.linalg.matrix_power(values.astype(float), 9), "float32")
    assert_same(results[1], values)
