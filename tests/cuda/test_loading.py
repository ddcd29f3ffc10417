"""Machines that lack something, and the cache of compiled kernels."""

import ctypes
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferrule as fr
from support import run_ferrule, run_python


def reason(**environment):
    rows = json.loads(run_ferrule("devices", "--json", **environment).stdout)
    (row,) = (row for row in rows if row["name"] == "cuda")
    assert not row["available"]
    return row["reason"]


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"STAND_IN_DRIVER": 11080}, "driver is too old: it supports CUDA 11.8"),
        ({"STAND_IN_DRIVER": 0}, "only a stub"),
        ({"STAND_IN_GPUS": 0}, "finds no GPU"),
        ({"STAND_IN_ARCHITECTURE": 61}, "GPU is too old: it is sm_61"),
        ({"STAND_IN_FAIL": "cuInit 803"}, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
    ],
)
def test_devices_says_what_is_wrong(environment, words):
    assert words in reason(**environment)


def test_devices_says_that_there_is_no_driver(tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # It hides the system's, if there is one.
    assert "no NVIDIA driver is installed" in reason(LD_LIBRARY_PATH=tmp_path)


def test_without_the_wheel_the_error_says_how_to_get_it():
    result = run_python("fr.ones(1, device='cuda')", PYTHONPATH="", check=False)
    assert "pip install './plugins/cuda[cu13]'" in result.stderr


ROUTES = """
    x = fr.asarray(np.eye(3, dtype="float32") * 2, device="cuda")
    with fr.fallback("allow"), fr.profile() as profile:
        results = x + x, x @ x, fr.linalg.cholesky(x), fr.nn.conv2d(x[None, None], x[None, None])
    assert np.allclose([y.numpy().max() for y in results], [4, 4, 2**0.5, 12])
    print(*{f"{record.op}:{record.route}" for record in profile.records})
"""


@pytest.mark.parametrize(
    ("libraries", "routes"),
    [
        ("nvrtc cublas cusolver cudnn", "add:kernel matmul:kernel cholesky:kernel conv:kernel"),
        ("nvrtc", "add:kernel matmul:kernel cholesky:fallback conv:decomposition"),
        ("cublas cusolver cudnn", "add:fallback matmul:fallback cholesky:fallback conv:fallback"),
    ],
)
def test_an_absent_library_costs_only_its_kernels(libraries, routes, only_libraries):
    result = run_python(ROUTES, LD_LIBRARY_PATH=only_libraries("cuda", *libraries.split()))
    assert set(routes.split()) <= set(result.stdout.split())


def test_require_says_why_a_library_cannot_be_used(only_libraries):
    path = only_libraries("cuda")
    result = run_python("fr.configure('cuda', require='cudnn')", LD_LIBRARY_PATH=path, check=False)
    assert "cuDNN cannot be used: libcudnn.so.9" in result.stderr


def test_a_driver_for_cuda_12_gets_no_library_for_13():
    result = run_python("fr.configure('cuda', require='nvrtc')", STAND_IN_DRIVER=12040, check=False)
    assert "libnvrtc.so.12" in result.stderr


def test_a_cudnn_for_a_newer_cuda_is_refused():
    result = run_python("fr.configure('cuda', require='cudnn')", STAND_IN_DRIVER=12040, check=False)
    assert "built for CUDA 13.0, and the driver supports 12.4" in result.stderr


@pytest.mark.parametrize(("driver", "is_missing"), [(12040, True), (13000, False)])
def test_devices_says_that_there_is_no_nvrtc(driver, is_missing):
    assert ("no NVRTC" in run_ferrule("devices", STAND_IN_DRIVER=driver).stdout) == is_missing


@pytest.mark.parametrize(
    "options",
    [{"tf32": 2}, {"speed": True}, {"require": "cufft"}, {"cache_mb": -1}, {"cache_mb": 1.5}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match="cannot set"):
        fr.configure("cuda", **options)


def test_the_threads_context_is_left_as_it_was(stand_in):
    fr.ones(3, device="cuda:1").numpy()
    context = ctypes.c_void_p(1)
    stand_in.cuCtxGetCurrent(ctypes.byref(context))
    assert context.value is None


def compilations(cache, **environment):
    source = """
        import ctypes
        assert fr.full(3, 2.0, device="cuda").numpy().tolist() == [2, 2, 2]
        print(ctypes.CDLL("libcuda.so.1").stand_in_calls(b"nvrtcCompileProgram"))
    """
    return int(run_python(source, FERRULE_CUDA_CACHE=cache, **environment).stdout)


def test_a_damaged_entry_is_compiled_again(tmp_path):
    assert compilations(tmp_path) == 1
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-100], whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:]):
        entry.write_bytes(damaged)
        assert compilations(tmp_path) == 1
    assert compilations(tmp_path) == 0


def test_another_gpu_gets_its_own_entry(tmp_path):
    assert compilations(tmp_path) == 1
    (first,) = tmp_path.iterdir()
    # NVRTC does not know this one, so the driver gets PTX.
    assert compilations(tmp_path, STAND_IN_ARCHITECTURE=120) == 1
    (second,) = set(tmp_path.iterdir()) - {first}
    assert b"compute_90" in second.read_bytes()
    shutil.copy(second, first)
    assert compilations(tmp_path) == 1


def test_processes_can_share_a_cache(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(compilations, [tmp_path] * 3)) >= 1
    assert len(list(tmp_path.iterdir())) == 1
    assert compilations(tmp_path) == 0


def test_the_least_recently_used_entries_are_evicted_and_no_other_file(tmp_path):
    assert compilations(tmp_path) == 1
    (used,) = tmp_path.iterdir()
    abandoned, old, new = "0" * 16 + ".kernel.aB3dEf", "1" * 16 + ".kernel", "2" * 16 + ".kernel"
    others = ["notes.kernel", "3" * 16 + ".bin"]
    for time, name in enumerate([*others, abandoned, old, new], start=1):
        (tmp_path / name).touch()
        os.truncate(tmp_path / name, 200 << 20)  # Sparse, so it takes no space.
        os.utime(tmp_path / name, (time, time))
    os.utime(used, (0, 0))
    assert compilations(tmp_path) == 0

    assert compilations(tmp_path, STAND_IN_ARCHITECTURE=80) == 1
    names = {path.name for path in tmp_path.iterdir()}
    assert names > {*others, new, used.name}
    assert names.isdisjoint({abandoned, old})


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    assert compilations(tmp_path / "file/cache") == 1
