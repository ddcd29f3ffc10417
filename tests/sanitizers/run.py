#!/usr/bin/env python3
"""Builds Ferrule under GCC's sanitizers in build/sanitizers, and runs tests on each build.

`run.py address` or `run.py thread` does one of the two. Further arguments go to pytest, in place of
the usual choice of tests.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from dataclasses import dataclass
from pathlib import Path

import nanobind

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


@dataclass(frozen=True)
class Sanitizer:
    checks: str
    runtime: str
    parts: list[str]  # Those not named come from this environment, as they are.
    tests: list[str]
    left_out: str  # An expression for pytest's -k.
    cpu_threads: int

    @property
    def flags(self):
        return f"-fsanitize={self.checks} -fno-sanitize-recover=all"


TARGETS = {"core": "_core", "plugins/cpu": "ferrule_cpu", "plugins/npu": "ferrule_npu"}

# Under tests/. The rest is mostly Python, or too slow for code that is not optimized.
FOR_ADDRESS = """
    core/test_faults.py::test_any_call_may_fail core/test_streams.py core/test_loading.py
    core/test_dispatch.py core/test_dlpack.py core/test_custom_ops.py core/test_errors.py
    core/test_conversion.py core/test_indexing.py core/test_ordering.py
    core/test_elementwise.py core/test_reductions.py core/test_nn.py core/test_linalg.py
    core/graph/test_engines.py core/graph/test_tracing.py core/test_interrupts.py
    core/ops/test_decompositions.py core/graph/test_sym_int.py core/graph/test_executable_reuse.py
    core/graph/test_dynamic_shapes.py
    plugins/test_cpu_fused.py plugins/test_cpu_chains.py plugins/test_cpu_engine.py
    plugins/test_cpu_decoder_ops.py core/ops/test_composite_ops.py
"""
FOR_THREAD = """
    core/test_streams.py core/graph/test_tracing.py::test_threads_share_plans_but_no_buffers
"""
TOO_SLOW = "long_work or deep_network or random_programs or random_arithmetic or levels_off"

# A download reads the gaps in a view, and drops them, while these tests' other threads write there.
RACING_IN_GAPS = "interleaved_views or in_its_gaps"

SANITIZERS = {
    "address": Sanitizer(
        checks="address,undefined",
        runtime="libasan.so",
        parts=[*TARGETS],
        tests=FOR_ADDRESS.split(),
        left_out=TOO_SLOW,
        cpu_threads=2,
    ),
    "thread": Sanitizer(
        checks="thread",
        runtime="libtsan.so",
        parts=["core", "plugins/npu"],
        tests=FOR_THREAD.split(),
        left_out=f"{TOO_SLOW} or {RACING_IN_GAPS}",
        cpu_threads=1,  # It cannot see how OpenMP orders its threads.
    ),
}

# Any report ends the process. Python frees too little at exit for leaks to be told apart, so
# test_faults.py counts those instead. Some tests ask for more memory than there is.
OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0 allocator_may_return_null=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1 allocator_may_return_null=1",
}


def cmake(*arguments):
    result = subprocess.run(["cmake", *arguments], stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(result.stdout)


def build(sanitizer, folder):
    """Nothing is optimized, which takes a third of the time and hides no access."""
    defines = {
        "CMAKE_BUILD_TYPE": "Debug",
        "CMAKE_C_FLAGS_DEBUG": f"-g1 {sanitizer.flags}",
        "CMAKE_CXX_FLAGS_DEBUG": f"-g1 {sanitizer.flags} -D_GLIBCXX_ASSERTIONS",
        "CMAKE_PROJECT_ferrule_INCLUDE": HERE / "precompile.cmake",
        "Python_EXECUTABLE": sys.executable,
        "nanobind_DIR": nanobind.cmake_dir(),
    }
    options = [f"-D{name}={value}" for name, value in defines.items()]
    cmake("-GNinja", "-S", ROOT, "-B", folder, *options)
    cmake("--build", folder, "--target", *(TARGETS[part] for part in sanitizer.parts))


def install(sanitizer, built, folder):
    """Make an environment that borrows all else from this one, and return its Python."""
    venv.create(folder, clear=True, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    borrowed = [path for path in sys.path if Path(path).name == "site-packages"]
    (site / "tools.pth").write_text("\n".join(borrowed))
    shutil.copytree(ROOT / "core/ferrule", site / "ferrule")
    for part in sanitizer.parts:
        cmake("--install", built / part, "--prefix", site)
    return folder / "bin/python"


def passes(python, sanitizer, arguments):
    # Python itself is not instrumented, so the sanitizer has to be loaded ahead of it, and with the
    # C++ library, whose functions for exceptions it replaces.
    libraries = [
        subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()
        for name in (sanitizer.runtime, "libstdc++.so")
    ]
    environment = OPTIONS | {
        "OMP_NUM_THREADS": str(sanitizer.cpu_threads),
        "LD_PRELOAD": " ".join(libraries),
        "CFLAGS": sanitizer.flags,  # For the plugins that tests build.
        "PYTHONMALLOC": "malloc",  # An array's C++ half lies inside its Python object.
    }
    # A report goes straight to the error stream, and must not be captured there.
    pytest = [python, "-m", "pytest", "--quiet", "--capture=sys", "-p", "no:cacheprovider"]
    usual = ["--numprocesses=auto", "-k", f"not ({sanitizer.left_out})", HERE / "canaries.py"]
    usual += [f"tests/{name}" for name in sanitizer.tests]
    command = [*pytest, *(arguments or usual)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sanitizer", nargs="?", choices=SANITIZERS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    failed = False
    for name in [options.sanitizer] if options.sanitizer else SANITIZERS:
        start = time.monotonic()
        sanitizer, folder = SANITIZERS[name], ROOT / "build/sanitizers" / name
        build(sanitizer, folder / "cmake")
        python = install(sanitizer, folder / "cmake", folder / "venv")
        print(f"{name}: built in {time.monotonic() - start:.0f} s", flush=True)
        failed |= not passes(python, sanitizer, options.arguments)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
