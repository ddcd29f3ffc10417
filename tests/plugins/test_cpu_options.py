"""The CPU's options, and its threads under concurrent callers and forks."""

import os
import platform
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import ferrule as fr


@pytest.fixture(autouse=True)
def restore_threads():
    yield
    fr.set_num_threads(torch.get_num_threads())


def run_script(body):
    """Runs in a new process, where no library is open and no thread has started."""
    script = "import os, threading\nimport numpy as np\nimport ferrule as fr\n" + textwrap.dedent(
        body
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        *[("threads", bad, "from 1 to 1024") for bad in [0, -1, 1025, 2**70, 1.5, "", "2 ", True]],
        *[("pack_limit_mb", bad, "a whole number from 0 to") for bad in [-1, "", 2**70]],
        ("simd", "sse9", "this machine offers auto, "),
        ("simd", "neon" if platform.machine() in {"x86_64", "AMD64"} else "avx2", "offers"),
        ("openblas", "missing.so", "'missing.so' is no file"),
        ("thread", 2, "unknown option 'thread'"),
    ],
)
def test_a_bad_option_is_refused(option, value, message):
    with pytest.raises(ValueError, match=message):
        fr.configure("cpu", **{option: value})


def test_a_file_that_is_not_openblas_fails_the_op_and_can_be_replaced(tmp_path):
    junk = tmp_path / "junk.so"
    junk.write_text("not a library")
    output = run_script(f"""
        import ferrule_cpu
        x = fr.asarray(np.ones((20, 20)))
        for path in [{str(junk)!r}, ferrule_cpu.ferrule_plugin_library()[1]["openblas"]]:
            fr.configure("cpu", openblas=path)
            try:
                print((x @ x).numpy()[0, 0])
            except fr.FerruleError as error:
                print(error)
        try:
            fr.configure("cpu", openblas={str(junk)!r})
        except ValueError as error:
            print(error)
    """)
    failure, product, refusal = output.splitlines()
    assert "could not open OpenBLAS" in failure
    assert product == "20.0"
    assert "cannot change once the library is in use" in refusal


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_sum_does_not_depend_on_the_number_of_threads(axis):
    x = fr.asarray(np.random.default_rng(0).standard_normal((3001, 301), np.float32))
    results = set()
    for threads in [1, 2, 5]:
        fr.set_num_threads(threads)
        results.add(fr.sum(x, axis=axis).numpy().tobytes())
    assert len(results) == 1


# Uses the plugin's own loops, OpenBLAS and, where it is built in, oneDNN.
WORK = """
        def work():
            for dtype in [np.float32, np.float64]:
                x = fr.asarray(np.ones((1, 8, 128, 128), dtype))
                w = fr.asarray(np.ones((8, 8, 3, 3), dtype))
                assert (fr.nn.conv2d(x + x, w).numpy() == 144).all()
                assert ((x[0, 0] @ x[0, 0]).numpy() == 128).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")
@pytest.mark.parametrize("threads", [1, 3])
def test_the_thread_count_holds_for_calls_from_another_thread(threads):
    output = run_script(f"""{WORK}
        def count_new_threads():
            before = set(os.listdir("/proc/self/task"))
            work()
            print(len(set(os.listdir("/proc/self/task")) - before))

        fr.set_num_threads(1)
        work()
        fr.set_num_threads({threads})
        threading.Thread(target=count_new_threads).start()
    """)
    assert int(output) == threads - 1


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")
@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("os.environ['OMP_NUM_THREADS'] = '5'", 5),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", 1),
    ],
)
def test_the_default_thread_count_follows_the_limits_and_a_child_has_it_too(limit, expected):
    output = run_script(f"""
        os.environ.pop("OMP_NUM_THREADS", None)
        {limit}
        x = fr.asarray(np.ones(1 << 20))

        def count_threads():
            before = set(os.listdir("/proc/self/task"))
            assert ((x + x).numpy() == 2).all()
            print(1 + len(set(os.listdir("/proc/self/task")) - before), flush=True)

        count_threads()
        if os.fork() == 0:
            count_threads()
            os._exit(0)
        os.wait()
    """)
    assert output.split() == [str(expected)] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_computes_with_threads_though_the_parent_was_busy():
    run_script(f"""{WORK}
        import signal

        def keep_busy():
            while not done.is_set():
                work()

        fr.set_num_threads(3)
        work()
        done = threading.Event()
        threading.Thread(target=keep_busy).start()
        try:
            for _ in range(5):
                child = os.fork()
                if child == 0:
                    signal.alarm(60)
                    work()
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
                work()
        finally:
            done.set()
    """)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_threads_share_one_convolution(dtype):
    w = fr.asarray(np.ones((16, 16, 3, 3), dtype))

    def is_right(value):
        x = fr.asarray(np.full((1, 16, 40, 40), value, dtype))
        return (fr.nn.conv2d(x, w).numpy() == 144 * value).all()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(48)))
