"""A plugin for ABI 1.0 runs on today's runtime, and so may one for a later ABI."""

import hashlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import ferrule as fr
from support import ROOT, run, run_ferrule
from support.plugins import INCLUDE

HERE = Path(__file__).parent
FROZEN = HERE / "frozen"
SNAPSHOTS = ROOT / "extension_api/abi"

# Of the released headers. It also covers what the gate cannot see: comments and inline helpers.
DIGEST = "04c759a69ab59f44a8207797dda6a3bb55fa65819dac4617811987e4346c37dc"

VERSION = r"#define FR_ABI_M\w+ (\d+)"
MAJOR, MINOR = map(int, re.findall(VERSION, (INCLUDE / "ferrule/extension.h").read_text()))

COMPILER = "cc", "-std=c99", "-fPIC", "-fvisibility=hidden", "-pthread"
OPTIONS = {"memory_mb": 64}

LATER_HEADER = """
#ifndef FERRULE_LATER_H
#define FERRULE_LATER_H
#include <ferrule/extension.h>
#define FR_LATER_DTYPE 0x7708U
#define FR_LATER_FLAG 0x40000000U
FR_OP(teleport, FR_NO_ATTRS);
#endif
"""


def check_abi(root):
    return run(sys.executable, ROOT / "tools/check_abi.py", "--root", root).stdout


def every_function():
    """Each function pointer in a struct of ABI 1.0, such as FrPlugin.allocate."""
    headers = next(iter(json.loads((SNAPSHOTS / "1.0.json").read_text())["targets"].values()))
    return {
        f"{name.removeprefix('struct ')}.{field['name']}"
        for declarations in headers.values()
        for name, fields in declarations.items()
        if isinstance(fields, list)
        for field in fields
        if "(*)" in field["type"]
    }


def functions_used(device, site):
    path = os.pathsep.join(map(str, [site, ROOT / "tests"]))
    return set(run(sys.executable, HERE / "every_table.py", device, PYTHONPATH=path).stdout.split())


def test_the_frozen_headers_are_those_of_the_released_snapshot(tmp_path):
    shutil.copytree(FROZEN / "include/ferrule", tmp_path / "extension_api/include/ferrule")
    (tmp_path / "extension_api/abi").mkdir()
    shutil.copy(SNAPSHOTS / "1.0.json", tmp_path / "extension_api/abi")
    # At an equal version the gate allows neither a loss nor an addition.
    assert "ABI 1.0 headers keep the rules and are compatible with 1.0" in check_abi(tmp_path)
    assert json.loads((SNAPSHOTS / "1.0.json").read_text())["draft"] is False
    text = "".join(header.read_text() for header in sorted((FROZEN / "include").rglob("*.h")))
    assert hashlib.sha256(text.encode()).hexdigest() == DIGEST


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder into which pip has installed the frozen plugin's wheel."""
    folder = tmp_path_factory.mktemp("frozen")
    pip = sys.executable, "-m", "pip"
    source = shutil.copytree(FROZEN, folder / "source")
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, source)
    (wheel,) = folder.glob("*.whl")
    audit = run_ferrule("audit", wheel)
    assert audit.returncode == 0, audit.stdout
    run(*pip, "install", "--no-deps", "--no-index", "--target", folder / "site", wheel)
    return folder / "site"


def test_the_frozen_plugin_conforms(installed):
    result = run_ferrule("conform", "custom:frozen", "--json", "-", PYTHONPATH=installed)
    report = json.loads(result.stdout)
    assert [case for case in report["cases"] if case["status"] in ("failed", "skipped")] == []
    assert (result.returncode, report["level"]) == (0, 0)
    assert report["extensions"] == ["streams", "engine", "capture", "interop", "custom ops"]
    passed = {tuple(c["id"].split("/")[:2]) for c in report["cases"] if c["status"] == "passed"}
    assert passed >= {("kernels", op) for op in ("copy", "add", "fill", "gather", "nonzero")}
    assert passed >= {("engine", "multiply"), ("engine", "graphs"), ("runtime", "streams")}
    assert passed >= {("interop", "offset"), ("capture", "replays")}


def test_the_frozen_plugin_works_through_every_function_of_every_table(installed):
    assert functions_used("custom:frozen", installed) == every_function()


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        ("interop/whole", "*pointer = address_of(buffer);", "*pointer = address_of(buffer) - 16;"),
        ("capture/replays", "each = recording->stream.first;", "each = recording->stream.last;"),
    ],
)
def test_conform_finds_a_fault_in_interop_or_capture(site, case, right, wrong):
    source = shutil.copytree(FROZEN, site.path / "source")
    for file in source.glob("*.c"):
        file.write_text(file.read_text().replace(right, wrong))
    library = site.path / "faulty.so"
    run(*COMPILER, "-shared", f"-I{FROZEN / 'include'}", *source.glob("*.c"), "-o", library)
    result = run_ferrule("conform", site.install(library, options=OPTIONS), "--only", case)
    assert f"FAILED {case}\n  wrong value" in result.stdout


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """Headers for the next ABI, in which every struct is longer. The gate must accept them."""
    root = tmp_path_factory.mktemp("later")
    include = shutil.copytree(INCLUDE, root / "extension_api/include")
    shutil.copytree(SNAPSHOTS, root / "extension_api/abi")
    for header in include.rglob("*.h"):
        text = header.read_text().replace(f"FR_ABI_MINOR {MINOR}", f"FR_ABI_MINOR {MINOR + 1}")
        end = r"(\} (\w+);\n#define \w+ FR_SIZE_THROUGH\(\2, )\w+"
        text, count = re.subn(end, r"  int64_t later;\n\1later", text)
        assert count == text.count("uint32_t struct_size;")
        header.write_text(text)
    (include / "ferrule/later.h").write_text(LATER_HEADER)
    assert f"ABI {MAJOR}.{MINOR + 1} headers keep the rules" in check_abi(root)
    return include


def install_later_plugin(site, include, oldest_abi_minor):
    compiler = *COMPILER, f"-I{include}", f"-I{FROZEN}"
    entry, library = site.path / "entry.o", site.path / "later.so"
    run(*compiler, "-Dferrule_plugin_init=frozen_init", "-c", FROZEN / "plugin.c", "-o", entry)
    sources = [HERE / "later.c", *(FROZEN / f"{name}.c" for name in ("queue", "kernels", "engine"))]
    needs = f"-DOLDEST_ABI_MINOR={oldest_abi_minor}"
    run(*compiler, "-shared", needs, entry, *sources, "-o", library)
    return site.install(library, options=OPTIONS)


def test_a_later_plugin_that_needs_nothing_newer_runs(site, later):
    name = install_later_plugin(site, later, oldest_abi_minor=MINOR)
    assert functions_used(name, site.path) == every_function() | {"later_fill"}


def test_a_later_plugin_that_needs_more_is_refused_with_both_versions(site, later):
    name = install_later_plugin(site, later, oldest_abi_minor=MINOR + 1)
    versions = f"needs ABI {MAJOR}.{MINOR + 1}, but this Ferrule has ABI {MAJOR}.{MINOR}"
    with pytest.raises(fr.DeviceError, match=f"ferrule-{name} 2.5.*{versions}"):
        fr.ones(1, device=name)
