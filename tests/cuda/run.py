#!/usr/bin/env python3
"""Builds ferrule-cuda and the stand-in in build/cuda, and runs these tests on them.

The first run downloads 1.2 GB of NVIDIA's wheels, and keeps only their headers and NVRTC.
Arguments replace the command that runs the tests, as in `run.py -m ferrule conform cuda`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
PLUGIN = HERE.parents[1] / "plugins/cuda"
BUILD = HERE.parents[1] / "build/cuda"
LIBRARIES = ["cuda.so.1", "nvrtc.so.13", "cublas.so.13", "cusolver.so.12", "cudnn.so.9"]


def pip(command, *arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", command, "-q", "--no-deps", *arguments], check=True
    )


def fetch(folder):
    requires = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["build-system"]["requires"]
    wanted = [name for name in requires if name.startswith("nvidia-")]
    receipt = folder / "requirements.txt"
    if receipt.exists() and receipt.read_text().split() == wanted:
        return
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as downloads:
        pip("download", "--no-cache-dir", "--dest", downloads, *wanted)
        for wheel in Path(downloads).iterdir():
            with zipfile.ZipFile(wheel) as archive:
                names = archive.namelist()
                kept = [n for n in names if "/include/" in n or ("nvrtc" in n and ".alt." not in n)]
                archive.extractall(folder, kept)
    receipt.write_text("\n".join(wanted))


def build_plugin(roots):
    for stale in ("wheel", "site"):
        shutil.rmtree(BUILD / stale, ignore_errors=True)
    settings = [f"-Cbuild-dir={BUILD / 'plugin'}", f"-Ccmake.define.FERRULE_CUDA_ROOTS={roots}"]
    pip("wheel", "--no-build-isolation", "--wheel-dir", BUILD / "wheel", *settings, PLUGIN)
    pip("install", "--target", BUILD / "site", *(BUILD / "wheel").iterdir())


def build_stand_in(roots):
    folder = BUILD / "stand_in"
    options = ["--log-level=WARNING", "-GNinja", f"-DFERRULE_CUDA_ROOTS={roots}"]
    options += ["-DCMAKE_COMPILE_WARNING_AS_ERROR=ON", "-DCMAKE_UNITY_BUILD=ON"]
    subprocess.run(["cmake", *options, "-S", HERE / "stand_in", "-B", folder], check=True)
    subprocess.run(["cmake", "--build", folder, "--", "--quiet"], check=True)
    for name in LIBRARIES:
        (folder / f"lib{name}").unlink(missing_ok=True)
        (folder / f"lib{name}").symlink_to("libcuda_stand_in.so")


def main():
    fetch(BUILD / "downloads")
    roots = ";".join(str(BUILD / "downloads/nvidia" / part) for part in ("cu13", "cudnn"))
    build_plugin(roots)
    build_stand_in(roots)
    # An empty package hides any of NVIDIA's wheels that this environment has.
    (BUILD / "site/nvidia").mkdir()
    (BUILD / "site/nvidia/__init__.py").touch()
    openblas = Path(find_spec("scipy_openblas32").origin).with_name("lib")
    environment = {
        "PYTHONPATH": BUILD / "site",
        "LD_LIBRARY_PATH": BUILD / "stand_in",
        "FERRULE_CUDA_CACHE": BUILD / "kernels",
        "STAND_IN_LAPACK": next(openblas.glob("libscipy_openblas*.so")),
    }
    arguments = sys.argv[1:] or ["-m", "pytest", "--quiet", "--numprocesses=auto", HERE]
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | environment)


if __name__ == "__main__":
    main()
