#!/usr/bin/env python3
"""Packs tools/gpu_check, Ferrule, ferrule-cuda and their dependencies into one Python program.

The GPU's machine needs only this kind of processor, a glibc no older than this one's, Python 3.12,
NumPy, PyTorch, CuPy and a CUDA 13 toolkit.
"""

import argparse
import shutil
import sys
import tempfile
import zipapp
from pathlib import Path

from cuda_wheel import ROOT, build_wheel, pip
from gpu_check.runner import PYTHON

MAX_MIB = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = ROOT / "dist/gpu-check.pyz"
    parser.add_argument("bundle", nargs="?", type=Path, default=default, help="the file to write")
    bundle = parser.parse_args().bundle
    bundle.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        wheels, site = Path(temporary, "wheels"), Path(temporary, "site")
        building = "--no-deps", "--no-build-isolation", "-Cbuild-dir=build/dev"
        pip("wheel", *building, "--wheel-dir", wheels, ROOT)
        (ferrule,) = wheels.iterdir()
        for_python = f"--python-version={PYTHON}", "--only-binary=:all:"
        pip("download", *for_python, "--dest", wheels, f"{ferrule}[onnx]", build_wheel(), "psutil")
        # PyTorch and CuPy keep the NumPy that they were installed with.
        kept = [wheel for wheel in wheels.iterdir() if not wheel.name.startswith("numpy-")]
        pip("install", *for_python, "--no-deps", "--no-compile", "--target", site, *kept)
        for package in ("tools/gpu_check", "tests/support"):
            caches = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / package, site / Path(package).name, ignore=caches)
        zipapp.create_archive(site, bundle, main="gpu_check.runner:main", compressed=True)
    mib = bundle.stat().st_size / 2**20
    print(f"{bundle}: {mib:.1f} MiB. Run it with: python{PYTHON} {bundle.name}")
    if mib >= MAX_MIB:
        sys.exit(f"The bundle must be smaller than {MAX_MIB} MiB.")


if __name__ == "__main__":
    main()
