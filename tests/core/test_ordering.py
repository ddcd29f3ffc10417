"""Sorting, searching, sets and running totals."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as hnp

import ferrule as fr
from support.arrays import ALL, COMPLEX, FLOATS, assert_close, assert_same, sample, scattered

ORDERED = [dtype for dtype in ALL if dtype not in ("bfloat16", *COMPLEX)]
SHAPES = hnp.array_shapes(max_dims=3, min_side=0, max_side=6)


def with_ties(shape, dtype, seed=0):
    """Few distinct values, with the dtype's extremes and special values among them."""
    if dtype == "bool":
        return sample(shape, dtype, seed)
    info = np.finfo(dtype) if dtype in FLOATS + COMPLEX else np.iinfo(dtype)
    pool = [info.min, info.max, 0, 1, 2, 100]
    if dtype in FLOATS + COMPLEX:
        pool += [-0.0, -1.5, np.inf, -np.inf, np.nan, -np.nan]
    if dtype in COMPLEX:
        pool += [1 + 1j, 1 - 1j]
    return np.asarray(np.random.default_rng(seed).choice(np.array(pool, dtype), shape))


@given(data=st.data(), shape=SHAPES | st.just((3, 700)), dtype=st.sampled_from(ORDERED))
def test_sorting_is_stable_in_both_directions(device, data, shape, dtype):
    values, axis = with_ties(shape, dtype), data.draw(st.integers(-len(shape), len(shape) - 1))
    x = scattered(values, device)
    rising = np.argsort(values, axis, stable=True)
    falling = shape[axis] - 1 - np.flip(np.argsort(np.flip(values, axis), axis, stable=True), axis)
    for descending, order in ((False, rising), (True, falling)):
        assert_same(fr.argsort(x, axis=axis, descending=descending), order)
        actual = fr.sort(x, axis=axis, descending=descending).numpy()
        assert actual.tobytes() == np.take_along_axis(values, order, axis).tobytes()


@pytest.mark.parametrize("dtype", ["int64", "bfloat16", "float32", "float64"])
def test_sorting_many_distinct_values(dtype):
    values = (sample(70000, "float64") * 1e15).astype(dtype)
    assert_same(fr.sort(fr.asarray(values)), values[np.argsort(values.astype(np.longdouble))])


@given(length=st.integers(0, 17), shape=SHAPES, dtype=st.sampled_from(ORDERED))
def test_searchsorted_and_isin(device, policy, length, shape, dtype):
    members, values = with_ties(length, dtype), with_ties(shape, dtype, seed=1)
    order = np.argsort(members, stable=True)
    x, y, sorter = (scattered(array, device) for array in (members, values, order))
    for side in ("left", "right"):
        with policy(dtype):
            actual = fr.searchsorted(x, y, side=side, sorter=sorter)
        assert_same(actual, np.searchsorted(members[order], values, side))
    expected = (values[..., None] == members).any(-1)
    assert_same(fr.isin(y, x), expected)
    assert_same(fr.isin(y, x, invert=True), ~expected)


@given(shape=SHAPES | st.just(()), dtype=st.sampled_from([*ORDERED, *COMPLEX]))
def test_unique(device, shape, dtype):
    values = with_ties(shape, dtype)
    x = scattered(values, device)
    actual = fr.unique_all(x)
    for ours, numpys in zip(actual, np.unique_all(values), strict=True):
        assert_same(ours, numpys)
    assert_same(fr.unique_values(x), actual.values.numpy())
    assert_same(fr.unique_counts(x).counts, actual.counts.numpy())
    assert_same(fr.unique_inverse(x).inverse_indices, actual.inverse_indices.numpy())


@given(
    data=st.data(),
    shape=SHAPES | st.just((2, 5, 300)),
    dtype=st.sampled_from(ALL),
    name=st.sampled_from(["cumulative_sum", "cumulative_prod"]),
    include_initial=st.booleans(),
)
def test_running_totals(device, policy, data, shape, dtype, name, include_initial):
    options = {
        "axis": data.draw(st.integers(0, len(shape) - 1)),
        "include_initial": include_initial,
    }
    is_float = dtype in FLOATS + COMPLEX
    values = (sample(shape, dtype) / 64 + 1).astype(dtype) if is_float else sample(shape, dtype)
    x = scattered(values, device)
    with policy(dtype):
        actual = getattr(fr, name)(x, **options)
    if is_float:
        assert_close(actual, getattr(np, name)(values.astype(np.clongdouble), **options), dtype, 32)
    else:
        assert_same(actual, getattr(np, name)(values, **options))


def test_running_totals_behave_as_a_plain_loops_do(device, policy):
    def run(function, values):
        with policy("float32"):
            return function(fr.asarray(np.float32(values), device=device)).numpy()

    for terms in (np.exp(-np.arange(100) / 3), np.maximum(sample(1000), 0)):
        assert (np.diff(run(fr.cumulative_sum, terms)) >= 0).all()
    specials = run(fr.cumulative_sum, [-0.0, 1, np.inf, 1, -np.inf])
    np.testing.assert_array_equal(specials, [0, 1, np.inf, np.inf, np.nan])
    assert not run(fr.cumulative_prod, np.arange(40)).any()
    swings = run(fr.cumulative_prod, [1e-30, 1e30, 1e30, 1e-30])
    np.testing.assert_allclose(swings, [1e-30, 1, 1e30, 1], rtol=1e-6)


def test_isin_takes_complex_numbers(device):
    values, members = with_ties((4, 9), "complex64"), with_ties(6, "complex64", seed=1)
    actual = fr.isin(scattered(values, device), scattered(members, device))
    assert_same(actual, (values[..., None] == members).any(-1))


def test_a_long_running_float32_sum_does_not_stall():
    assert fr.cumulative_sum(fr.ones(2**24 + 1000, dtype=fr.float32))[-1] == 2**24 + 1000


@given(shape=SHAPES, n=st.integers(0, 8), dtype=st.sampled_from(["bool", "uint8", "int64"]))
def test_diff(device, policy, shape, n, dtype):
    values = sample(shape, dtype)
    x = scattered(values, device)
    with policy(dtype):
        assert_same(fr.diff(x, n=n), np.diff(values, n))
        actual = fr.diff(x, axis=0, n=n, prepend=x[:1], append=x)
    assert_same(actual, np.diff(np.concat([values[:1], values, values]), n, 0))
