"""The plugin's cache is bounded, and empty_cache frees all of it that nothing still uses.

The stand-in aborts, or loses the device, if a module or memory is freed under work that needs it.
"""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule as fr
from support import run_python

# For each kind of resource, the functions that create and destroy one.
LIFETIMES = {
    "modules": ("cuModuleLoadData", "cuModuleUnload"),
    "descriptors": ("cudnnCreateFilterDescriptor", "cudnnDestroyFilterDescriptor"),
    "device memory": ("cuMemAlloc_v2", "cuMemFree_v2"),
    "pinned memory": ("cuMemHostAlloc", "cuMemFreeHost"),
}


@pytest.fixture
def live(stand_in):
    """Gives a function that counts the resources of one kind that the test has added."""

    def count(kind):
        created, destroyed = (stand_in.stand_in_calls(name.encode()) for name in LIFETIMES[kind])
        return created - destroyed

    gc.collect()
    fr.empty_cache("cuda")
    before = {kind: count(kind) for kind in LIFETIMES}
    return lambda kind: count(kind) - before[kind]


def convolve(length):
    return fr.nn.conv2d(fr.ones((1, 1, 1, length)), fr.ones((1, 1, 1, 2)))[0, ...]


def layers(x):
    for _ in range(5):
        x = fr.nn.softmax(fr.tanh(x @ x.mT + 1) @ x)
    return x


def test_empty_cache_frees_every_kind_of_resource(live):
    for _ in range(2):
        x = fr.asarray(np.eye(2, dtype=np.float32))
        assert (x @ x + convolve(3)).numpy().tolist() == [[[3, 2], [2, 3]]]
        del x
        assert all(live(kind) > 0 for kind in LIFETIMES)
        fr.empty_cache("cuda")
        assert [kind for kind in LIFETIMES if live(kind) != 0] == []


def test_new_shapes_evict_the_least_recently_used(live, calls):
    fr.configure("cuda", cache_mb=1)
    convolve(2)
    for length in range(3, 60):
        convolve(length)
        assert calls("cudnnCreateFilterDescriptor", lambda: convolve(2)) == 0
    assert 2 < live("descriptors") <= 16


def test_idle_kernels_are_unloaded_above_the_limit(live):
    fr.configure("cuda", cache_mb=0)
    x = fr.ones(3)
    for op in (fr.exp, fr.tanh, fr.abs, fr.sqrt):
        fr.synchronize("cuda")
        op(x)
        assert live("modules") == 1


def test_queued_work_keeps_what_it_uses():
    fr.configure("cuda", cache_mb=0)
    data = np.arange(32, dtype=np.float32).reshape(4, 8) / 32
    result = layers(fr.asarray(data)) + convolve(9)
    expected = layers(fr.asarray(data, device="cpu")).numpy() + 2
    np.testing.assert_allclose(result.numpy()[0], expected, rtol=1e-5)


@pytest.mark.parametrize(("runs", "graph_launches"), [(1, 0), (3, 1)])
def test_a_compiled_function_keeps_what_it_uses(runs, graph_launches, live, calls):
    data = np.arange(32, dtype=np.float32).reshape(4, 8) / 32
    compiled, results = fr.compile(layers), []
    for _ in range(runs):
        compiled(fr.asarray(data))
    fr.synchronize("cuda")
    fr.configure("cuda", cache_mb=0)
    convolve(3)  # Its insertions evict all that is idle.

    def run():
        results.append(compiled(fr.asarray(data)).numpy())

    assert calls("cuGraphLaunch", run) == graph_launches
    np.testing.assert_allclose(results[0], layers(fr.asarray(data, device="cpu")).numpy(), 1e-5)

    fr.empty_cache("cuda")
    assert live("modules") == 0


def test_one_thread_may_empty_the_cache_while_others_work():
    x = fr.ones((4, 8))

    def work(index):
        if index % 3 == 0:
            fr.empty_cache("cuda")
        with fr.default_device("cuda"):
            return (layers(x) + convolve(9)).numpy()

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(work, range(24)))
    np.testing.assert_allclose(results, 2.125, rtol=1e-6)


def test_the_workspace_is_freed_before_memory_runs_out():
    run_python("""
        x = fr.ones((2, 2), device="cuda")
        assert float(fr.sum(x @ x)) == 8
        fr.empty((8 << 30) - (24 << 20), dtype=fr.uint8, device="cuda")  # The GPU has 8 GiB.
    """)
