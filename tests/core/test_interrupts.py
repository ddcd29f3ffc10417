"""Ctrl-C stops a long compiled function, and leaves its arrays consistent."""

import signal

import numpy as np
import pytest

import ferrule as fr
from support import run_python
from support.arrays import assert_same, sample

STEPS = 201  # The runtime looks for signals every 50 ms, and a step takes at least 1 ms.
VALUES = sample(1000)

as_kernels_and_as_one_executable = pytest.mark.parametrize(
    "disabled", [["engines"], []], ids=["kernels", "executable"]
)


@pytest.fixture
def x(site, built_plugins):
    with fr.fallback("allow"):
        yield fr.asarray(VALUES, device=site.install(built_plugins / "slow.so"))


@pytest.fixture
def on_ctrl_c():
    previous = signal.getsignal(signal.SIGINT)
    yield lambda handler: signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(autouse=True)
def _default_handler(on_ctrl_c):
    on_ctrl_c(signal.default_int_handler)  # A background job starts with SIGINT ignored.


def chain(x):
    for _ in range(STEPS):
        x = -x
    return x


def steps_taken(device):
    with pytest.raises(fr.DeviceError) as refusal:
        fr.configure(device, steps=True)
    return int(str(refusal.value).rpartition(": ")[2])


@as_kernels_and_as_one_executable
def test_ctrl_c_stops_a_plan_before_it_writes_and_the_plan_works_afterwards(x, disabled):
    @fr.compile(disable_passes=disabled)
    def update(x):
        x[...] = chain(x)

    fr.configure(x.device, signal_at=2)
    with pytest.raises(KeyboardInterrupt):
        update(x)
    assert 2 <= steps_taken(x.device) < 70
    assert_same(x, VALUES)

    fr.configure(x.device, signal_at=0)
    update(x)
    assert steps_taken(x.device) == STEPS
    assert_same(x, -VALUES)


@as_kernels_and_as_one_executable
def test_a_plan_writes_all_its_arguments_or_none(x, disabled):
    @fr.compile(disable_passes=disabled)
    def update(first, last):
        first[0] = 7
        last[...] = chain(first)

    last = fr.zeros_like(x)
    fr.configure(x.device, signal_at=2)
    with pytest.raises(KeyboardInterrupt):
        update(x, last)
    written = np.concatenate([np.float32([7]), VALUES[1:]])
    before, after = [VALUES, 0 * VALUES], [written, -written]
    assert any(np.array_equal([x.numpy(), last.numpy()], state) for state in (before, after))


@as_kernels_and_as_one_executable
def test_a_handler_that_raises_nothing_runs_once_and_may_call_the_plan(x, disabled, on_ctrl_c):
    compiled = fr.compile(chain, disable_passes=disabled)
    seen = []
    on_ctrl_c(lambda *_: seen.append((steps_taken(x.device), compiled(x))))
    fr.configure(x.device, signal_at=2)
    assert_same(compiled(x), -VALUES)
    ((steps, inner),) = seen
    assert steps < 70
    assert_same(inner, -VALUES)


@as_kernels_and_as_one_executable
def test_ctrl_c_stops_a_deep_network_on_the_cpu(disabled):
    result = run_python(f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        w = fr.eye(1024)

        @fr.compile(disable_passes={disabled})
        def network(x, finished):
            for _ in range(200):
                x = fr.nn.relu(x @ w)
            finished[...] = x[0, 0]

        x, finished = fr.ones((1024, 1024)), fr.zeros(())
        network.explain(x, finished)
        try:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            network(x, finished)
        except KeyboardInterrupt:
            print("interrupted", finished.item())
    """)
    assert result.stdout.split() == ["interrupted", "0.0"]
