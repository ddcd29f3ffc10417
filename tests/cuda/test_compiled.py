"""The engine that fuses elementwise ops, and plans as CUDA graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule as fr

random = np.random.default_rng(0)


def randn(*shape):
    return fr.asarray(random.standard_normal(shape, np.float32), device="cuda")


def assert_same(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a.numpy(), b.numpy(), strict=True)


def chain(x, row):
    y = fr.tanh(x * row + 1)
    return y, fr.where(y > 0, fr.astype(y, fr.float16) * 3, -1)


def across_views(x, row):
    y = fr.exp(x) - fr.abs(row) * 2
    z = y[:, :4] * y[:, 4:]
    return (z + z.T, y * row)


def long_chain(x, row):
    for step in range(60):
        x = x * row + step
    return (x,)


@pytest.mark.parametrize(("function", "most"), [(chain, 1), (across_views, 5), (long_chain, 5)])
def test_fused_chains_give_the_bits_of_their_ops(function, most, calls):
    arguments, compiled = (randn(4, 8), fr.tanh(randn(8))), fr.compile(function)
    assert_same(compiled(*arguments), function(*arguments))
    assert calls("cuLaunchKernel", lambda: compiled(*arguments)) <= most


def layers(x):
    for _ in range(5):
        x = fr.nn.softmax(fr.tanh(x @ x.mT + 1) @ x)
    return x


def captured(function, *arguments):
    compiled = fr.compile(function)
    for _ in range(3):
        compiled(*arguments)
    return compiled


def test_a_plan_that_runs_often_is_one_graph(calls):
    compiled = captured(layers, randn(4, 8))
    inputs, results = [randn(4, 8) for _ in range(4)], []
    assert calls("cuGraphLaunch", lambda: results.extend(map(compiled, inputs))) == 4
    assert calls("cuLaunchKernel", lambda: compiled(inputs[0])) == 2  # The copies in and out.
    assert_same(results, map(layers, inputs))


def test_a_graph_keeps_its_scratch_and_outlives_its_function(calls):
    weights = randn(3, 2, 3, 3)

    def network(x):
        total = fr.sum(fr.nn.conv2d(x, weights, padding=1))
        return layers(x[0, 0, :4, :8]) + total + fr.sum(fr.broadcast_to(x, (20, 2, 40, 40)))

    x = randn(1, 2, 40, 40)
    compiled, results = captured(network, x), []
    fr.synchronize("cuda")
    # empty_cache would drop the graph. A block above the allocator's limit evicts just the others.
    fr.empty(3 << 30, dtype=fr.uint8)
    assert fr.memory_stats("cuda").cached == 0
    assert calls("cuGraphLaunch", lambda: results.append(compiled(x))) == 1

    def drop():
        nonlocal compiled
        compiled = None
        gc.collect()

    assert calls("cuGraphExecDestroy", drop) == 0
    assert calls("cuGraphExecDestroy", lambda: fr.synchronize("cuda")) == 1
    np.testing.assert_allclose(results[0].numpy(), network(x).numpy(), 1e-5)


def update(state):
    state[1:, :] += layers(state)[1:, :]


def test_a_graph_writes_in_place_to_the_elements_of_its_argument_and_no_others(calls):
    ours = randn(4, 17)
    expected, compiled = fr.asarray(ours, copy=True), fr.compile(update)
    for run in range(5):
        launches = calls("cuLaunchKernel", lambda: compiled(ours[:, 1::2]))
        assert (launches == 0) == (run > 2)
        update(expected[:, 1::2])
    np.testing.assert_allclose(ours.numpy(), expected.numpy(), 1e-5)


@pytest.mark.parametrize(("count", "replays"), [(3, 6), (17, 0)])
def test_each_array_that_is_written_often_gets_a_graph_of_its_own(count, replays, calls):
    ours = randn(count, 4, 8)
    expected, compiled = fr.asarray(ours, copy=True), fr.compile(update)
    assert calls("cuGraphLaunch", lambda: [compiled(x) for x in fr.unstack(ours) * 4]) == replays
    for x in fr.unstack(expected) * 4:
        update(x)
    np.testing.assert_allclose(ours.numpy(), expected.numpy(), 1e-5)


def test_a_graph_neither_keeps_a_written_array_nor_mistakes_the_next_for_it(calls):
    def live():
        fr.synchronize("cuda")
        return fr.memory_stats("cuda").live

    def first_rows(state):
        update(state[:4, :])

    compiled = captured(first_rows, state := fr.zeros((1 << 15, 8)))
    before = live()
    del state
    assert live() == before - (1 << 20)
    state = fr.ones((1 << 15, 8))
    assert calls("cuGraphLaunch", lambda: compiled(state)) == 0
    np.testing.assert_allclose(state[:5, 0].numpy(), [1, 1.125, 1.125, 1.125, 1], 1e-6)


def test_threads_can_share_a_graph():
    inputs = [randn(4, 8) for _ in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fr.compile(layers), inputs))
    assert_same(results, map(layers, inputs))


def test_a_bad_index_poisons_only_what_depends_on_it(calls):
    table = randn(5, 8)

    def look_up(x, first, second):
        return layers(x), fr.take(table, first, axis=0), fr.take(table, second, axis=0)

    x, good, bad = randn(4, 8), fr.asarray([1, 2]), fr.asarray([1, 9])
    compiled, runs = captured(look_up, x, good, fr.asarray([0, 0])), []
    other = fr.asarray([1, 2])
    for second in (other, bad, other):
        assert calls("cuGraphLaunch", lambda: runs.append(compiled(x, good, second))) == 1  # noqa: B023
    with pytest.raises(IndexError, match=r"gather.*index 9"):
        fr.synchronize("cuda")
    with pytest.raises(IndexError, match="index 9"):
        runs[1][2].numpy()
    expected = look_up(x, good, good)
    assert_same([*runs[0], *runs[1][:2], *runs[2]], [*expected, *expected[:2], *expected])

    with pytest.raises(IndexError, match="index 9"):
        compiled(fr.concat([runs[1][2]] * 2), good, other)[0].numpy()
    assert_same(compiled(x, good, other), expected)


def test_a_profile_sees_each_step():
    x = randn(4, 8)
    compiled = captured(layers, x)
    with fr.profile() as profile:
        compiled(x)
    assert [record.op for record in profile.records].count("softmax") == 5


@pytest.mark.parametrize(
    "failure",
    ["cuStreamBeginCapture_v2 900", "cuStreamEndCapture 901", "cuGraphInstantiateWithFlags 2"],
)
def test_the_steps_are_launched_if_capture_fails(failure, calls, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAIL", failure)
    x = randn(4, 8)
    compiled = captured(layers, x)
    assert calls("cuGraphLaunch", lambda: assert_same([compiled(x)], [layers(x)])) == 0


def test_an_invalidated_capture_is_tried_again_a_few_times(calls, monkeypatch):
    x = randn(4, 8)
    with monkeypatch.context() as patch:
        patch.setenv("STAND_IN_FAIL", "cuStreamEndCapture 901")
        failed_once, always = captured(layers, x), fr.compile(layers)
        assert calls("cuStreamEndCapture", lambda: list(map(always, [x] * 20))) == 4
    results = []
    assert calls("cuGraphLaunch", lambda: results.extend(map(failed_once, [x] * 4))) == 2
    assert_same(results, [layers(x)] * 4)


def test_a_kernel_may_refuse_to_be_captured(calls):
    def solved(x):
        return fr.linalg.qr(layers(x))[1]

    x = randn(4, 8)
    compiled = captured(solved, x)
    assert calls("cuGraphLaunch", lambda: assert_same([compiled(x)], [solved(x)])) == 0
    assert calls("cuStreamEndCapture", lambda: list(map(compiled, [x] * 4))) == 0


def test_a_graph_follows_the_options(calls):
    x = randn(4, 8)
    compiled = captured(layers, x)
    fr.configure("cuda", tf32=True)
    results = []
    assert calls("cuGraphLaunch", lambda: results.extend(map(compiled, [x] * 5))) == 2
    assert_same(results, [layers(x)] * 5)
    fr.configure("cuda", graphs=False)
    assert calls("cuGraphLaunch", lambda: list(map(compiled, [x] * 5))) == 0
