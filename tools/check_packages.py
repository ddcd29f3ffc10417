"""Builds Ferrule in each way that pip can, and runs each result outside the checkout.

It leaves two wheels. The one in build/wheel is the usual build, made from the sdist. The one in
build/openblas has neither oneDNN nor OpenMP, and is made from a git URL, so from the last commit.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PYTHONS = ("3.11", "3.12", "3.13")
PIP = (sys.executable, "-m", "pip")
RUN = ("run", "--device", "custom:npu")

# Uses of each extra, as arguments to Python.
NEED_EXTRAS = (
    ("kit", ("-m", "ferrule", "audit", "any.whl")),
    ("kit", ("-m", "ferrule", "conform", "cpu")),
    ("torch", ("-c", "import ferrule.torch")),
    ("onnx", ("-m", "ferrule", "run", "any.onnx")),
)


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    pythons = [find_python(version) for version in PYTHONS]
    wheel = build_wheel(BUILD / "wheel", build_sdist())
    run(sys.executable, "-m", "abi3audit", "--strict", wheel)
    check_licenses(wheel)
    plain = build_wheel(
        BUILD / "openblas", f"git+{ROOT.as_uri()}", "-Ccmake.define.FERRULE_WITH_OPENMP=OFF"
    )
    with tempfile.TemporaryDirectory() as temporary:
        outside = Path(temporary)
        for version, python in zip(PYTHONS, pythons, strict=True):
            check_install(python, wheel, outside / version)
            print(f"The wheel from the sdist runs on Python {version}.", flush=True)
        check_missing_extras(outside / PYTHONS[0])
        print("Each missing extra gives its install command.", flush=True)
        check_target_install(wheel, outside / "target")
        print("It runs from pip install --target.", flush=True)
        check_install(pythons[0], plain, outside / "git")
        print("The wheel from a git URL runs.", flush=True)
    return 0


def attempt(
    *command: str | Path, cwd: Path = ROOT, **variables: str
) -> subprocess.CompletedProcess[str]:
    """Runs without the variables that could lead Python or Ferrule back to the checkout."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHON", "FERRULE_"))
    }
    return subprocess.run(
        command,
        cwd=cwd,
        env=environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run(*command: str | Path, cwd: Path = ROOT, **variables: str) -> str:
    result = attempt(*command, cwd=cwd, **variables)
    if result.returncode != 0:
        sys.exit(f"{result.stdout}\nThis failed: {' '.join(map(str, command))}")
    return result.stdout


def find_python(version: str) -> Path:
    """The one on PATH if it starts, which a version manager's shim may not, or conda-forge's."""
    name = f"python{version}"
    prefix = BUILD / "pythons" / version
    for candidate in filter(None, map(shutil.which, (name, str(prefix / "bin" / name)))):
        if attempt(candidate, "--version").returncode == 0:
            return Path(candidate)
    if shutil.which("micromamba") is None:
        sys.exit(f"Python {version} is missing. Put {name} on PATH, or micromamba to fetch it.")
    channel = "--override-channels", "--channel", "conda-forge"
    run("micromamba", "create", "--yes", "--prefix", prefix, *channel, f"python={version}")
    return prefix / "bin" / name


def build_sdist() -> Path:
    folder = BUILD / "sdist"
    shutil.rmtree(folder, ignore_errors=True)
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder)
    (sdist,) = folder.iterdir()
    with tarfile.open(sdist) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()}
    if missing := set(run("git", "ls-files").splitlines()) - shipped:
        sys.exit(f"{sdist.name} lacks {', '.join(sorted(missing))}.")
    return sdist


def build_wheel(folder: Path, source: str | Path, *options: str) -> Path:
    """Builds as `pip install SOURCE` does, in isolation, but keeps the wheel."""
    shutil.rmtree(folder, ignore_errors=True)
    # The same relative paths as in `make install` let ccache reuse that build's objects.
    options += ("-Cbuild-dir=build/dev",)
    command = *PIP, "wheel", "--no-deps", "--wheel-dir", folder, *options, source
    run(*command, CCACHE_BASEDIR=tempfile.gettempdir())
    (wheel,) = folder.iterdir()
    return wheel


def check_licenses(wheel: Path) -> None:
    texts = [ROOT / "LICENSE", *ROOT.glob("licenses/*/*")]
    with zipfile.ZipFile(wheel) as archive:
        (info,) = (each for each in zipfile.Path(archive).iterdir() if each.suffix == ".dist-info")
        metadata = (info / "METADATA").read_text(encoding="utf-8").splitlines()
        for name in (text.relative_to(ROOT).as_posix() for text in texts):
            if f"License-File: {name}" not in metadata or not (info / "licenses" / name).exists():
                sys.exit(f"{wheel.name} must ship and declare {name}.")


def check_install(python: Path, wheel: Path, venv: Path) -> None:
    run(python, "-m", "venv", "--without-pip", venv)
    run(*PIP, "--python", venv / "bin/python", "install", "--no-compile", wheel)
    run(venv / "bin/ferrule", *RUN, cwd=venv)


def check_target_install(wheel: Path, target: Path) -> None:
    run(*PIP, "install", "--no-compile", "--target", target, wheel)
    # With -S, Python sees no installed package but those in the target.
    run(sys.executable, "-S", target / "bin/ferrule", *RUN, cwd=target, PYTHONPATH=str(target))


def check_missing_extras(venv: Path) -> None:
    python = venv / "bin/python"
    for name in ("any.whl", "any.onnx"):
        (venv / name).touch()
    for extra, arguments in NEED_EXTRAS:
        result = attempt(python, *arguments, cwd=venv)
        command = f'{python} -m pip install "ferrule[{extra}]"'
        is_tidy = arguments[0] == "-c" or "Traceback" not in result.stdout
        if result.returncode == 0 or command not in result.stdout or not is_tidy:
            sys.exit(f"{result.stdout}\n{' '.join(arguments)} must fail plainly, with: {command}")
    # The command names no file, and must find the extra in what is installed.
    run(*PIP, "--python", python, "install", "--no-compile", "ferrule[onnx]", cwd=venv)
    run(python, "-c", "import ferrule.onnx", cwd=venv)


if __name__ == "__main__":
    sys.exit(main())
