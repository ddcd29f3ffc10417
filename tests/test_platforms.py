"""What packaging and other operating systems ask of the source tree."""

import re
import sys
import tomllib
from importlib.metadata import files

import pytest
from packaging.requirements import Requirement

from support import ROOT, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_only_the_platform_layers_know_the_operating_system():
    telltale = re.compile(
        r"\b(_WIN32|__APPLE__|__linux__)\b|#include <(windows|unistd|dlfcn|pthread|sys/\w+)\.h>"
    )
    folders = "core/bindings", "core/ops", "core/runtime", "plugins/cpu", "plugins/npu"
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.[ch]*")]
    sources = [path for path in sources if path.suffix in {".c", ".cpp", ".h"}]
    assert {path for path in sources if telltale.search(path.read_text())} == {
        ROOT / "core/runtime/base/platform.cpp",
        ROOT / "plugins/cpu/funcs/base/platform.cpp",
        ROOT / "plugins/npu/funcs/threads.c",
    }


@pytest.mark.parametrize(
    ("package", "distribution"), [("nanobind", "nanobind"), ("onednn", "onednn-devel-cpu-gomp")]
)
def test_the_licences_that_we_ship_are_those_of_what_we_build_with(package, distribution):
    requirements = map(Requirement, PROJECT["build-system"]["requires"])
    (marker,) = (each.marker for each in requirements if each.name == distribution)
    if marker and not marker.evaluate():
        pytest.skip(f"{distribution} is not for this platform")
    names = {"LICENSE", "THIRD-PARTY-PROGRAMS"}
    theirs = {file.name: file.read_binary() for file in files(distribution) if file.name in names}
    ours = {path.name: path.read_bytes() for path in (ROOT / "licenses" / package).iterdir()}
    assert ours == theirs


@pytest.mark.parametrize(
    ("platform", "architecture", "tag"),
    [
        ("linux", "x86_64", "manylinux_x86_64"),
        ("linux", "aarch64", "manylinux_aarch64"),
        ("macos", "arm64", "macosx_arm64"),
        ("windows", "AMD64", "win_amd64"),
    ],
)
def test_cibuildwheel_accepts_its_configuration(platform, architecture, tag):
    options = "--print-build-identifiers", "--platform", platform, "--archs", architecture
    result = run(sys.executable, "-m", "cibuildwheel", *options, cwd=ROOT)
    assert result.stdout.split() == [f"cp3{minor}-{tag}" for minor in (11, 12, 13)]
