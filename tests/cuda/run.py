#!/usr/bin/env python3
"""Builds ferrule-cuda and the stand-in in build/cuda, and runs these tests on them.

Arguments replace the command that runs the tests, as in `run.py -m ferrule conform cuda`.
"""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "tools"))

from cuda_wheel import BUILD, HEADER_ROOTS, build_wheel, pip  # noqa: E402

LIBRARIES = ["cuda.so.1", "nvrtc.so.13", "cublas.so.13", "cusolver.so.12", "cudnn.so.9"]


def install_plugin():
    shutil.rmtree(BUILD / "site", ignore_errors=True)
    pip("install", "--no-deps", "--target", BUILD / "site", build_wheel())
    # An empty package hides any of NVIDIA's wheels that this environment has.
    (BUILD / "site/nvidia").mkdir()
    (BUILD / "site/nvidia/__init__.py").touch()


def build_stand_in():
    folder = BUILD / "stand_in"
    options = ["--log-level=WARNING", "-GNinja", f"-DFERRULE_CUDA_ROOTS={HEADER_ROOTS}"]
    options += ["-DCMAKE_COMPILE_WARNING_AS_ERROR=ON", "-DCMAKE_UNITY_BUILD=ON"]
    subprocess.run(["cmake", *options, "-S", HERE / "stand_in", "-B", folder], check=True)
    subprocess.run(["cmake", "--build", folder, "--", "--quiet"], check=True)
    for name in LIBRARIES:
        (folder / f"lib{name}").unlink(missing_ok=True)
        (folder / f"lib{name}").symlink_to("libcuda_stand_in.so")


def main():
    install_plugin()
    build_stand_in()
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
