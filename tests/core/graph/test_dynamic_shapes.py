"""`dynamic=`: one trace serves many shapes, and gives what a trace at each shape would."""

import dataclasses
import gc
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule as fr
from support.arrays import assert_close, assert_same, sample, scattered
from support.random_programs import program
from support.symbolic import counted, steps

# After the first, which is traced: equal and unequal lengths, 2, 1 and 0.
SHAPES = [
    (9, 14),
    (12, 17),
    (11, 11),
    (16, 9),
    (2, 2),
    (2, 3),
    (1, 5),
    (5, 1),
    (1, 1),
    (0, 3),
    (3, 0),
]
ORDINARY = SHAPES[:2]


def image(x):
    return fr.stack([x, x * 2])[None]


def kernel(x):
    return fr.reshape(fr.arange(36, dtype=x.dtype, device=x.device), (2, 2, 3, 3)) / 36


def written(x):
    y = fr.zeros((x.shape[0] + 1, x.shape[1]), dtype=x.dtype, device=x.device)
    y[1:] += x
    y[-1, ::2] = x.shape[1]
    y[y > 1] = 0
    return y


FUNCTIONS = {
    "scalars": lambda x: (x / x.shape[0] + x.size, x.shape[1] - x, x ** (x.shape[0] % 2 + 1)),
    "where": lambda x: (fr.where(x > 0, x, x.shape[0]), fr.clip(x * 99, max=x.shape[1])),
    "creation": lambda x: (
        fr.full(x.shape[0], x.shape[1], device=x.device),
        fr.arange(x.shape[0], x.shape[0] + 2 * x.size, 2, device=x.device),
        fr.eye(x.shape[1], device=x.device),
        fr.ones_like(x),
    ),
    "reshapes": lambda x: (
        fr.reshape(x.T, -1),
        fr.reshape(fr.concat([x, x]), (2, x.size)),
        x[None],
    ),
    "broadcasts": lambda x: (x[:, :, None] * x[:, None, :], fr.broadcast_to(x, (3, *x.shape))),
    "indexing": lambda x: (x[-1], x[1:, ::-2], x[:, x.shape[1] // 2], x[[0, -1]], fr.flip(x)),
    "gathers": lambda x: fr.take_along_axis(x, fr.argsort(x, axis=1)[:, :3], axis=1),
    "writes": written,
    "joins": lambda x: (fr.concat([x, x[:, :1]], axis=1), fr.stack([x, -x]), fr.roll(x, 1, axis=0)),
    "copies": lambda x: (fr.tile(x, (2, 1)), fr.repeat(x, 2, axis=1), fr.tril(x), fr.triu(x, k=1)),
    "reductions": lambda x: (fr.sum(x, axis=0), fr.mean(x), fr.var(x, axis=1), fr.any(x > 0)),
    "extremes": lambda x: (fr.max(x, axis=1), fr.argmin(x), fr.std(x, correction=1)),
    "scans": lambda x: (fr.cumulative_sum(x, axis=1), fr.diff(x), fr.sort(x, axis=0)),
    "products": lambda x: (x @ x.T, x[0] @ x.T, fr.vecdot(x, x), fr.tensordot(x, x.T, axes=1)),
    "attention": lambda x: fr.nn.softmax(x @ x.T * 0.25) @ x,
    "group_norm": lambda x: fr.nn.group_norm(fr.stack([x, x + 1], axis=1), 2),
    "norms": lambda x: (fr.nn.layer_norm(x), fr.nn.log_softmax(x, axis=0), fr.nn.gelu(x)),
    "rms_norm": lambda x: (fr.nn.rms_norm(x), fr.nn.silu(x), fr.nn.gelu(x, approximate="tanh")),
    "rope": lambda x: fr.nn.rope(fr.concat([x, -x], axis=1), fr.cos(x), fr.sin(x)),
    "sdpa": lambda x: fr.nn.scaled_dot_product_attention(
        fr.stack([x, -x]), x, x, x[:, 0] > 0, is_causal=True, scale=0.25, window=3
    ),
    "convolution": lambda x: fr.nn.relu(fr.nn.conv2d(image(x), kernel(x), padding=1)),
    "strided": lambda x: fr.nn.conv2d(image(x), kernel(x), stride=2),
    "transposed": lambda x: fr.nn.conv2d_transpose(image(x), kernel(x), stride=2),
    "pools": lambda x: (fr.nn.max_pool2d(image(x), 2), fr.nn.avg_pool2d(image(x), 3, stride=2)),
    "random": lambda x: fr.random.uniform(x.shape, seed=1, dtype=x.dtype, device=x.device),
}

# These act otherwise at some lengths, or need a length as a plain integer.
RETRACING = {
    "same padding": lambda x: fr.nn.conv2d(image(x), kernel(x), stride=2, padding="same"),
    "ceil mode": lambda x: fr.nn.max_pool2d(image(x), 3, stride=2, padding=1, ceil_mode=True),
    "broadcast flips": lambda x: x[:, :1] + x.T,
    "loop": lambda x: sum(row for row in x) + 0 * x,
    "float": lambda x: x / x.shape[1] ** 0.5 if x.shape[1] else x,
    "read": lambda x: x + int(fr.sum(fr.arange(x.shape[0], device=x.device))),
    "mask": lambda x: x[fr.arange(x.shape[0], device=x.device) % 3 == 0],
    "list": lambda x: fr.asarray(x.shape, device=x.device),
    "linspace": lambda x: fr.linspace(0, 1, x.shape[0], device=x.device),
    "random bounds": lambda x: fr.random.integers(20, low=-x.shape[0], high=x.size + 1, seed=1),
    "seed": lambda x: fr.random.normal(3, seed=x.shape[0]),
    "fft": lambda x: fr.abs(fr.fft.rfft(x)),
    "solve": lambda x: fr.linalg.solve(x @ x.T + 9 * fr.eye(x.shape[0], device=x.device), x),
}


def results_of(function, *args):
    try:
        results = function(*args)
    except fr.FerruleError as error:
        return type(error)
    return [x.numpy().copy() for x in (results if isinstance(results, tuple | list) else [results])]


def assert_alike(actual, expected):
    if isinstance(expected, type) or isinstance(actual, type):
        assert actual is expected
        return
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize("name", FUNCTIONS | RETRACING)
def test_each_shape_gives_the_eager_result_and_a_fresh_traces_plan(name, device):
    f = (FUNCTIONS | RETRACING)[name]
    compiled, traces = counted(f, dynamic={"x": [0, 1]})
    with fr.fallback("allow"):
        for shape in SHAPES:
            x = fr.asarray(sample(shape), device=device)
            expected = results_of(f, x)
            assert_alike(results_of(compiled, x), expected)
            if not isinstance(expected, type):
                assert steps(compiled, x) == steps(fr.compile(f, dynamic={"x": [0, 1]}), x)
            if shape in ORDINARY and name in FUNCTIONS and device == "npu":
                assert len(traces) == 1, compiled.explain(x)


def check_random_program(seed, device):
    """Returns how many of its calls needed no trace."""
    choose = random.Random(seed)
    weights = fr.asarray(sample((24, 24), seed=seed) / 16, device=device, copy=True)
    f, dynamic = program(seed, weights, length=12), {"arguments": [0, 1]}
    compiled, traces = counted(f, dynamic=dynamic)
    first = choose.randint(4, 9), choose.randint(4, 9)
    shapes = [first, (first[0] + 2, first[1] + 2), (first[0] + 4, first[1]), first[::-1]]
    shapes += [tuple(choose.choices([0, 1, 2, 2, 3, 4, 6, 7], k=2)) for _ in range(3)]

    def arguments(shape):
        values = [sample(shape, seed=index) for index in range(3)]
        return *[fr.asarray(x, device=device) for x in values[:2]], scattered(values[2], device)

    def outcome(function, shape):
        given = arguments(shape)
        return results_of(lambda: (*function(*given), *given))

    for shape in shapes:
        count, expected = len(traces), outcome(f, shape)
        assert_alike(outcome(compiled, shape), expected)
        if len(traces) == count and not isinstance(expected, type):
            fresh = fr.compile(f, dynamic=dynamic)
            assert steps(compiled, *arguments(shape)) == steps(fresh, *arguments(shape))
    return len(shapes) - len(traces)


def test_random_programs_with_views_and_writes(device):
    assert sum(check_random_program(seed, device) for seed in range(40)) > 40


def test_a_graph_with_no_shape_arithmetic_gives_the_plan_of_a_fixed_shape():
    w = fr.asarray(sample((32, 32)))

    def f(x):
        hidden = fr.nn.gelu(fr.nn.layer_norm(x) @ w + w[0])
        return fr.concat([fr.nn.softmax(hidden @ x.mT) @ x, x], axis=1)

    compiled, traces = counted(f, dynamic={"x": [0, 1]})
    for shape in [(3, 5, 32), (2, 2, 32), (32, 32, 32), (7, 100, 32)]:
        x = fr.asarray(sample(shape))
        assert steps(compiled, x) == steps(fr.compile(f), x)
    assert len(traces) == 1


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[1:, 2:],
        lambda x: x[::-1, ::2],
        lambda x: x[::3, ::-1].T,
        lambda x: fr.broadcast_to(x[:1], x.shape),
    ],
)
def test_strided_arguments_need_few_traces(view, device):
    f, traces = counted(lambda x: (x * 2 + fr.sum(x, axis=0), x[1:]), dynamic={"x": [0, 1]})
    for n in range(8, 200, 16):
        x = view(fr.asarray(sample((n, n + 16)), device=device))
        assert_close(f(x)[0], x.numpy() * 2 + x.numpy().sum(axis=0, dtype=float), "float32")
        assert_same(f(x)[1], x.numpy()[1:])
    assert len(traces) == 1
    plain = fr.asarray(sample((8, 24)), device=device)
    assert_same(f(plain)[1], plain.numpy()[1:])


def test_a_view_of_a_captured_array_follows_the_length_and_the_arrays_contents(device):
    table = fr.arange(10, dtype=fr.float32, device=device)
    f, traces = counted(lambda x: x + table[1:][: x.size] * 2, dynamic={"x": 0})
    for n in (3, 7, 5):
        assert f(fr.zeros(n, dtype=fr.float32, device=device)).tolist() == list(
            range(2, 2 * n + 1, 2)
        )
    assert len(traces) == 1
    table[1] = 50
    assert f(fr.zeros(4, dtype=fr.float32, device=device)).tolist() == [100, 4, 6, 8]
    with pytest.raises(fr.ArgumentError, match=r"shapes \(12,\) and \(9,\) do not broadcast"):
        f(fr.zeros(12, dtype=fr.float32, device=device))


def test_what_is_folded_for_each_shape_follows_a_write_by_numpy():
    weights = np.arange(10.0)
    table = fr.asarray(weights)
    f = fr.compile(lambda x: x + table[: x.size] * 2, dynamic={"x": 0})
    assert f(fr.zeros(3)).tolist() == [0, 2, 4]
    weights[1] = 50
    assert f(fr.zeros(3)).tolist() == [0, 100, 4]


def test_what_depends_on_shapes_alone_is_folded_unless_it_is_large():
    f, traces = counted(lambda x: x * fr.exp(-fr.arange(x.size, dtype=x.dtype)), dynamic={"x": 0})
    for n, ops in [(5, ["multiply"]), (70_000, ["arange", "negative", "exp", "multiply"])]:
        assert_close(f(fr.ones(n)), np.exp(-np.arange(n, dtype=float)), "float64")
        assert [node.op for node in f.explain(fr.ones(n)).nodes] == ops
        with fr.profile() as profile:
            f(fr.ones(n))
        assert len(profile.records) == 1 + len(ops)
    assert len(traces) == 1


def test_a_constant_too_large_to_fold_is_read_both_whole_and_by_length():
    def function(x):
        table = fr.arange(1 << 17, dtype=fr.float32)
        return x + table[: x.shape[0]] * 2, table + x[0]

    compiled = fr.compile(function, dynamic={"x": [0]})
    for length in (5, 7):
        part, whole = compiled(fr.ones(length, dtype=fr.float32))
        assert part.tolist() == list(range(1, 2 * length, 2))
        assert whole.tolist() == list(range(1, (1 << 17) + 1))


def test_a_length_that_its_dtype_cannot_hold_raises_as_it_does_eagerly():
    f = fr.compile(lambda x: x + x.size, dynamic={"x": 0})
    assert f(fr.zeros(3, dtype=fr.int8)).tolist() == [3] * 3
    with pytest.raises(OverflowError, match="128 is out of range for int8"):
        f(fr.zeros(128, dtype=fr.int8))


def test_a_kernel_that_declines_one_shape_is_not_given_it(picky):
    f, traces = counted(lambda x: x + x, dynamic={"x": 0})
    with fr.fallback("allow"):
        for n, route in [(12, "kernel"), (13, "fallback"), (14, "kernel")]:
            x = fr.asarray(sample(n), device=picky)
            assert_same(f(x), sample(n) * 2)
            assert [node.route for node in f.explain(x).nodes] == [route]
    assert len(traces) == 1


def test_explain_shows_symbols_guards_and_retraces():
    def f(x, y):
        if x.shape[0] > 4:
            return x + y
        return x * len(y)

    compiled = fr.compile(f, dynamic={"x": {0: "rows"}, "y": [0]})
    text = str(compiled.explain(fr.ones(6), fr.ones(6)))
    line = f.__code__.co_firstlineno
    assert text.startswith("f(x: float64[rows], y: float64[rows])")
    assert "Symbol: rows = 6  # x.shape[0]" in text
    assert f"Guard: rows >= 5  # test_dynamic_shapes.py:{line + 1}\n" in text
    assert "Retraced" not in text
    for n in (3, 4, 2):
        text = str(compiled.explain(fr.ones(3), fr.ones(n)))
    place = f"test_dynamic_shapes.py:{line + 3}"
    assert f"Guard: s0 == 2  # {place} needs a plain integer" in text
    assert f"Retraced 2 times for {place}, last because this failed: s0 == 4" in text


def test_a_retrace_is_blamed_on_its_guard_even_after_a_length_of_1():
    f = fr.compile(lambda x: x[:8] + 1, dynamic={"x": {0: "n"}})
    for n in (5, 1, 9):
        text = str(f.explain(fr.ones(n)))
    assert "Retraced once for the arguments, last because this failed: x.shape[0] >= 2" in text
    assert "last because this failed: n <= 8" in text


def test_explain_shows_a_symbolic_offset_in_elements():
    f = fr.compile(lambda x: fr.sum(x[-2:]), dynamic={"x": {0: "n"}})
    assert "offset=n-2]" in str(f.explain(fr.ones(6)))


def test_axes_with_one_name_may_still_differ():
    f, traces = counted(lambda x, y: fr.concat([x, y]), dynamic={"x": {0: "n"}, "y": {0: "n"}})
    for m, n in [(3, 3), (5, 5), (2, 4), (7, 3)]:
        assert f(fr.zeros(m), fr.ones(n)).tolist() == [0] * m + [1] * n
    assert len(traces) == 2


@dataclasses.dataclass
class Cache:
    keys: fr.Array
    scale: fr.Array


def step(token, cache, *more, bias=None):
    return fr.concat([cache.keys, token]) * cache.scale, [x + 1 for x in more]


def test_a_name_covers_the_arrays_inside_and_a_path_a_part():
    f, traces = counted(step, dynamic={"cache.keys": -1, "more": (0,), "bias": [0]})
    for n in (2, 3, 4):
        keys, more = f(fr.ones(1), Cache(fr.ones(n), fr.ones(1)), fr.ones(n + 1), fr.ones(n + 5))
        assert [x.size for x in (keys, *more)] == [n + 1, n + 1, n + 5]
    assert len(traces) == 1
    f(fr.ones(2), cache=Cache(fr.ones(4), fr.ones(1)))
    assert f(fr.ones(3), cache=Cache(fr.ones(4), fr.ones(1)))[0].size == 7
    assert len(traces) == 3


class Layer:
    traces = 0

    @fr.compile(dynamic={"x": [0]})
    def __call__(self, x):
        self.traces += 1
        return x + 1


def test_it_decorates_methods_and_survives_pickling():
    layer = Layer()
    assert [layer(fr.ones(n)).size for n in (2, 3, 4)] == [2, 3, 4]
    assert layer.traces == 1
    restored = pickle.loads(pickle.dumps(fr.compile(step, dynamic={"token": 0})))
    assert "Symbol: s0 = 3" in str(restored.explain(fr.ones(3), Cache(fr.ones(2), fr.ones(1))))


@pytest.mark.parametrize(
    ("dynamic", "error", "message"),
    [
        (True, fr.DTypeError, "must be a dict of axes by argument name"),
        ({0: [0]}, fr.DTypeError, "must be a dict of axes by argument name"),
        ({"tokens": [0]}, fr.ArgumentError, "'tokens', but the function's arguments are 'token', "),
        ({"token": [0.5]}, fr.DTypeError, "each dynamic axis of 'token' must be an integer"),
        ({"token": "0"}, fr.DTypeError, "each dynamic axis of 'token' must be an integer"),
        ({"token": True}, fr.DTypeError, "must be an integer, not a bool"),
        ({"token": {0: 1}}, fr.DTypeError, "must have a name"),
        ({"token": [1]}, fr.ArgumentError, r"axis 1 of token, of shape \(1,\)"),
        ({"cache.key": 0}, fr.ArgumentError, "'cache.key', but the arrays are .*'cache.keys'"),
    ],
)
def test_a_bad_option_is_refused(dynamic, error, message):
    with pytest.raises(error, match=message):
        fr.compile(step, dynamic=dynamic)(fr.ones(1), Cache(fr.ones(2), fr.ones(1)))


def test_threads_share_the_graph_and_memory_levels_off(monkeypatch):
    monkeypatch.setenv("FERRULE_PLAN_CACHE_MB", "8")
    f, traces = counted(lambda x: x + fr.arange(x.size, dtype=x.dtype), dynamic={"x": 0})

    def call(n):
        return f(fr.ones(n))[-1].item() == n

    assert call(2)
    gc.collect()
    before = fr.memory_stats().live
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call, range(3, 2003)))
    assert len(traces) == 1
    assert fr.memory_stats().live - before < 1 << 19  # Keeping every plan would take 16 MB.


def test_a_cycle_of_many_shapes_keeps_every_plan():
    f = fr.compile(lambda x: x + 1, dynamic={"x": 0})

    def plans():
        return [f._planner.plan((fr.ones(n),), {})[0] for n in range(2, 202)]

    assert plans() == plans()


def test_the_lengths_of_two_traces_at_once_stay_apart():
    results = []

    def outer(x):
        inner = fr.compile(lambda y: (y * y.size, y * x.size), dynamic={"y": 0})
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: results.extend(y.tolist() for y in inner(fr.ones(2)))).result()
        return x

    fr.compile(outer, dynamic={"x": 0})(fr.ones(5))
    assert results == [[2, 2], [5, 5]]


@pytest.mark.parametrize("axes", [np.int8(0), np.array(0), np.array([0])])
def test_numpy_may_give_the_axes(axes):
    f, traces = counted(lambda x: fr.sum(x), dynamic={"x": axes})
    assert [f(fr.ones(n)).item() for n in (3, 5)] == [3, 5]
    assert len(traces) == 1
