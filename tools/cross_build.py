"""Compiles and links the headers, the runtime and the bundled plugins for other platforms.

It uses zig, from the ziglang package. Nothing that it builds is run.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple, cast

from ferrule._kit.audit.binaries import System
from ferrule._kit.audit.formats import read_each

ROOT = Path(__file__).resolve().parents[1]
PROJECT = ROOT / "tools/cross"


class Target(NamedTuple):
    zig: str
    system: System
    cmake_system: str
    machine: str  # As LIEF names it.


TARGETS = {
    "windows": Target("x86_64-windows-gnu", "Windows", "Windows", "amd64"),
    "macos": Target("aarch64-macos.12.0", "macOS", "Darwin", "arm64"),
    "arm-linux": Target("aarch64-linux-gnu.2.28", "Linux", "Linux", "aarch64"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    # Side by side, since zig builds a target's own libraries on one core, at the first link.
    with ThreadPoolExecutor() as pool:
        for report in pool.map(check, dict.fromkeys(parser.parse_args().target or TARGETS)):
            print(report, flush=True)
    return 0


def check(name: str) -> str:
    target, folder = TARGETS[name], ROOT / "build/cross" / name
    configure(target, folder)
    check_that_undefined_symbols_are_refused(folder)
    require(cmake("--build", folder, "--", "--quiet", "-k0"), target)
    check_exports(target, folder)
    return f"{target.zig}: everything links, and each plugin exports ferrule_plugin_init alone."


def cmake(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Runs without the flags and launchers that are meant for this machine's compiler."""
    native = ("CFLAGS", "CXXFLAGS", "LDFLAGS", "CMAKE_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(native)}
    return subprocess.run(
        ["cmake", *arguments],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def require(result: subprocess.CompletedProcess[str], target: Target) -> None:
    if result.returncode != 0:
        sys.exit(f"{result.stdout}\nThe build for {target.zig} failed.")


def configure(target: Target, folder: Path) -> None:
    variables = {
        "CMAKE_TOOLCHAIN_FILE": PROJECT / "zig.cmake",
        "CMAKE_SYSTEM_NAME": target.cmake_system,
        "ZIG": files("ziglang") / "zig",
        "ZIG_TARGET": target.zig,
    }
    definitions = [f"-D{name}={value}" for name, value in variables.items()]
    require(cmake("-GNinja", "-S", PROJECT, "-B", folder, *definitions), target)


def check_that_undefined_symbols_are_refused(folder: Path) -> None:
    result = cmake("--build", folder, "--target", "unlinkable")
    if result.returncode == 0 or "missing_symbol" not in result.stdout:
        sys.exit(f"{result.stdout}\nThe linker did not refuse an undefined symbol in {folder}.")


def check_exports(target: Target, folder: Path) -> None:
    suffix = ".dll" if target.system == "Windows" else ".so"
    for plugin in (folder / f"ferrule_cpu{suffix}", folder / f"ferrule_npu{suffix}"):
        binary = next(read_each([(str(plugin), target.system)]))
        if binary is None or binary["machines"] != [target.machine]:
            sys.exit(f"{plugin} is no library for {target.system} on {target.machine}.")
        exports = cast(list[str], binary["exports"])
        if target.system == "macOS":
            # zig's linker ignores the list of exports, and only that can hide new and delete.
            exports = [name for name in exports if not name.startswith(("_Zn", "_Zd"))]
        if exports != ["ferrule_plugin_init"]:
            sys.exit(f"{plugin} must export ferrule_plugin_init alone, not {exports}.")


if __name__ == "__main__":
    sys.exit(main())
