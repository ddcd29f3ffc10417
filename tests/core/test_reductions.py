import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as hnp

import ferrule as fr
from support.arrays import ALL, COMPLEX, FLOATS, assert_close, assert_same, sample, scattered


@st.composite
def reductions(draw, min_side):
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=min_side, max_side=4))
    axes = st.lists(st.integers(0, len(shape) - 1), unique=True) if shape else st.just([])
    options = {"axis": draw(st.none() | axes.map(tuple)), "keepdims": draw(st.booleans())}
    return shape, options


@given(case=reductions(0), dtype=st.sampled_from(ALL), name=st.sampled_from(["sum", "prod"]))
def test_sums_and_products(device, policy, case, dtype, name):
    shape, options = case
    values = sample(shape, dtype)
    if dtype in FLOATS + COMPLEX:
        values = (values / 16 + 1).astype(dtype)
    x = scattered(values, device)
    with policy(dtype):
        actual = getattr(fr, name)(x, **options)
    if dtype in FLOATS + COMPLEX:
        expected = getattr(np, name)(values.astype(np.complex128), **options)
        assert_close(actual, expected, dtype, epsilons=16 if dtype not in FLOATS[:2] else 1)
    else:
        assert_same(actual, getattr(np, name)(values, **options))


@given(case=reductions(1), dtype=st.sampled_from(ALL[:-2]), with_nan=st.booleans())
def test_extremes_and_their_positions(device, policy, case, dtype, with_nan):
    shape, options = case
    values = sample(shape, dtype)
    if with_nan and dtype in FLOATS:
        values[sample(shape, seed=1) > 2] = np.nan
    wide = values.astype(np.float32) if dtype == "bfloat16" else values
    x = scattered(values, device)
    with policy(dtype):
        for name in ("max", "min"):
            expected = getattr(np, name)(wide, **options).astype(dtype)
            assert_same(getattr(fr, name)(x, **options), expected)
        options["axis"] = (options["axis"] or [None])[0]
        for name in ("argmax", "argmin"):
            assert_same(getattr(fr, name)(x, **options), getattr(np, name)(wide, **options))


@given(case=reductions(0), dtype=st.sampled_from(["bool", "int64", "float32", "complex64"]))
def test_truth_tests(device, policy, case, dtype):
    shape, options = case
    values = np.asarray(sample(shape, dtype) * sample(shape, "bool", seed=1))
    x = scattered(values, device)
    with policy(dtype):
        for name in ("any", "all", "count_nonzero"):
            assert_same(getattr(fr, name)(x, **options), getattr(np, name)(values, **options))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(case=reductions(0), dtype=st.sampled_from(FLOATS), correction=st.sampled_from([0, 1]))
def test_statistics(device, policy, case, dtype, correction):
    shape, options = case
    values = np.asarray(sample(shape) + 3).astype(dtype)
    x, wide = scattered(values, device), values.astype(np.float64)
    with policy(dtype):
        assert_close(fr.mean(x, **options), np.mean(wide, **options), dtype)
        for name in ("var", "std"):
            expected = getattr(np, name)(wide, correction=correction, **options)
            assert_close(
                getattr(fr, name)(x, correction=correction, **options), expected, dtype, 32
            )


def test_a_long_float32_sum_does_not_stall(device):
    assert float(fr.sum(fr.broadcast_to(fr.ones((), device=device), (2**25,)))) == 2**25


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_a_product_leaves_the_range_only_if_its_result_does(device, policy, dtype):
    big, tiny = float(np.finfo(dtype).max) / 4, float(np.finfo(dtype).smallest_subnormal)
    cases = [
        (np.arange(300.0), 0),
        ([8, 0.125] * 400, 1),
        ([big, big, -3, 1 / big, 1 / big], -3),
        ([3 * tiny, 0.25, big, 4], 3 * tiny * big),
        ([big, -big], -np.inf),
        ([tiny, tiny, big], 0),
        ([tiny, 3, 1], 3 * tiny),
    ]
    for factors, expected in cases:
        x = fr.asarray(np.array(factors, dtype), device=device)
        with policy(dtype):
            assert fr.prod(x).item() == pytest.approx(expected, rel=1e-6, abs=0)


def test_the_mean_of_float16_does_not_overflow(device):
    assert float(fr.mean(fr.full(1000, 1000.0, dtype=fr.float16, device=device))) == 1000


def test_the_smallest_int64_is_found(device):
    x = fr.asarray([5, -(2**63), 2**63 - 1], device=device)
    assert (int(fr.min(x)), int(fr.argmin(x))) == (-(2**63), 1)


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_an_empty_axis_has_no_extreme(name):
    with pytest.raises(fr.ArgumentError, match=r"axis 1 of shape \(2, 0\) is empty"):
        getattr(fr, name)(fr.ones((2, 0)), axis=1)


@pytest.mark.parametrize(
    ("shape", "target", "axes"),
    [
        ((2, 3, 4), (3, 1), (0, 2)),
        ((2, 3, 4), (), (0, 1, 2)),
        ((2, 3, 4), (1, 3, 4), (0,)),
        ((0, 3), (3,), (0,)),
        ((2, 0), (1, 0), (0,)),
    ],
)
def test_reduce_as_undoes_broadcasting(device, policy, shape, target, axes):
    values = sample(shape, "int64")
    x = scattered(values, device)
    with policy("int64"):
        result = fr.reduce_as(x, fr.empty(target, device=device))
    assert_same(result, values.sum(axes).reshape(target))


@pytest.mark.parametrize(("shape", "target"), [((2, 3), (2, 3)), ((1, 1, 3), (3,)), ((), ())])
def test_reduce_as_with_no_axis_to_reduce_gives_a_copy_of_the_values(device, shape, target):
    values = sample(shape)
    x = fr.asarray(values, device=device, copy=True)
    result = fr.reduce_as(x, fr.empty(target, device=device))
    x += 1
    assert_same(result, values.reshape(target))
