"""The CPU's results are right, and have the same bits, however many threads OpenMP grants."""

import ctypes.util
import sys
import textwrap

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

from support import run_python

# Each is large enough to be split among threads. The oracle takes the same arguments.
CASES = {
    "matmul": ("a @ b", torch.matmul, (300, 300), (300, 300)),
    "matmul_deep": ("a @ b", torch.matmul, (12, 20_000), (20_000, 12)),
    "matmul_vector": ("a @ b", torch.matmul, (1, 1000), (1000, 1000)),
    "matmul_transposed": ("a.T @ b.T", lambda a, b: a.T @ b.T, (700, 200), (90, 700)),
    "matmul_batched": ("a @ b", torch.matmul, (4, 100, 90), (4, 90, 100)),
    "conv": ("conv(a, b)", functional.conv2d, (1, 64, 20, 20), (64, 64, 3, 3)),
    "conv_small_image": ("conv(a, b)", functional.conv2d, (1, 96, 5, 5), (200, 96, 3, 3)),
    "conv_pointwise": ("conv(a, b)", functional.conv2d, (1, 300, 20, 20), (300, 300, 1, 1)),
    "conv_few_channels": ("conv(a, b)", functional.conv2d, (1, 3, 50, 50), (64, 3, 7, 7)),
    "conv_depthwise": (
        "conv(a, b, groups=256)",
        lambda a, b: functional.conv2d(a, b, groups=256),
        (8, 256, 7, 7),
        (256, 1, 3, 3),
    ),
    "conv_transpose": (
        "fr.nn.conv2d_transpose(a, b, stride=2)",
        lambda a, b: functional.conv_transpose2d(a, b, stride=2),
        (1, 64, 16, 16),
        (64, 32, 4, 4),
    ),
    "loops": ("fr.sum(a * b, axis=0)", lambda a, b: (a * b).sum(0), (500, 400), (500, 400)),
}
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-13}
SOLVE_SIDE = 512  # From here on, one matrix gets OpenBLAS's own threads.

# Defines compute(), which saves every result. The functions are compiled on the first call.
PRELUDE = """
    import ctypes, os, threading
    from functools import partial
    conv = fr.nn.conv2d
    inputs = dict(np.load(os.environ["INPUTS"]))
    calls = {{}}
    for name, expression in {expressions}.items():
        function = eval("lambda a, b: " + expression)
        for dtype in {dtypes}:
            a, b = (fr.asarray(inputs[name + operand].astype(dtype)) for operand in "ab")
            calls[f"{{name}} {{dtype}} eager"] = partial(function, a, b)
            calls[f"{{name}} {{dtype}} compiled"] = partial(fr.compile(partial(function, b=b)), a)
    calls["inverse"] = partial(fr.linalg.inv, fr.asarray(inputs["inverse"]))

    def compute():
        np.savez(os.environ["RESULTS"], **{{name: call().numpy() for name, call in calls.items()}})

    fr.set_num_threads(3)
"""


@pytest.fixture(scope="module")
def inputs():
    """Every value is exact in float16, so one oracle serves all the dtypes."""
    rng = np.random.default_rng(0)
    arrays = {
        name + operand: rng.standard_normal(shape).astype(np.float16)
        for name, (_, _, *shapes) in CASES.items()
        for operand, shape in zip("ab", shapes, strict=True)
    }
    return arrays | {"inverse": rng.random((SOLVE_SIDE,) * 2) + SOLVE_SIDE * np.eye(SOLVE_SIDE)}


@pytest.fixture(scope="module")
def results_of(inputs, tmp_path_factory):
    """Runs a script that calls compute(), in a process with extra environment variables."""
    folder = tmp_path_factory.mktemp("threads")
    files = {"INPUTS": folder / "inputs.npz", "RESULTS": folder / "results.npz"}
    np.savez(files["INPUTS"], **inputs)
    expressions = {name: case[0] for name, case in CASES.items()}
    prelude = textwrap.dedent(PRELUDE).format(expressions=expressions, dtypes=list(TOLERANCES))

    def results(script, **environment):
        files["RESULTS"].unlink(missing_ok=True)
        run_python(prelude + textwrap.dedent(script), **files, **environment)
        with np.load(files["RESULTS"]) as saved:
            return dict(saved)

    return results


@pytest.fixture(scope="module")
def assert_right(inputs):
    expected = {
        name: oracle(*(torch.from_numpy(inputs[name + x]).double() for x in "ab")).numpy()
        for name, (_, oracle, *_) in CASES.items()
    }

    def check(results):
        assert_allclose(results["inverse"] @ inputs["inverse"], np.eye(SOLVE_SIDE), atol=1e-13)
        for name, exact in expected.items():
            for dtype, tolerance in TOLERANCES.items():
                for key in (f"{name} {dtype} eager", f"{name} {dtype} compiled"):
                    limit = tolerance * np.abs(exact).max()
                    assert_allclose(results[key], exact, rtol=0, atol=limit, err_msg=key)

    return check


@pytest.fixture(scope="module")
def assert_as_with_all_threads(results_of, assert_right):
    unrestricted = results_of("compute()")

    def check(results):
        assert_right(results)
        for name, expected in unrestricted.items():
            assert_array_equal(results[name], expected, err_msg=name)

    return check


@pytest.mark.parametrize(
    "setting",
    ["OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=2", "OMP_MAX_ACTIVE_LEVELS=0", "OMP_DYNAMIC=true"],
)
def test_openmp_may_grant_fewer_threads(results_of, assert_as_with_all_threads, setting):
    """With OMP_DYNAMIC, libgomp grants at most OMP_NUM_THREADS, and fewer under load."""
    name, value = setting.split("=")
    assert_as_with_all_threads(results_of("compute()", OMP_NUM_THREADS=2, **{name: value}))


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GNU OpenMP")
@pytest.mark.parametrize("callers_threads", [1, 2])
def test_inside_the_callers_parallel_region(
    results_of, assert_as_with_all_threads, callers_threads
):
    """The functions are compiled outside the region. A region of one thread is not "active"."""
    script = f"""
        openmp = ctypes.CDLL("libgomp.so.1")

        @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
        def region(_):
            if openmp.omp_get_thread_num() == {callers_threads - 1}:
                compute()

        compute()
        os.remove(os.environ["RESULTS"])
        openmp.GOMP_parallel(region, None, {callers_threads}, 0)
    """
    assert_as_with_all_threads(results_of(script))


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_compiled_for_another_thread_count_and_run_in_a_thread_of_a_forked_child(
    results_of, assert_as_with_all_threads
):
    script = """
        fr.set_num_threads(5)
        compute()
        os.remove(os.environ["RESULTS"])
        fr.set_num_threads(3)
        if os.fork() == 0:
            thread = threading.Thread(target=compute)
            thread.start()
            thread.join()
            os._exit(0)
        assert os.wait()[1] == 0
    """
    assert_as_with_all_threads(results_of(script, OMP_THREAD_LIMIT=2))
