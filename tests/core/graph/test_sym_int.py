"""A symbolic length acts as an int would, at every length that its guards admit."""

import copy
import fractions
import itertools
import math
import numbers
import operator
import pickle
import random

import numpy as np
import pytest

import ferrule as fr
from support.arrays import assert_same
from support.symbolic import counted

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def with_shape(*shape):
    return fr.broadcast_to(fr.zeros(()), shape)


def outcome(function, *args):
    try:
        return function(*args)
    except ZeroDivisionError:
        return "division by zero"


def integer_program(seed):
    def run(x):
        choose, pool, answers = random.Random(seed), list(x.shape), []
        for _ in range(choose.randint(4, 14)):
            a = choose.choice(pool[-4:] + pool[:3])
            b = choose.choice([choose.choice(pool), choose.choice([-7, -2, -1, 1, 2, 3, 4, 6, 12])])
            a, b = choose.choice([(a, b), (a, b), (b, a)])
            if choose.random() < 0.3:
                answers.append(choose.choice(COMPARISONS)(a, b))
            else:
                pool.append(choose.choice([*ARITHMETIC * 4, min, max])(a, b))
        return pool, answers

    return run


def test_random_arithmetic_and_comparisons_agree_with_ints():
    calls = traced = 0
    for seed in range(150):
        choose, f = random.Random(seed), integer_program(seed)
        compiled, traces = counted(f, dynamic={"x": [0, 1, 2]})
        for _ in range(60):
            x = with_shape(*choose.choices([2, 2, 3, 3, 4, 5, 6, 7, 12, 13, 24], k=3))
            assert outcome(compiled, x) == outcome(f, x), (seed, x.shape)
        calls, traced = calls + 60, traced + len(traces)
    assert traced < calls / 4


@pytest.mark.parametrize(
    "identity",
    [
        lambda m, n: (m + 1) * (n + 2) // (m + 1) == n + 2,
        lambda m, n: (m * n * 12) % (4 * n) == 0,
        lambda m, n: (m - 1) * (n - 1) > 0,
        lambda m, n: ((m + 1) // 2 + 1) // 2 == (m + 3) // 4,
        lambda m, n: (4 * m + 3) // 2 == 2 * m + 1,
        lambda m, n: 0 <= m % 5 < 5,
        lambda m, n: -(2**63) < m < 2**64 and n < math.inf and m != 2.5 and n > 1.5,
        lambda m, n: m**2 - n**2 == (m - n) * (m + n),
    ],
)
def test_what_algebra_proves_needs_no_guard(identity):
    f = fr.compile(lambda x: identity(*x.shape), dynamic={"x": [0, 1]})
    assert f(with_shape(5, 7)) is True
    assert "Guard" not in str(f.explain(with_shape(5, 7)))


@pytest.mark.parametrize(
    "use",
    [
        *(int, float, complex, str, repr, hash, hex, round, bool, abs, operator.invert),
        lambda n: f"{n:03d}",
        lambda n: list(range(n)),
        lambda n: [0] * n,
        lambda n: "abcdefghijklmnopq"[n],
        lambda n: (n / 2, 2 / n, n**0.5, 2**n, n**7, pow(n, 2, 5), n * 0.5, n // 1.5),
        lambda n: (n & 3, 3 | n, n ^ 1, n << 2, 1 << n, n >> 1, divmod(n, 3), divmod(20, n)),
        lambda n: (n * 2**62, n + 2**70, n - 2**63, -n * 2**61),
        lambda n: (n in {3, 9}, {4: "four"}.get(n), n in (5, 6), n == "4", n is None),
        lambda n: (n == 4.0, n < 4.5, n >= math.nan, n == fractions.Fraction(4), n == 4 + 0j),
        lambda n: (n.bit_length(), n.real, n.to_bytes(1, "big"), math.sqrt(n), math.ceil(n)),
        lambda n: (isinstance(n, int), isinstance(n, numbers.Integral), isinstance(n, float)),
        lambda n: (copy.deepcopy(n), pickle.loads(pickle.dumps(n))),
        lambda n: (np.arange(n).tolist(), np.array([n, 1]).tolist(), np.zeros((n, 2)).shape),
        lambda n: ((np.int64(3) * n) + 0 == 3 * n, n + np.int64(1), float(np.float32(2) * n)),
        lambda n: (str(np.array([n, 2]).dtype), str(np.arange(n).dtype), float(np.sqrt(n))),
        lambda n: (slice(n), frozenset([n]), range(n)),
    ],
)
def test_any_other_use_gives_what_the_int_gives(use):
    f = fr.compile(lambda x: use(x.shape[0]), dynamic={"x": 0})
    for n in (4, 9, 3, 5, 4):
        assert f(with_shape(n)) == use(n)


@pytest.mark.parametrize(
    "use",
    [
        lambda n: np.arange(3, dtype=np.float32) / n,
        lambda n: np.float32(2) * n,
        lambda n: n * np.uint8(50),
        lambda n: np.arange(253, 256, dtype=np.uint8) + n,
        lambda n: np.where([True, False], np.float32(1), n),
        lambda n: np.clip(np.arange(7, dtype=np.int8), a_min=1, a_max=n),
        lambda n: np.stack([n, n + 1]),
    ],
)
def test_numpy_promotes_a_size_as_it_does_an_int(use):
    f = fr.compile(lambda x: fr.asarray(use(x.shape[0])), dynamic={"x": 0})
    for n in (3, 5):
        assert_same(f(with_shape(n)), np.asarray(use(n)))


def test_numpy_scalars_among_the_results_fix_no_length():
    f, traces = counted(lambda x: (x.shape[0], np.float32(1), np.True_), dynamic={"x": 0})
    assert [f(with_shape(n)) for n in (3, 5)] == [(3, 1, True), (5, 1, True)]
    assert len(traces) == 1


def test_a_size_inside_an_opaque_result_is_never_stale():
    class Box:
        def __init__(self, length):
            self.length = length

    f = fr.compile(lambda x: Box(x.shape[0] + 1), dynamic={"x": 0})
    assert [f(with_shape(n)).length for n in (3, 5, 3)] == [4, 6, 4]


def test_a_size_that_outlives_its_trace_is_its_value_then():
    kept = []
    fr.compile(lambda x: kept.append(x.shape[0]), dynamic={"x": 0})(with_shape(3))
    g = fr.compile(lambda x: (x.shape[0] * kept[0], fr.ones(kept[0] + 1)), dynamic={"x": 0})
    for n in (5, 7):
        product, ones = g(with_shape(n))
        assert (product, ones.shape) == (3 * n, (4,))
    assert fr.zeros(kept[0]).shape == (3,)
    assert type(kept[0] + 1) is int
    h = fr.compile(lambda x, factor: x.shape[0] * factor, dynamic={"x": 0})
    assert [h(with_shape(n), kept[0]) for n in (5, 7)] == [15, 21]


def test_an_expression_that_grows_without_end_is_specialized():
    def f(x):
        m, n = x.shape
        for _ in range(300):
            m, n = (m * n + 1) % 1009 + 2, m // n + n
        return m, n

    compiled = fr.compile(f, dynamic={"x": [0, 1]})
    for shape in ((3, 4), (5, 6)):
        assert compiled(with_shape(*shape)) == f(with_shape(*shape))


def test_a_product_that_overflows_only_at_a_later_length():
    f = fr.compile(lambda x: x.shape[0] ** 3 > 2**62, dynamic={"x": 0})
    assert [f(with_shape(n)) for n in (5, 2**21, 2**30, 2**40, 6)] == [
        False,
        True,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("step", [None, 2, 3, -1, -2])
def test_slices_agree_with_range(step):
    bounds = [None, 0, 2, 5, -1, -4, 2**63 - 1, -(2**63), lambda n: n - 3, lambda n: 2 - n]
    for start, stop in itertools.product(bounds, bounds):

        def f(x, start=start, stop=stop):
            ends = [bound(x.shape[0]) if callable(bound) else bound for bound in (start, stop)]
            return x[slice(*ends, step)]

        compiled = fr.compile(f, dynamic={"x": 0})
        for n in (9, 12, 2, 3, 4, 5, 6, 7, 8):
            assert compiled(fr.arange(n)).tolist() == f(np.arange(n)).tolist(), (start, stop, n)
