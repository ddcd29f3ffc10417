"""How the CPU plugin finds LAPACK, shares a process with others, and guards it from bad input."""

import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ferrule as fr
from ferrule import linalg
from support import ROOT, run, run_python
from support.arrays import sample

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="builds and inspects ELF libraries")


@pytest.fixture
def reference_lapack():
    found = sorted(Path("/usr/lib").glob("*/lapack/liblapack.so.3"))
    assert found, "needs the reference LAPACK: apt-get install liblapack3"
    return found[0]


def failure_with(library):
    script = """
        from ferrule import linalg
        assert (fr.ones((20, 20)) @ fr.ones(20))[0] == 20
        try:
            linalg.inv(fr.eye(2))
        except fr.FerruleError as error:
            print(error)
    """
    return run_python(script, FERRULE_LAPACK=library).stdout


def compiled(source, folder):
    (folder / "lapack.c").write_text(source)
    run("cc", "-shared", "-fPIC", "lapack.c", "-o", "lapack.so", cwd=folder)
    return folder / "lapack.so"


@pytest.mark.system_lapack
def test_the_reference_lapack_gives_the_same_answers(reference_lapack):
    tests = ROOT / "tests/core/test_linalg.py"
    options = "-q", "-pno:cacheprovider", "-kcpu"
    run(sys.executable, "-m", "pytest", tests, *options, FERRULE_LAPACK=reference_lapack)


def test_a_missing_library_is_named(tmp_path):
    assert f"could not open '{tmp_path}/none.so' (FERRULE_LAPACK)" in failure_with(
        tmp_path / "none.so"
    )


def test_a_missing_symbol_is_named(tmp_path):
    library = compiled("int unrelated;", tmp_path)
    assert f"'{library}' (FERRULE_LAPACK) lacks the symbol dgetrf_" in failure_with(library)


def test_a_library_with_64_bit_integers_is_refused(tmp_path):
    source = "void ilaver_(long* a, long* b, long* c) { *a = *b = *c = 3; }"
    assert "takes 64-bit integers" in failure_with(compiled(source, tmp_path))


def test_lapack_is_opened_on_first_use_and_keeps_its_symbols_to_itself():
    run_python("""
        import ctypes, pathlib
        from ferrule import linalg
        def is_open():
            return "scipy_openblas32/" in pathlib.Path("/proc/self/maps").read_text()
        x = fr.eye(8)
        assert not is_open()
        linalg.inv(x)
        assert is_open()
        assert not hasattr(ctypes.CDLL(None), "scipy_dgetrf_")
    """)


NOT_FINITE = """
    from ferrule import linalg
    refusing = "cholesky svd svdvals eigh eigvalsh eig eigvals pinv matrix_rank".split()
    for dtype in ["float32", "float64", "complex64", "complex128"]:
        for side in [3, 40]:
            for bad in [np.nan, np.inf, -np.inf]:
                a = np.tile(np.eye(side, dtype=dtype) + 1, (3, 1, 1))
                a[1, -1, 0] = bad
                x = fr.asarray(a)
                for name in refusing:
                    try:
                        getattr(linalg, name)(x)
                    except linalg.LinAlgError as error:
                        assert "index 1 of the batch holds Inf or NaN" in str(error), error
                    else:
                        raise AssertionError(name)
                spread = [linalg.det(x), linalg.qr(x).R, linalg.lu(x).U]
                for result in [*spread, linalg.solve(x, x), linalg.solve_triangular(x, x)]:
                    finite = np.isfinite(result.numpy()).reshape(3, -1).all(axis=1)
                    assert finite.tolist() == [True, False, True]
"""


@pytest.mark.parametrize(
    "library", ["default", pytest.param("reference", marks=pytest.mark.system_lapack)]
)
def test_inf_and_nan_are_refused_or_spread_without_a_word_from_lapack(library, request):
    path = request.getfixturevalue("reference_lapack") if library == "reference" else ""
    result = run_python(NOT_FINITE, FERRULE_LAPACK=path)
    assert result.stdout + result.stderr == ""


def test_a_workspace_size_that_float32_rounds_down_is_rounded_up(tmp_path):
    source = """
        void sgeev_(char* left, char* right, int* n, float* a, int* lda, float* re, float* im,
                    float* vl, int* ldvl, float* vr, int* ldvr, float* work, int* size, int* info) {
          const int needed = (1 << 24) + 1;
          *work = (float)needed;
          *re = *size >= needed;
          *im = *info = 0;
        }
    """
    script = "from ferrule import linalg; print(linalg.eigvals(fr.eye(1, dtype=fr.float32)).item())"
    assert run_python(script, FERRULE_LAPACK=compiled(source, tmp_path)).stdout == "(1+0j)\n"


def test_sizes_beyond_32_bits_are_refused_before_the_workspace_is_allocated():
    one = fr.ones((), dtype=fr.float32)
    with pytest.raises(fr.UnsupportedError, match="workspace would have 2152774400 elements"):
        linalg.svd(fr.broadcast_to(one, (23_198, 23_198)))
    with pytest.raises(fr.UnsupportedError, match="32-bit integers"):
        linalg.svdvals(fr.broadcast_to(one, (2**31, 1)))


def test_the_order_of_imports_changes_nothing():
    script = """
        import importlib, sys
        for name in sys.argv[1:]:
            library = importlib.import_module(name)
            import numpy as np
            a = np.random.default_rng(0).normal(size=(300, 300))
            x = a if name == "scipy.linalg" else sys.modules[name.partition(".")[0]].asarray(a)
            values = np.asarray(library.svdvals(x))
            np.testing.assert_allclose(values, np.linalg.svdvals(a), rtol=0, atol=1e-12)
            if name == "ferrule.linalg":
                print(values.tobytes().hex())
    """
    names = ["torch.linalg", "scipy.linalg", "numpy.linalg", "ferrule.linalg"]
    first, second = (
        run(sys.executable, "-c", textwrap.dedent(script), *order).stdout
        for order in [names, names[::-1]]
    )
    assert first == second != ""


@pytest.mark.parametrize("shape", [(3001, 4, 4), (301, 9, 9), (3, 512, 512)])
def test_batches_are_shared_among_threads_from_several_callers(shape):
    a = sample(shape, "float64") + 4 * shape[-1] * np.eye(shape[-1])
    x = fr.asarray(a)
    with ThreadPoolExecutor(3) as pool:
        products = list(pool.map(lambda _: (linalg.inv(x) @ x).numpy(), range(3)))
    for product in products:
        assert np.abs(product - np.eye(shape[-1])).max() < 1e-14


def test_openblas_gets_no_more_threads_than_there_are_cores():
    run_python("""
        import os
        fr.set_num_threads(os.cpu_count() + 8)
        x = fr.asarray(np.eye(512))
        before = len(os.listdir("/proc/self/task"))
        assert fr.linalg.cholesky(x)[0, 0] == 1
        assert len(os.listdir("/proc/self/task")) - before < os.cpu_count()
    """)


def test_a_forked_child_can_factor_a_large_matrix():
    run_python("""
        import os
        from ferrule import linalg
        x = fr.eye(512) * 2
        assert linalg.trace(linalg.inv(x)) == 256
        if os.fork() == 0:
            os._exit(int(linalg.trace(linalg.inv(x) @ x) != 512))
        assert os.wait()[1] == 0
    """)
