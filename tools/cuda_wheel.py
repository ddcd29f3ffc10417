"""Builds the wheel of ferrule-cuda in build/cuda, faster than pip does in isolation.

The first build downloads 1.2 GB of NVIDIA's wheels, and keeps only their headers and NVRTC.
"""

import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PLUGIN = ROOT / "plugins/cuda"
BUILD = ROOT / "build/cuda"
HEADER_ROOTS = ";".join(str(BUILD / "downloads/nvidia" / part) for part in ("cu13", "cudnn"))


def pip(command: str, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", command, "--quiet", *arguments], check=True)


def fetch_headers(folder: Path) -> None:
    requires = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["build-system"]["requires"]
    wanted = [name for name in requires if name.startswith("nvidia-")]
    receipt = folder / "requirements.txt"
    if receipt.exists() and receipt.read_text().split() == wanted:
        return
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as downloads:
        pip("download", "--no-deps", "--no-cache-dir", "--dest", downloads, *wanted)
        for wheel in Path(downloads).iterdir():
            with zipfile.ZipFile(wheel) as archive:
                names = archive.namelist()
                kept = [n for n in names if "/include/" in n or ("nvrtc" in n and ".alt." not in n)]
                archive.extractall(folder, kept)
    receipt.write_text("\n".join(wanted))


def build_wheel() -> Path:
    fetch_headers(BUILD / "downloads")
    folder = BUILD / "wheel"
    shutil.rmtree(folder, ignore_errors=True)
    options = ["--no-deps", "--no-build-isolation", f"-Cbuild-dir={BUILD / 'plugin'}"]
    options += [f"-Ccmake.define.FERRULE_CUDA_ROOTS={HEADER_ROOTS}"]
    pip("wheel", *options, "--wheel-dir", folder, PLUGIN)
    (wheel,) = folder.iterdir()
    return wheel
