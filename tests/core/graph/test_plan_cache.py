"""Plans are bounded in bytes, and `empty_cache` and `del` free them."""

import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule as fr
from ferrule._base import caches
from ferrule._graph.plan_cache import MIN_ENTRIES
from support.symbolic import counted

MIB = 1 << 20


@pytest.fixture(autouse=True)
def _one_mib_and_no_collector(monkeypatch):
    monkeypatch.setenv("FERRULE_PLAN_CACHE_MB", "32")  # 1 MiB for plans that have not recurred.
    gc.collect()
    for name in ("cpu", "npu"):
        fr.empty_cache(name)
    gc.disable()
    yield
    gc.enable()


def live(device="cpu"):
    fr.synchronize(device)
    return fr.memory_stats(device).live


def with_folded_table(x):
    """Each length has a constant of its own, of a quarter of a MiB."""
    return x + (fr.arange(MIB // 16, dtype=fr.float32, device=x.device) + x.size)[: x.size]


def with_captured_table(x):
    table = np.arange(MIB // 16, dtype=np.float32) + x.size
    return x + fr.asarray(table, device=x.device, copy=True)[: x.size]


def ones(length, device="cpu"):
    return fr.ones(length, dtype=fr.float32, device=device)


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize("function", [with_folded_table, with_captured_table])
def test_constants_that_each_shape_makes_stay_within_the_budget(function, device):
    start, f = live(device), fr.compile(function)
    for length in range(1, 30):
        assert f(ones(length, device)).tolist() == list(range(length + 1, 2 * length + 1))
        assert live(device) - start <= MIN_ENTRIES * MIB // 4 + MIB


def test_all_functions_share_the_budget_and_the_least_recent_plan_goes_first():
    (f, f_traces), (g, g_traces) = counted(with_folded_table), counted(with_folded_table)
    start, lengths = live(), range(1, MIN_ENTRIES + 4)
    for function in (f, f, g, g):
        for length in lengths:
            function(ones(length))
    assert len(f_traces) == len(g_traces) == len(lengths)
    assert live() - start <= 2 * MIN_ENTRIES * MIB // 4 + MIB
    for length in lengths[-MIN_ENTRIES:]:
        f(ones(length))
    assert len(f_traces) == len(lengths)


def test_python_objects_count_too():
    def f(x, _blob):
        for _ in range(60):
            x = fr.sqrt(x + x)
        return x

    for blob_size in (0, MIB // 4):
        compiled, held = fr.compile(f), []
        tracemalloc.start()
        for length in range(1, 17):
            compiled(ones(length), bytes([length]) * blob_size)
            held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        assert held[-1] - held[MIN_ENTRIES - 1] < MIB


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_large_weights_evict_nothing(device):
    weights = [fr.full((MIB // 8, 4), n, dtype=fr.float32, device=device) for n in range(8)]
    shared, shared_traces = counted(lambda x: x + (weights[1] * 2)[: len(x)])
    apart, apart_traces = counted(lambda x, n: x + (weights[n] * 2)[:1])
    for n in [*range(8)] * 2:
        assert shared(ones((n + 1, 4), device))[0, 0] == 3
        assert apart(ones((1, 4), device), n)[0, 0] == 2 * n + 1
    assert len(shared_traces) == len(apart_traces) == 8


def test_ever_more_copies_of_a_weight_are_bounded():
    weight = ones(MIB // 4)
    start, f = live(), fr.compile(lambda x, scale: x + (weight * scale)[:1])
    for scale in range(2, 20):
        assert f(ones(1), scale).tolist() == [scale + 1]
    assert live() - start <= (MIN_ENTRIES + 3) * MIB


def test_empty_cache_drops_the_plans_of_its_device_alone():
    f, traces = counted(with_folded_table)
    x, y = ones(2), ones(2, "npu")
    start = live("npu")
    f(x), f(y)
    fr.empty_cache("npu")
    assert fr.memory_stats("npu")[:2] == (start, 0)
    assert (f(x).tolist(), len(traces)) == ([3, 4], 2)
    assert (f(y).tolist(), len(traces)) == ([3, 4], 3)


@pytest.mark.parametrize("fails", [False, True])
def test_dropping_a_function_frees_its_constants_without_the_collector(fails):
    def f(x):
        weight = fr.asarray(np.ones((256, 256), np.float32), copy=True)
        y = fr.nn.relu(x @ (weight * 2) + 1)
        return float(y[0, 0]) if fails else y

    x = ones((2, 256))
    start, compiled = live(), fr.compile(f)
    try:
        compiled(x)
    except fr.TraceError:
        assert fails
    del compiled
    assert live() == start


def test_threads_may_compile_evict_and_empty_at_once():
    f, barrier = fr.compile(with_folded_table), threading.Barrier(3)

    def work(seed):
        barrier.wait()
        for length in np.random.default_rng(seed).integers(1, 14, 40).tolist():
            if length == 13:
                fr.empty_cache()
            assert f(ones(length))[0] == length + 1

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


def test_a_bad_budget_is_refused(monkeypatch):
    monkeypatch.setenv("FERRULE_PLAN_CACHE_MB", "lots")
    with pytest.raises(fr.ArgumentError, match="FERRULE_PLAN_CACHE_MB must be a whole number"):
        fr.compile(fr.sqrt)(ones(1))


def test_the_registry_empties_a_cache_and_does_not_keep_it_alive():
    cached = caches.lru_cache(4)(str)
    cached(1)
    fr.empty_cache("npu")
    assert cached.cache_info().currsize == 0
    reference = weakref.ref(cached)
    del cached
    assert reference() is None


def test_a_cycle_of_shapes_too_long_for_the_first_time_share_settles():
    compiled, traces = counted(with_folded_table)

    def lap():
        traces.clear()
        for length in range(1, 25):
            compiled(ones(length))
        return len(traces)

    assert lap() == 24
    assert lap() > 0
    assert lap() < 4
    assert lap() == 0


def test_shapes_that_repeat_by_chance_do_not_count_as_a_cycle():
    compiled, before = fr.compile(with_folded_table), live()
    for length in range(21, 61):
        compiled(ones(length))
        compiled(ones(length - 20))
    assert live() - before <= MIB + MIN_ENTRIES * MIB // 4


def test_recurring_plans_stay_within_the_whole_budget(monkeypatch):
    monkeypatch.setenv("FERRULE_PLAN_CACHE_MB", "2")
    compiled, before = fr.compile(with_folded_table), live()
    for length in [*range(1, 25)] * 3:
        compiled(ones(length))
    assert MIB + MIN_ENTRIES * MIB // 4 < live() - before <= 2 * MIB + MIN_ENTRIES * MIB // 4


def test_graphs_that_each_serve_one_length_never_count_as_recurring():
    f = fr.compile(lambda x: x + len(x), dynamic={"x": 0})
    for n in range(2, 300):
        f(ones(n))
    assert len(f._planner._graphs.entries()) < 100


def test_a_graph_and_its_plans_are_charged_for_their_size_expressions():
    f = fr.compile(lambda x: x + max(x.size * k + 1 for k in range(1000)), dynamic={"x": 0})
    for n in range(2, 300):
        f(ones(n))
    assert len(f._planner._plans.entries()) <= MIN_ENTRIES + MIB // (8 * 1000)
    assert f._planner._graphs.entries()[0].footprint.own_bytes > 100 * 1000


def test_a_finalizer_may_compile_during_eviction_while_another_thread_does():
    f = fr.compile(lambda x: x + 1, dynamic={"x": 0})
    other = threading.Thread(target=f, args=[ones(3)], daemon=True)
    results = []

    class Option:
        def __del__(self):
            other.start()
            other.join(0.2)  # Time for it to take whatever locks it can.
            results.append(f(ones(2)).tolist())

    evicted = fr.compile(lambda x, option: x * 2)
    evicted(ones(2), Option())
    emptying = threading.Thread(target=fr.empty_cache, daemon=True)
    emptying.start()
    emptying.join(60)
    other.join(60)
    assert results == [[2, 2]]
