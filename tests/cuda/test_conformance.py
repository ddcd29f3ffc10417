"""The unmodified wheel against the project's own checks for vendors, and against the real NVRTC."""

import json
import re
import shutil
import sys
import zipfile

import pytest

from support import ROOT, run, run_ferrule, run_python

# The whole suite compiles some 1,300 kernels. These parts have every op, and some in every dtype.
PARTS = {
    "contract": ["runtime", "interop", "capture", "leaks", "kernels/*/float32", "engine/*/float32"],
    "dtypes": [
        "kernels/*/int64",
        "engine/graphs",
        "kernels/*/complex64",
        "kernels/cast/*-bfloat16",
        "kernels/cast/float16-*",
        *(f"kernels/{op}" for op in ("copy", "sum", "argmax", "scatter_add", "matmul", "conv*")),
        *(f"kernels/{op}" for op in ("*softmax", "*_norm", "prod", "nonzero", "top_k")),
        *(f"kernels/{op}/float16" for op in ("sdpa", "rope", "cumulative_*")),
    ],
    "quantization": [
        "kernels/quantized_*/float16",
        "kernels/*quantize/float32-int8",
        "kernels/*quantize/float16-uint16/special",
        "kernels/dequantize/float32-int32/special",
        "engine/*quantize/float32-uint8/per-channel",
    ],
}


@pytest.mark.parametrize("part", PARTS)
def test_it_conforms(part):
    only = [f"--only={path}" for path in PARTS[part]]
    result = run_ferrule("conform", "cuda", *only)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def with_real_nvrtc(build, tmp_path):
    """A Python path on which the plugin finds NVIDIA's wheel."""
    site = shutil.copytree(build / "site", tmp_path / "site", ignore=lambda *_: ["nvidia"])
    return f"{site}:{build / 'downloads'}"


@pytest.mark.parametrize("architecture", [75, 90])
def test_each_template_compiles_with_the_real_nvrtc(architecture, with_real_nvrtc, tmp_path):
    cache = tmp_path / "cache"
    run(
        sys.executable,
        ROOT / "tests/cuda/each_template.py",
        PYTHONPATH=with_real_nvrtc,
        FERRULE_CUDA_CACHE=cache,
        STAND_IN_ARCHITECTURE=architecture,
    )
    entries = [entry.read_bytes() for entry in cache.iterdir()]
    assert all(b"NVRTC 13." in e and b"=sm_%d" % architecture in e for e in entries)
    headers = (ROOT / "plugins/cuda/device").glob("*.h")
    with_kernels = {h.name for h in headers if "static void run(" in h.read_text()}
    assert {e.split(b'#include "')[1].split(b'"')[0].decode() for e in entries} == with_kernels
    assert any(b"Space<i64" in entry for entry in entries)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("work", "accesses"), [("x + x", "ld st"), ("fr.sum(x, axis=1)", "ld")])
def test_the_real_nvrtc_emits_16_byte_accesses(work, accesses, dtype, with_real_nvrtc, tmp_path):
    run_python(
        f"x = fr.empty((8, 256), dtype=fr.{dtype}, device='cuda'); {work}",
        PYTHONPATH=with_real_nvrtc,
        FERRULE_CUDA_CACHE=tmp_path / "cache",
        STAND_IN_ARCHITECTURE=91,  # NVRTC knows no such GPU, so it gives PTX.
    )
    (entry,) = (tmp_path / "cache").iterdir()
    wide = r"\b(ld|st)(?:\.global)?(?:\.nc)?\.(?:v4\.[bfsu]32|v2\.[bfsu]64)\b"
    assert set(re.findall(wide, entry.read_text())) >= set(accesses.split())


def test_the_real_nvrtc_reads_packed_weights_16_bytes_at_a_time(with_real_nvrtc, tmp_path):
    run_python(
        "x, scales = (fr.empty(shape, device='cuda') for shape in [(1, 256), (8, 8)])\n"
        "w = fr.empty((8, 128), dtype=fr.uint8, device='cuda')\n"
        "fr._core.ops.quantized_matmul(x, w, scales, None, None, bits=4, block_size=32)",
        PYTHONPATH=with_real_nvrtc,
        FERRULE_CUDA_CACHE=tmp_path / "cache",
        STAND_IN_ARCHITECTURE=91,
    )
    (entry,) = (tmp_path / "cache").iterdir()
    ptx = entry.read_text()
    # One load has 32 weights, and eight have the elements of x that they multiply.
    wide_loads = len(re.findall(r"\bld(?:\.global)?(?:\.nc)?\.(?:v4\.\w32|v2\.\w64)\b", ptx))
    assert wide_loads > 0
    assert wide_loads % 9 == 0
    assert ptx.count("fma.rn.f32") >= 32
    assert ".local" not in ptx


def test_the_wheel_passes_the_audit(build):
    result = run_ferrule("audit", *(build / "wheel").iterdir())
    assert result.returncode == 0, result.stdout


def test_the_sdist_builds_a_wheel_with_its_licence(build, tmp_path):
    sdist = "from scikit_build_core.build import build_sdist; import sys; build_sdist(sys.argv[1])"
    run(sys.executable, "-c", sdist, tmp_path, cwd=ROOT / "plugins/cuda")
    roots = ";".join(map(str, (build / "downloads/nvidia").iterdir()))
    options = ["--no-deps", "--no-build-isolation", f"-Ccmake.define.FERRULE_CUDA_ROOTS={roots}"]
    options += [
        "-Ccmake.build-type=Debug",
        "-Ccmake.define.CMAKE_CXX_FLAGS_DEBUG=-O0",
    ]  # For speed.
    run(sys.executable, "-m", "pip", "wheel", *options, "-w", tmp_path, *tmp_path.glob("*.tar.gz"))
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assert "ferrule_cuda/ferrule_cuda.so" in wheel.namelist()
        (licence,) = (name for name in wheel.namelist() if name.endswith("licenses/LICENSE"))
        assert wheel.read(licence) == (ROOT / "LICENSE").read_bytes()


@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
def test_the_built_in_network_runs(device):
    result = run_ferrule("run", "--device", device, FERRULE_FALLBACK="error")
    assert "matches the CPU's" in result.stdout, result.stdout + result.stderr


def test_it_lists_its_gpus():
    rows = json.loads(run_ferrule("devices", "--json").stdout)
    assert next(row for row in rows if row["name"] == "cuda")["available"]


@pytest.mark.parametrize("failure", ["", "cuGraphInstantiateWithFlags 2"])
def test_the_check_of_graphs_passes_only_if_one_is_launched(failure):
    script = ROOT / "tools/gpu_check/graphs.py"
    result = run(sys.executable, script, STAND_IN_FAIL=failure, check=False)
    assert (result.returncode == 0) == (not failure), result.stderr
    assert ("no CUDA graph has been launched" in result.stderr) == bool(failure)


def test_the_benchmark_can_be_rehearsed():
    result = run(sys.executable, "-m", "gpu_check.benchmark", "--rehearse", cwd=ROOT / "tools")
    assert "| SmolLM2" in result.stdout


def test_the_check_of_libraries_goes_on_after_one_is_missing(only_libraries):
    path = only_libraries("cuda", "nvrtc")
    script = ROOT / "tools/gpu_check/libraries.py"
    result = run(sys.executable, script, LD_LIBRARY_PATH=path, check=False)
    assert result.returncode == 1
    assert re.findall(r"FAILED to open (\w+)", result.stdout) == ["cublas", "cusolver", "cudnn"]


def test_the_benchmark_goes_on_after_a_network_cannot_be_exported():
    source = "from gpu_check import benchmark as b; b.Encoder.export = None\n"
    source += "with b.torch.no_grad(): b.main()"
    result = run(sys.executable, "-c", source, "--rehearse", cwd=ROOT / "tools", check=False)
    assert result.returncode == 1
    assert re.findall(r"\| ([^|]+) [| ]+FAILED", result.stdout) == ["Preparing encoder_rows"]
    assert "| conv2d" in result.stdout
