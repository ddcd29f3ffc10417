"""Queued work, the caching allocator, threads, fork and exit."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule as fr
from support import run_python
from support.arrays import assert_close, assert_same, sample

MIB = 2**20


def opened(name, **options):
    fr.configure(name, **options)
    return fr.empty(0, device=name).device


def test_a_delayed_upload_keeps_the_values_it_was_given(troubled):
    device = opened(troubled)
    source = np.full(1000, 1, np.float32)
    fr.configure(device, stall_copy=100)
    x = fr.asarray(source, device=device)
    source[:] = 2
    del source
    litter = [fr.full(1000, 3.0, dtype=fr.float32) for _ in range(10)]
    assert_same(x + x, np.full(1000, 2, np.float32))
    assert litter[0][0] == 3


def test_a_freed_block_moves_to_the_copy_stream_only_after_its_readers(troubled):
    device = opened(troubled)
    x = fr.ones(1000, device=device)
    fr.synchronize(device)
    fr.configure(device, stall_compute=100)
    doubled = x + x
    del x
    before = fr.memory_stats(device)
    reuser = fr.asarray(np.full(1000, 7, np.float32), device=device)
    assert fr.memory_stats(device).cached < before.cached
    assert (set(doubled.tolist()), set(reuser.tolist())) == ({2}, {7})


def test_a_freed_block_moves_to_the_compute_stream_only_after_its_upload(troubled):
    device = opened(troubled)
    fr.configure(device, stall_copy=100)
    fr.asarray(np.full(1000, 7, np.float32), device=device)
    assert set(fr.ones(1000, device=device).tolist()) == {1}


def test_a_read_waits_for_the_pending_write(troubled):
    device = opened(troubled)
    x = fr.zeros(10, device=device)
    fr.configure(device, stall_compute=100)
    x += 5
    assert x.tolist() == [5] * 10


def test_a_long_queue_and_large_uploads_give_right_results():
    total = fr.zeros((), dtype=fr.int64, device="npu")
    for _ in range(5000):
        total += 1
    block = np.ones(8 * MIB, np.int64)
    for _ in range(4):
        total += fr.asarray(block, device="npu")[-1]
    assert int(total) == 5004


def failed_gather(device="npu"):
    return fr.take(fr.ones(3, device=device), fr.asarray([9], device=device))


def test_a_failure_ruins_what_is_computed_from_it_and_nothing_else():
    before = fr.ones(2, device="npu")
    derived = fr.nn.softmax(failed_gather() * 2)
    after = before + 1
    with pytest.raises(fr.IndexingError, match="gather on custom:npu:0: index 9"):
        fr.synchronize("npu")
    fr.synchronize("npu")
    for ruined in (derived, derived, derived + after):
        with pytest.raises(fr.IndexingError, match="index 9"):
            ruined.numpy()
    assert after.tolist() == [2, 2]
    del derived, ruined
    assert all((fr.ones(1, device="npu") * 2).tolist() == [2] for _ in range(10))


def test_a_failure_surfaces_at_the_next_wait_of_the_thread_that_caused_it():
    healthy = fr.ones(1, device="npu")
    failed_gather()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(healthy.tolist).result() == [1]
    with pytest.raises(fr.IndexingError):
        healthy.tolist()
    assert healthy.tolist() == [1]


def test_a_new_thread_does_not_inherit_the_failure_of_one_that_ended():
    for work in (failed_gather, lambda: fr.ones(1, device="npu").numpy()):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(work).result()
    with pytest.raises(fr.IndexingError):
        fr.synchronize("npu")


def test_a_kernel_that_runs_out_of_memory_is_launched_once_more(troubled):
    fr.configure(troubled, starve_once=True)
    with fr.fallback("error"):
        assert fr.nonzero(fr.asarray([False, False], device=troubled))[0].tolist() == []


def test_a_full_device_is_whole_again_once_everything_is_freed(troubled):
    device = opened(troubled, memory_mb=33)
    arrays = []
    with pytest.raises(fr.OutOfMemoryError, match=f"{device}: out of device memory"):
        arrays.extend(fr.ones(MIB // 4, device=device) for _ in itertools.count())
    assert len(arrays) == 33
    fr.configure(device, stall_compute=50)
    arrays[0] += arrays[1]
    arrays.clear()
    assert fr.ones(33 * MIB // 4, device=device)[-1].item() == 1


def test_memory_levels_off_over_2000_shapes(troubled):
    device = opened(troubled)
    held = []
    for length in range(1, 2001):
        fr.empty(length * 1000, device=device)
        stats = fr.memory_stats(device)
        held.append(stats.live + stats.cached)
    assert max(held) <= 3 * stats.peak
    fr.empty_cache(device)
    assert fr.memory_stats(device).cached == 0


def test_a_lost_device_says_so_and_spares_the_others(troubled):
    x, other = fr.ones(2, device=troubled), fr.ones(2, device=f"{troubled}:1")
    fr.configure(troubled, lose=True)
    for use in (x.numpy, lambda: x + x, lambda: fr.empty(1, device=troubled)):
        with pytest.raises(fr.DeviceError, match=":0 is lost: the card fell off the bus"):
            use()
    assert (other + other).device is other.device
    assert fr.ones(1, device="npu").tolist() == [1]


def test_new_threads_use_both_devices_with_no_set_up():
    def work(seed):
        values = sample((16, 16), "int64", seed)
        x = fr.asarray(values, device=f"npu:{seed % 2}")
        for _ in range(50):
            x = fr.minimum(x.T + seed, 1000 + x).to_device("cpu").to_device(x.device)
            values = np.minimum(values.T + seed, 1000 + values)
        assert_same(x, values)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))


def test_eight_threads_share_arrays_and_a_compiled_function_on_two_devices():
    """The arrays are large enough for each launch and copy to give up the GIL."""
    devices, w = ["npu:0", "npu:1"], sample((8, 8)) / 4
    weights = {str(x.device): x for x in (fr.asarray(w, device=name) for name in devices)}
    layer = fr.compile(lambda x: fr.nn.relu(x @ weights[str(x.device)] + 1) - x)
    start = threading.Barrier(8)

    def work(seed):
        values = sample((2048, 8), seed=seed)
        x = fr.asarray(values, device=devices[seed % 2])
        start.wait()
        for turn in range(4):
            x = fr.nn.softmax(layer(x)).to_device(devices[(seed + turn) % 2])
            powers = np.exp(np.maximum(values.astype(float) @ w + 1, 0) - values)
            values = powers / powers.sum(axis=1, keepdims=True)
            if turn == seed % 4:
                fr.empty_cache(x.device)
                with pytest.raises(fr.IndexingError):
                    failed_gather(x.device).numpy()
        assert_close(x, values, "float32", epsilons=64)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_threads_writing_interleaved_views_lose_no_write(level0):
    x = fr.asarray(np.zeros((20000, 4)), device=level0)

    def work(column):
        with fr.fallback("allow"):
            for _ in range(10):
                x[:, column] += 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert_same(x, np.full((20000, 4), 10.0))


def test_a_strided_fallback_write_leaves_a_kernels_writes_in_its_gaps(picky):
    x = fr.asarray(np.zeros((2000, 16), np.complex64), device=picky)
    done = threading.Event()

    def write_a_column():
        with fr.fallback("allow"):
            while not done.is_set():
                x[:, 0] = 1j

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write_a_column)
        seen = []
        for value in range(1000):
            x[500, 4:8] = value
            seen.append(x[500, 4].item())
        done.set()
        writer.result()
    assert seen == list(range(1000))


def test_a_signal_handler_may_use_the_device_during_a_wait(troubled):
    run_python(f"""
        import signal
        x = fr.ones(1, device="{troubled}")
        handled = []
        signal.signal(signal.SIGALRM, lambda *_: handled.append(fr.asarray([2], device=x.device)))
        fr.configure(x.device, stall_copy=500)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        for _ in range(5000):
            fr.asarray([1], device=x.device)
        assert handled[0].tolist() == [2]
    """)


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_long_work_lets_other_threads_run(device):
    x = fr.ones((400, 400), dtype=fr.int64, device=device)
    fr.synchronize(device)
    go, ran = threading.Event(), threading.Event()
    helper = threading.Thread(target=lambda: go.wait() and ran.set())
    helper.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # So the helper runs only if the GIL is given up freely.
    try:
        go.set()
        for _ in range(5):
            x @ x
            fr.synchronize(device)
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        helper.join()


def test_ctrl_c_interrupts_a_wait(troubled):
    run_python(f"""
        import os, signal, threading
        x = fr.ones(1, device="{troubled}")
        fr.configure(x.device, stall_compute=3_600_000)
        x += 1
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            x.numpy()
        except KeyboardInterrupt:
            os._exit(0)
        os._exit(1)
    """)


def profiled(x):
    with fr.profile():
        x + x


WAITS = {
    "read": lambda x: x.numpy(),
    "synchronize": lambda x: fr.synchronize(x.device),
    "move": lambda x: x.to_device("npu"),
    "fallback": fr.sort,
    "empty_cache": lambda x: fr.empty_cache(x.device),
    "out of memory": lambda x: fr.empty(MIB * MIB, device=x.device),
    "profile": profiled,
    "fold a constant": lambda x: fr.compile(lambda y: y * fr.exp(x))(x),
    "pack weights": lambda x: fr.compile(lambda y: y @ x + 1)(x),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_the_device_works_on_after_ctrl_c_in_any_wait(troubled, wait):
    x = fr.ones((2, 2), device=troubled)
    fr.configure(troubled, interrupt=True)
    with fr.fallback("allow"), pytest.raises(KeyboardInterrupt):
        wait(x)
    fr.configure(troubled, interrupt=False)
    assert fr.compile(lambda y: y @ x + 1)(x).tolist() == [[3, 3], [3, 3]]


def test_exit_with_live_arrays_queued_work_and_a_busy_thread(troubled):
    result = run_python(f"""
        import contextlib, threading
        def churn(device):
            x = fr.ones((200, 200), device=device)
            while True:
                with contextlib.suppress(fr.DeviceError):
                    x + x
        x = fr.ones(1000, device="{troubled}")
        for device in ("cpu", x.device):
            threading.Thread(target=churn, args=(device,), daemon=True).start()
        fr.configure(x.device, stall_compute=200)
        cycle = [x + 1, fr.asarray(np.ones(3))]
        cycle.append(cycle)
    """)
    assert (result.stdout, result.stderr) == ("closed\n", "")


def test_after_a_fork_the_cpu_works_and_an_open_device_says_why_not():
    result = run_python("""
        import os
        big, on_device = fr.ones((512, 512), dtype=fr.float32), fr.ones(4, device="npu")
        big @ big + big
        if os.fork() == 0:
            print(float((big @ big + big)[0, 0]))
            for use in (on_device.numpy, lambda: on_device + 1):
                try:
                    use()
                except fr.DeviceError as error:
                    print("before this process was forked" in str(error))
        else:
            print(os.wait()[1], on_device.tolist())
    """)
    assert result.stdout.split("\n") == ["513.0", "True", "True", "0 [1.0, 1.0, 1.0, 1.0]", ""]
