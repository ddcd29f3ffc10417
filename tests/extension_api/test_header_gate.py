"""A public header that reaches an internal one fails every kind of build, with the chain."""

import shutil
import sys

import nanobind
import pytest

from support import ROOT, run

KERNELS = "extension_api/include/ferrule/kernels"


@pytest.fixture
def checkout(tmp_path):
    for name in ("core", "extension_api", "licenses", "plugins", "tools"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("CMakeLists.txt", "settings.cmake", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def add_include(header, path):
    """Return where it went, as file:line."""
    lines = header.read_text().splitlines()
    header.write_text("\n".join([*lines[:-1], f'#include "{path}"', lines[-1], ""]))
    return f"{header.name}:{len(lines)}"


def assert_fails_with(result, *chain):
    output = result.stdout + result.stderr
    assert result.returncode != 0
    assert all(link in output for link in chain), output


def test_a_wheel_build_fails(checkout):
    place = add_include(checkout / KERNELS / "reduce_as_kernel.h", "funcs/base/parallel.h")
    pip = sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps"
    assert_fails_with(run(*pip, ".", cwd=checkout, check=False), place, "funcs/base/parallel.h")
    assert not list(checkout.glob("*.whl"))


@pytest.mark.parametrize("internal", ["funcs/launch.h", "../../../core/runtime/tensor.h"])
def test_an_incremental_build_fails_until_the_leak_is_gone(checkout, internal):
    options = f"-DPython_EXECUTABLE={sys.executable}", f"-Dnanobind_DIR={nanobind.cmake_dir()}"
    run("cmake", "-GNinja", "-B", "build", *options, cwd=checkout)

    def build():
        return run(
            "cmake", "--build", "build", "--target", "ferrule_npu", cwd=checkout, check=False
        )

    assert build().returncode == 0
    header, hop = checkout / KERNELS / "reduce_as_kernel.h", checkout / KERNELS / "../hop.h"
    clean = header.read_text()
    hop.write_text("#if defined(__CUDACC__)\n#endif\n")
    chain = add_include(header, "../hop.h"), add_include(hop, internal)
    assert_fails_with(build(), *chain, "__CUDACC__")
    header.write_text(clean)
    hop.unlink()
    assert build().returncode == 0
