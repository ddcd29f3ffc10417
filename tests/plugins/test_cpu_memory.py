"""The CPU plugin keeps nothing for the shapes that it has seen, and survives `ulimit -v`."""

import platform

import pytest

from support import run_python

pytestmark = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="reads glibc's and Linux's accounts of memory"
)

# Byte counts that do not depend on timing: what malloc has handed out, and generated code.
ACCOUNTS = """
    import ctypes, gc, os, pathlib

    class MallocInfo(ctypes.Structure):
        _fields_ = [(name, ctypes.c_int) for name in "a b c d mapped f g in_use i j".split()]

    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = MallocInfo

    def heap_bytes():
        info = mallinfo()
        return info.mapped + info.in_use

    def generated_code_bytes():
        total = 0
        for line in pathlib.Path("/proc/self/maps").read_text().splitlines():
            addresses, permissions, _, _, inode, *_ = line.split()
            if "x" in permissions and inode == "0":
                begin, end = (int(address, 16) for address in addresses.split("-"))
                total += end - begin
        return total

    def resident_bytes():
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE")
"""


def test_new_convolution_shapes_leave_nothing_behind():
    run_python(f"""{ACCOUNTS}
    def ones(*shape):
        return fr.ones(shape, dtype=fr.float32)

    dense, stem, depthwise = ones(64, 64, 1, 7), ones(64, 3, 3, 3), ones(64, 1, 3, 3)

    def network(x):
        y = fr.nn.conv2d(x, stem, padding=1)
        y = fr.nn.conv2d(y, dense, dilation=(1, 3), padding=(0, 9))
        y = fr.nn.conv2d(y, depthwise, padding=1, groups=64)
        return fr.nn.conv2d_transpose(y, dense, stride=(1, 2))

    def accounts_after(widths):
        compiled = fr.compile(network)
        for width in widths:
            network(ones(1, 3, 2, width)), compiled(ones(1, 3, 2, width))
        fr.empty_cache("cpu")
        gc.collect()
        return heap_bytes(), generated_code_bytes()

    heap, code = accounts_after(range(300, 303))
    later_heap, later_code = accounts_after(range(303, 319))
    assert later_code == code, later_code - code
    assert later_heap - heap < 300_000, later_heap - heap
    """)


def test_empty_cache_returns_freed_arrays_to_the_system():
    """Each array that stays keeps malloc from shrinking its heap past the ones that go."""
    run_python(f"""{ACCOUNTS}
    arrays = [fr.ones(25_000, dtype=fr.float32) for _ in range(400)]
    before = resident_bytes()
    arrays = arrays[9::10]
    fr.empty_cache("cpu")
    assert before - resident_bytes() > 30_000_000, before - resident_bytes()
    """)


def test_workspaces_of_different_sizes_share_one_cached_block():
    """The first convolution's result is a temporary, of 12 to 50 MiB."""
    run_python("""
    expand = fr.ones((64, 1, 1, 1), dtype=fr.float32)
    reduce = fr.reshape(expand, (1, 64, 1, 1))
    compiled = fr.compile(lambda x: fr.nn.conv2d(fr.nn.conv2d(x, expand), reduce))
    for rows in [48, 96, 200, 96, 48]:
        assert (compiled(fr.ones((1, 1, rows, 1024), dtype=fr.float32)).numpy() == 64).all()
    assert 64 << 20 <= fr.memory_stats("cpu").cached < 72 << 20, fr.memory_stats("cpu")
    """)


def test_small_blocks_that_go_unused_leave_the_cache():
    """The allocator looks for them when it misses, at most once a second."""
    run_python("""
    import time
    arrays = [fr.ones(1 << 17) for _ in range(30)]
    del arrays
    assert fr.memory_stats("cpu").cached >= 30 << 20
    for length in [1000, 2000]:
        time.sleep(1.01)
        fr.ones(length)
    assert fr.memory_stats("cpu").cached < 1 << 20, fr.memory_stats("cpu")
    """)


# Each attempt is a forked child in which no library or thread has started. It may fail only with
# OutOfMemoryError, and must work once the limit is lifted.
NEAR_THE_LIMIT = """
    import os, pathlib, resource, time
    fr.set_num_threads(1)
    {setup}
    fr.set_num_threads(4)

    def attempt(headroom):
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
        original = resource.getrlimit(resource.RLIMIT_AS)
        limit = pages * resource.getpagesize() + headroom
        resource.setrlimit(resource.RLIMIT_AS, (limit, original[1]))
        time.sleep(0.002)  # The plugin may rely on its last look at the limit for a millisecond.
        try:
            result, outcome = work(), "done"
        except fr.OutOfMemoryError:
            result, outcome = None, "raised"
        resource.setrlimit(resource.RLIMIT_AS, original)
        assert np.allclose((work() if result is None else result).numpy(), expected)
        return outcome

    for megabytes in [1, 3, 5, 8, 14, 24, 40, 70, 110, 150, 220, 400, 600, 900, 8000]:
        if os.fork() == 0:
            print(attempt(megabytes << 20), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0, f"the process died with {{megabytes}} MiB to spare"
"""

WORK = {
    "float64 matmul": "x = fr.ones((600, 600)); work = lambda: x @ x; expected = 600",
    "float32 matmul": "x = fr.ones((600, 600), dtype=fr.float32); work = lambda: x @ x; "
    "expected = 600",
    "cholesky": "x = fr.eye(600) * 4; work = lambda: fr.linalg.cholesky(x); "
    "expected = 2 * np.eye(600)",
    "conv": "x, w = (fr.ones((n, 64, s, s), dtype=fr.float32) for n, s in [(1, 70), (64, 3)]); "
    "work = lambda: fr.nn.conv2d(x, w); expected = 576",
    "add": "x = fr.ones(1 << 19); work = lambda: x + x; expected = 2",
}


def test_a_large_workspace_counts_against_the_limit_before_openblas_starts_its_threads():
    """The matrix is indefinite, so LAPACK stops at its first pivot."""
    outcomes = run_python("""
    import os, pathlib, resource
    fr.set_num_threads(1)
    x = fr.broadcast_to(fr.asarray(-1.0), (3000, 3000))
    fr.set_num_threads(2)
    for megabytes in [*range(190, 330, 15), 8000]:
        if os.fork() == 0:
            pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
            limit = pages * resource.getpagesize() + (megabytes << 20)
            resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
            try:
                fr.linalg.cholesky(x)
            except fr.FerruleError as error:
                print(type(error).__name__, flush=True)
            os._exit(0)
        assert os.wait()[1] == 0, f"the process died with {megabytes} MiB to spare"
    """).stdout.split()
    assert (outcomes[0], outcomes[-1]) == ("OutOfMemoryError", "LinAlgError")


@pytest.mark.parametrize("name", WORK)
def test_work_near_the_address_space_limit_is_done_or_raises(name):
    outcomes = run_python(NEAR_THE_LIMIT.format(setup=WORK[name])).stdout.split()
    assert (outcomes[0], outcomes[-1]) == ("raised", "done")
