"""The linear algebra that needs no factorization, and so stays on a level 1 device."""

import numpy as np
import pytest

import ferrule as fr
from ferrule import linalg
from support.arrays import assert_close, assert_same, sample, scattered

INF = np.inf


@pytest.mark.parametrize("dtype", ["int64", "float32", "complex128"])
@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("cross", [(4, 3), (2, 1, 3)], {}),
        ("cross", [(3, 2), (3, 1)], {"axis": -2}),
        ("outer", [(3,), (4,)], {}),
        ("vecdot", [(2, 1, 5), (3, 5)], {}),
        ("vecdot", [(4, 2), (4, 1)], {"axis": 0}),
        ("vecdot", [(2, 0), (0,)], {}),
        ("tensordot", [(2, 3, 4), (3, 4, 5)], {}),
        ("tensordot", [(2,), (3, 0)], {"axes": 0}),
        ("tensordot", [(2, 3, 4), (4, 5, 2)], {"axes": ([-1, 0], [0, 2])}),
        *[("diagonal", [(2, 3, 5)], {"offset": offset}) for offset in [-9, -1, 0, 3, 5]],
        ("diagonal", [(0, 3, 3)], {"offset": 1}),
        ("trace", [(2, 4, 3)], {"offset": -1}),
        ("trace", [(2, 0, 0)], {}),
    ],
)
def test_products_and_diagonals(device, policy, dtype, name, shapes, options):
    # Whole numbers, so that every result is exact.
    arrays = [sample(shape, dtype, seed).round() for seed, shape in enumerate(shapes)]
    with policy(dtype):
        result = getattr(linalg, name)(*[scattered(a, device) for a in arrays], **options)
    assert_same(result, getattr(np.linalg, name)(*arrays, **options))


@pytest.mark.parametrize("n", [0, 1, 2, 5, 6])
def test_matrix_power_is_a_new_array(device, policy, n):
    a = sample((2, 3, 3), "int64")
    x = scattered(a, device)
    with policy("int64"):
        result = linalg.matrix_power(x, n)
    x[...] = 0
    assert_same(result, np.linalg.matrix_power(a, n))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("order", [0, 1, 2, 3.5, INF, -1, -2, -INF])
def test_vector_norm(device, policy, dtype, order):
    a = sample((2, 3, 4), dtype)
    for axis, keepdims in [(None, False), (1, True), ((0, -1), False)]:
        options = {"axis": axis, "keepdims": keepdims, "ord": order}
        with policy(dtype):
            result = linalg.vector_norm(scattered(a, device), **options)
        expected = np.linalg.vector_norm(a.astype(complex), **options)
        assert_close(result, expected, a.real.dtype)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("order", ["fro", "nuc", 1, 2, INF, -1, -2, -INF])
def test_matrix_norm(device, policy, dtype, order):
    a = sample((2, 3, 5), dtype)
    for keepdims in [False, True]:
        with policy(dtype, may_fall_back=order in ("nuc", 2, -2)):
            result = linalg.matrix_norm(scattered(a, device), ord=order, keepdims=keepdims)
        expected = np.linalg.matrix_norm(a.astype(complex), ord=order, keepdims=keepdims)
        assert_close(result, expected, a.real.dtype)


def test_norms_keep_their_range_and_special_values(device):
    rows = [[3e30, 4e30], [3e-30, 4e-30], [5, 12], [0, 0], [INF, 1], [np.nan, 1]]
    norms = linalg.vector_norm(fr.asarray(np.float32(rows), device=device), axis=1)
    np.testing.assert_allclose(norms.numpy(), [5e30, 5e-30, 13, 0, INF, np.nan], rtol=2e-7)
    assert linalg.vector_norm(fr.asarray(np.float16([300, 400]), device=device)).item() == 500
    nothing = fr.zeros(0, device=device)
    assert [linalg.vector_norm(nothing, ord=p).item() for p in [2, INF, -INF]] == [0, 0, INF]


@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        ("cross", [(2,), (2,)], {}, "must have length 3"),
        ("outer", [(2, 2), (2,)], {}, "takes two vectors"),
        ("vecdot", [(3,), (1,)], {}, "differ in length"),
        ("vecdot", [(2, 3), (4, 3)], {}, "do not broadcast"),
        ("vecdot", [(3, 3), (3,)], {"axis": 0}, "ambiguous"),
        ("tensordot", [(2, 3), (3, 2)], {}, "differ in length"),
        ("tensordot", [(2,), (2,)], {}, "cannot pair 2 axes"),
        ("vector_norm", [(2,)], {"ord": "fro"}, "ord must be"),
        ("matrix_norm", [(2, 2)], {"ord": 3}, "ord must be"),
    ],
)
def test_a_bad_argument_is_named(name, shapes, options, message):
    with pytest.raises(ValueError, match=f"^{name}: .*{message}"):
        getattr(linalg, name)(*map(fr.ones, shapes), **options)


def test_a_norm_of_a_small_order_does_not_overflow(device):
    x = fr.full(10000, 1e-10, dtype=fr.float32, device=device)
    assert linalg.vector_norm(x, ord=0.1).item() == pytest.approx(1e30, rel=1e-4)


def test_the_products_of_a_float16_cross_do_not_overflow(device):
    a, b = np.float16([600, 600, 1]), np.float16([600, 601, 1])
    actual = linalg.cross(fr.asarray(a, device=device), fr.asarray(b, device=device))
    assert_same(actual, np.cross(a.astype(np.float64), b.astype(np.float64)).astype(np.float16))
