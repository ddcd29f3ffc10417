"""What a compiled function may do, and that it then does what the eager one does."""

import dataclasses
import gc
import math
import pickle
import sys
import threading
import types
from collections import namedtuple

import numpy as np
import pytest

import ferrule as fr
from support.arrays import assert_close, assert_same, sample, scattered
from support.symbolic import counted


def test_a_plan_serves_every_call_of_its_kind(device):
    f, traces = counted(lambda x, y: x * y + 1)
    for seed in range(3):
        x, y = sample((2, 3), seed=seed), sample(3, seed=seed + 9)
        assert_same(f(fr.asarray(x, device=device), fr.asarray(y, device=device)), x * y + 1)
    assert len(traces) == 1
    for x in (sample((4, 3)), sample((2, 3), "int64")):
        assert_same(f(scattered(x, device), scattered(x, device)), x * x + 1)
    assert len(traces) == 3


def test_each_device_has_its_own_plan():
    f = fr.compile(lambda x: x + fr.ones(2, device=x.device))
    for name in ("cpu", "custom:npu:0", "custom:npu:1"):
        assert f(fr.ones(2, device=name)).device is fr.ones(1, device=name).device
    ones = fr.compile(lambda: fr.ones(2))
    with fr.default_device("npu"):
        assert str(ones().device) == "custom:npu:0"
    assert ones().device is fr.ones(1).device


def test_other_arguments_are_part_of_the_key():
    f, traces = counted(lambda x, by: x * by)
    x = fr.asarray([3])
    for by in (1, True, 1.0, 0.0, -0.0, math.nan, math.nan, np.float32(2)):
        actual, expected = f(x, by=by), x * by
        assert (actual.dtype, actual.numpy().tobytes()) == (
            expected.dtype,
            expected.numpy().tobytes(),
        )
    assert len(traces) == 7


@pytest.mark.parametrize(("argument", "message"), [(np.ones(2), "asarray"), ({1}, "hashable")])
def test_an_unhashable_argument_is_refused(argument, message):
    with pytest.raises(fr.DTypeError, match=message):
        fr.compile(lambda x: x)(argument)


def test_the_cache_is_bounded_and_frees_what_it_drops(monkeypatch):
    monkeypatch.setenv("FERRULE_PLAN_CACHE_MB", "32")
    gc.collect()
    gc.disable()
    try:
        f, traces = counted(lambda x: x + fr.full(5000, x.size + 0.5, device=x.device)[: x.size])
        live = []
        for length in range(1, 200):
            f(fr.ones(length, device="npu"))
            live.append(fr.memory_stats("npu").live)
    finally:
        gc.enable()
    assert live[-1] == live[100]
    f(fr.ones(198, device="npu"))
    f(fr.ones(1, device="npu"))
    assert len(traces) == 200


def test_arguments_and_results_may_be_nested():
    @dataclasses.dataclass(frozen=True)
    class Layer:
        w: fr.Array
        gain: int

    Pair = namedtuple("Pair", "total rest")

    @fr.compile
    def f(xs, *, named):
        return Pair(xs[0] + xs[1][0], {"y": [named["layer"].w * named["layer"].gain], "n": None})

    x = fr.asarray([1.0, 2.0])
    result = f([x, (x,)], named={"layer": Layer(x, 3)})
    assert (result.total.tolist(), result.rest["y"][0].tolist()) == ([2, 4], [3, 6])
    assert result.rest["n"] is None


def test_endless_nesting_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(fr.ArgumentError, match="nest at most"):
        fr.compile(lambda x: x)(loop)
    with pytest.raises(fr.ArgumentError, match="nest at most"):
        fr.compile(lambda: loop)()


def test_changing_a_container_is_refused_rather_than_lost():
    def step(params):
        params["w"] = params["w"] - 1

    with pytest.raises(fr.TraceError, match="cannot change the lists"):
        fr.compile(step)({"w": fr.ones(2)})


def test_methods_and_nested_compiled_functions():
    class Scale:
        def __init__(self, by):
            self.by = fr.asarray(by)

        @fr.compile(disable_passes=["engines"])
        def apply(self, x):
            return x * self.by

    two, three, x = Scale(2.0), Scale(3.0), fr.ones(1)
    assert fr.compile(lambda x: three.apply(two.apply(x)))(x).tolist() == [6]
    assert (two.apply(x).tolist(), three.apply(x).tolist()) == ([2], [3])
    assert [node.op for node in two.apply.explain(x).nodes] == ["multiply"]


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x if fr.sum(x) > 0 else -x,
        lambda x: float(x[0]),
        lambda x: range(fr.argmax(x)),
        lambda x: x[: fr.argmax(x)],
        lambda x: fr.zeros(fr.argmax(x)),
        lambda x: fr.fallback("allow").__enter__(),
        lambda x: x.numpy(),
        lambda x: np.asarray(x),
        lambda x: np.from_dlpack(x),
        lambda x: x[x > 0],
        lambda x: fr.unique_values(x),
    ],
)
def test_needing_a_traced_value_points_at_the_users_line(use):
    with pytest.raises(fr.TraceError) as caught:
        fr.compile(use)(fr.ones(3))
    assert f'File "{__file__}", line {use.__code__.co_firstlineno}' in str(caught.value)
    assert "lambda x:" in str(caught.value)
    assert (fr.ones(1) + 1).tolist() == [2]


def test_a_traced_array_prints_and_cannot_outlive_its_trace():
    kept = []
    fr.compile(lambda x: kept.append(x + 1))(fr.ones(2))
    assert "<traced>, shape=(2,)" in repr(kept[0])
    for use in (lambda: kept[0] + 1, kept[0].tolist, fr.compile(lambda: kept[0] * 2)):
        with pytest.raises(fr.TraceError, match="has no data"):
            use()


def test_python_may_branch_on_constants(device):
    limits = fr.asarray([1.0, 2.0], device=device)
    f = fr.compile(lambda x: x + 1 if fr.sum(limits) > 2 else x - 1)
    assert f(fr.zeros(1, device=device)).tolist() == [1]
    limits[1] = 0
    assert f(fr.zeros(1, device=device)).tolist() == [-1]


def test_writes_to_intermediates_are_seen_through_their_views(device):
    def f(x):
        y = x + 1
        row, before = y[0], y * 1
        y[:, 1] = 0
        y.T[::-2] += y.T[0]
        fresh = fr.asarray([1.0, 2.0, 3.0], device=x.device)
        fresh[1:] *= row[:2]
        return row, before, y, fresh

    compiled = fr.compile(f)
    for seed in range(2):
        x = fr.asarray(sample((2, 3), seed=seed), device=device)
        for actual, expected in zip(compiled(x), f(x), strict=True):
            assert_same(actual, expected.numpy())


def test_writes_to_arguments_are_copied_back_and_touch_nothing_else(device):
    @fr.compile
    def swap(a, b):
        old = +a
        a[...] = b
        b[1:] = old[:-1]
        return old

    base, other = fr.arange(8.0, device=device), fr.zeros(3, device=device)
    assert swap(base[5::-2], other).tolist() == [5, 3, 1]
    assert (base.tolist(), other.tolist()) == ([0, 0, 2, 0, 4, 0, 6, 7], [0, 5, 3])


def test_an_update_loop_works_in_place():
    def f(x):
        for row in range(1, 50):
            x[row] += x[row - 1]

    x = fr.ones((50, 1000))
    compiled = fr.compile(f)
    compiled(x)
    assert_same(x, np.cumsum(np.ones((50, 1000)), axis=0))
    fr.empty_cache()
    before = fr.memory_stats()
    compiled(x)
    assert fr.memory_stats().cached - before.cached < x.size * 8 / 2


def test_writing_to_a_captured_array_is_refused():
    total = fr.zeros(2)

    def f(x):
        total[0] = x[0]

    with pytest.raises(fr.TraceError, match=r"(?s)captures.*total\[0\] = x\[0\]"):
        fr.compile(f)(fr.ones(2))
    assert total.tolist() == [0, 0]


def test_writing_to_arguments_that_overlap_is_refused():
    x = fr.arange(4.0)

    @fr.compile
    def f(a, b):
        a += b + x[:2]

    f(fr.ones(2), fr.ones(2))
    y = fr.arange(4.0)
    with pytest.raises(fr.ArgumentError, match="argument a, which may overlap argument b"):
        f(y[:2], y[1:3])
    with pytest.raises(fr.ArgumentError, match="an array that it captures"):
        f(x[1:3], fr.ones(2))
    frozen = np.ones(2)
    frozen.flags.writeable = False
    with pytest.raises(fr.ArgumentError, match="read-only"):
        f(fr.asarray(frozen), fr.ones(2))
    f(y[:2], y[2:])
    assert (x.tolist(), y.tolist()) == ([0, 1, 2, 3], [2, 5, 2, 3])


def _write_compiled(w):
    fr.compile(lambda a: a.__iadd__(1))(w)


@pytest.mark.parametrize(
    "write", [lambda w: w.__iadd__(1), lambda w: w.T.__setitem__((0, 1), 5), _write_compiled]
)
def test_writing_a_captured_array_invalidates_the_plan(device, write):
    w, x = fr.ones((2, 2), device=device), fr.ones((1, 2), device=device)

    def f(x):
        return x @ fr.exp(w) + 1

    compiled, traces = counted(f)
    compiled(x)
    str(w), w.tolist(), compiled(x)
    assert len(traces) == 1
    write(w)
    assert_close(compiled(x), f(x).numpy(), x.dtype.name)
    assert len(traces) == 2


@pytest.mark.parametrize("lend", ["from_numpy", "to_numpy", "dlpack", "later"])
@pytest.mark.parametrize("part", [(), (slice(None), slice(None, None, 2))])
def test_a_write_through_shared_memory_is_noticed_too(lend, part):
    shared = np.ones((2, 4), "f")
    w = fr.asarray(shared, copy=lend != "from_numpy")
    if lend in ("to_numpy", "dlpack"):
        shared = w.numpy() if lend == "to_numpy" else np.from_dlpack(w)
    f, traces = counted(lambda x: x @ (w[part] * 2) + 1)
    x = fr.ones((1, 2))
    assert f(x)[0, 0] == f(x)[0, 0] == 5
    assert len(traces) == 1
    shared = w.numpy() if lend == "later" else shared
    shared[0, 0] = 3
    assert f(fr.ones((3, 2)))[0, 0] == 9
    assert f(x)[0, 0] == 9


def test_random_ops_draw_afresh(device):
    def draws(seed):
        return (
            fr.random.uniform(3, seed=seed, device=device),
            fr.random.normal(3, seed=seed, device=device),
            fr.random.integers(3, high=2**40, seed=seed, device=device),
        )

    compiled = fr.compile(draws)
    for first, second in zip(compiled(None), compiled(None), strict=True):
        assert fr.all(first != second)
    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    for seeds in ((ours, theirs), (ours, theirs), (7, 7), (7, 7)):
        for actual, expected in zip(compiled(seeds[0]), draws(seeds[1]), strict=True):
            assert_same(actual, expected.numpy())


def test_results_share_only_what_they_would_eagerly(device):
    w = fr.ones(2, device=device)

    @fr.compile
    def f(x):
        y = x + 1
        return y, y[::-1], x + 1, +x, x[1:], w * 2, w

    x = fr.zeros(2, device=device)
    y, reversed_y, twin, copy, tail, folded, captured = f(x)
    later = f(x + 5)
    for index, result in enumerate((y, twin, copy, tail, folded, captured)):
        result[0] = 10 + index
    assert [a.tolist() for a in (reversed_y, twin, copy, x)] == [[1, 10], [11, 1], [12, 0], [0, 13]]
    assert [a.tolist() for a in later] == [[6, 6], [6, 6], [6, 6], [5, 5], [5], [2, 2], [1, 1]]
    assert [a.tolist() for a in f(x)[-2:]] == [[2, 2], [1, 1]]


def test_threads_share_plans_but_no_buffers(device):
    w = fr.asarray(sample((64, 64)) / 16, device=device, copy=True)

    def f(x):
        for _ in range(4):
            x = fr.nn.relu(x @ w + 1) * 0.5
        return fr.cumulative_sum(x, axis=1)

    compiled, results = fr.compile(f), {}
    inputs = [fr.asarray(sample((300, 64), seed=seed), device=device) for seed in range(4)]

    def work(index):
        with fr.fallback("allow"):
            results[index] = [compiled(inputs[index]) for _ in range(5)]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index, x in enumerate(inputs):
        expected = f(x).numpy()
        for actual in results[index]:
            assert_close(actual, expected, "float32")


@pytest.mark.parametrize(
    "f",
    [
        lambda x: fr.linalg.solve(x + 9 * fr.eye(3, dtype=x.dtype, device=x.device), x),
        lambda x: fr.linalg.svd(x).S,
        lambda x: x[fr.eye(3, device=x.device) > 0] * fr.isin(x * 1j, x[0] * 1j),
        lambda x: fr.real(fr.fft.ifft(fr.fft.fft(x + 0j) * 2j)) + fr.imag(x * 1j),
        lambda x: fr.take_along_axis(x, fr.argsort(x), axis=1),
        lambda x: fr.exp(x.to_device("cpu").T).to_device("custom:npu:1").to_device(x.device),
        lambda x: fr.sum(x[:0], axis=0) + fr.concat([x[:0], x]),
        lambda x: fr.astype(fr.astype(x, fr.float16) * 3, fr.float32),
        lambda x: fr.tril(x) * fr.arange(0.5, 3, dtype=x.dtype, device=x.device) + fr.roll(x, 1),
    ],
)
def test_the_whole_namespace_can_be_traced(device, f):
    compiled = fr.compile(f)
    for seed in range(2):
        x = fr.asarray(sample((3, 3), seed=seed), device=device)
        assert_close(compiled(x), f(x).numpy(), "float32")


def test_errors_in_the_data_are_raised_at_each_call(device):
    inverse, pick = fr.compile(fr.linalg.inv), fr.compile(lambda x, i: x[i] + 1)
    x = fr.eye(2, device=device)
    for _ in range(2):
        with pytest.raises(fr.linalg.LinAlgError, match="singular"):
            inverse(x * 0)
        with pytest.raises(fr.IndexingError):
            pick(x, fr.asarray([2], device=device)).numpy()
        assert inverse(x).tolist() == [[1, 0], [0, 1]]
        assert pick(x, fr.asarray([1], device=device)).tolist() == [[1, 2]]


def test_the_fallback_policy_holds_at_each_call_and_refuses_before_any_write():
    @fr.compile
    def f(x, wide):
        x[0] = 7
        return wide * 2

    x, wide = fr.zeros(2, device="npu"), fr.asarray(np.ones(2), device="npu")
    with fr.fallback("allow"), fr.profile() as profile:
        assert f(+x, wide).tolist() == [2, 2]
    assert [total.op for total in profile.fallbacks] == ["multiply"]
    with fr.fallback("error"), pytest.raises(fr.FallbackError, match=r"multiply.*float64"):
        f(x, wide)
    assert x.tolist() == [0, 0]


def test_switching_a_kernel_off_reaches_existing_plans():
    f, x = fr.compile(lambda x: fr.exp(x)), fr.zeros(1, device="npu")
    f(x)
    with fr.disable_kernels("npu", "exp"), fr.fallback("error"), pytest.raises(fr.FallbackError):
        f(x)
    assert f(x).tolist() == [1]


def test_a_run_calls_no_python_for_its_nodes(device):
    def calls_for(depth):
        def f(x):
            for _ in range(depth):
                x = fr.nn.softmax(x[::-1])
            return x

        compiled, x, events = fr.compile(f), fr.ones(4, device=device), []
        compiled(x)
        sys.setprofile(lambda *event: events.append(event))
        compiled(x)
        sys.setprofile(None)
        return len(events)

    assert calls_for(2) == calls_for(40)


def test_temporaries_are_reused(device):
    def f(x):
        for _ in range(30):
            x = fr.sum(fr.broadcast_to(x, (2, x.size)), axis=0)
        return x

    text = str(fr.compile(f).explain(fr.ones(1024, dtype=fr.float32, device=device)))
    assert "Temporaries: 8,192 bytes" in text


@dataclasses.dataclass
class Layer:
    size: int

    def __post_init__(self):
        self.w = fr.random.normal(self.size)

    def traced(self):
        self.traces = getattr(self, "traces", 0) + 1

    @fr.compile
    def __call__(self, x):
        self.traced()
        return x * fr.exp(self.w)


def test_attributes_beside_fields_and_items_count_too():
    class Options(dict):
        pass

    f, x = fr.compile(lambda holder: types.SimpleNamespace(y=holder.w * 2)), fr.ones(3)
    for holder in (Layer(3), Layer(3), Options(), Options()):
        holder.w = x = x + 1
        assert f(holder).y.tolist() == (x * 2).tolist()


def test_each_instance_has_plans_of_its_own_which_end_with_it():
    gc.collect()
    x, start = fr.ones(1000), fr.memory_stats().live
    layers = [Layer(1000) for _ in range(65)]
    for layer in layers * 2:
        assert_same(layer(x), fr.exp(layer.w).numpy())
    assert {layer.traces for layer in layers} == {1}
    assert str(layer.__call__.explain(x)).startswith("__call__(x: float64[1000])")
    del layers, layer
    assert fr.memory_stats().live == start


def test_a_compiled_function_pickles_without_its_plans():
    assert pickle.loads(pickle.dumps(Layer.__call__)) is Layer.__call__
    f = fr.compile(fr.linalg.inv, disable_passes=["engines"])
    assert pickle.loads(pickle.dumps(f))(fr.eye(1) * 2).tolist() == [[0.5]]


def test_reading_along_a_chain_of_constants_does_not_start_over():
    def f(x):
        t = fr.ones(2)
        for _ in range(50):
            t = fr.sqrt(t)
            assert fr.sum(t + 1) > 0
        return x * t

    with fr.profile() as profile:
        fr.compile(f).explain(fr.ones(2))
    assert sum(record.op == "sqrt" for record in profile.records) <= 51


def test_the_search_for_overlaps_agrees_with_comparing_each_pair():
    random, memory = np.random.default_rng(0), np.zeros(40)
    bases = [fr.asarray(memory), fr.asarray(memory[8:]), fr.zeros(40), fr.zeros(40, device="npu")]
    for _ in range(300):
        starts = random.integers(0, 30, 6)
        arrays = [bases[random.integers(4)][at : at + random.integers(0, 12)] for at in starts]
        pairs = {
            (i, j)
            for i in (1, 4)
            for j in range(6)
            if i != j
            and arrays[i].size
            and arrays[j].size
            and fr._core.may_overlap(arrays[i], arrays[j])
        }
        assert fr._core.find_overlap(arrays, [1, 4]) in (pairs or {None})
