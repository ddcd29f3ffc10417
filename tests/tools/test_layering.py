"""The layering rules in pyproject.toml catch an include that points the wrong way."""

import ast
import shutil

from support import ROOT
from tools.header_trees import report

PACKAGE = ROOT / "core/ferrule"
MODULES = {path.stem for path in PACKAGE.iterdir()}

# A file, an include that it must not have, and the start of the name of the rule that says so.
WRONG_WAY = [
    (
        "extension_api/include/ferrule/extension.h",
        '"../../../core/runtime/base/op.h"',
        "The public API",
    ),
    ("core/runtime/dispatch/dispatch.cpp", '"ops/op_table.h"', "The runtime"),
    ("core/runtime/dispatch/dispatch.cpp", "<Python.h>", "The runtime"),
    ("core/ops/infer.h", '"bindings/python.h"', "The op table"),
    ("core/ops/op_table.cpp", "<nanobind/nanobind.h>", "The op table"),
    ("core/bindings/ops.cpp", '"../../plugins/cpu/funcs/base/error.h"', "The bindings"),
    ("plugins/cpu/cpu_plugin.cpp", '"../../core/runtime/base/op.h"', "The CPU plugin"),
    ("plugins/cpu/funcs/blas/gemm.cpp", '"engine/view.h"', "The CPU plugin"),
    ("plugins/cpu/funcs/base/simd.cpp", '"funcs/math/convert.h"', "The CPU plugin"),
    ("core/runtime/device/device.cpp", '"runtime/tensor/tensor.h"', "The runtime"),
    ("core/runtime/dispatch/fallback.cpp", '"runtime/plan/plan.h"', "The runtime"),
    ("plugins/npu/npu_plugin.c", '"../cpu/funcs/base/error.h"', "The NPU plugin"),
    ("plugins/cuda/funcs/loop_nest.cpp", '"../../npu/funcs/view.h"', "The CUDA plugin"),
]


def test_each_rule_catches_an_include_that_points_the_wrong_way(tmp_path):
    for name in ("core/bindings", "core/ops", "core/runtime", "extension_api", "plugins"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("build"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    assert report(tmp_path)["internal_includes"] == []

    expected = []
    for name, include, rule in WRONG_WAY:
        lines = [*(tmp_path / name).read_text().splitlines(), f"#include {include}"]
        (tmp_path / name).write_text("\n".join(lines))
        expected.append((name, len(lines), rule))
    document = report(tmp_path)
    found = [(x["chain"][-1], x["rule"]) for x in document["internal_includes"]]
    for name, line, rule in expected:
        culprits = [(step["file"], step["line"]) for step, by in found if by.startswith(rule)]
        assert (name, line) in culprits
    assert {by for _, by in found} == {rule["name"] for rule in document["rules"]}


def uses_the_namespace(node):
    """Whether it imports `ferrule` itself, or a name that only its __init__.py gathers."""
    if isinstance(node, ast.Import):
        return any(alias.name == "ferrule" for alias in node.names)

    is_from_root = isinstance(node, ast.ImportFrom) and node.module == "ferrule"
    return is_from_root and any(alias.name not in MODULES for alias in node.names)


def test_only_the_commands_use_the_public_namespace():
    """It imports every layer, and import-linter cannot tell it from the compiled `_core`."""
    users = {
        path.relative_to(PACKAGE).parts[0]
        for path in PACKAGE.rglob("*.py")
        if any(map(uses_the_namespace, ast.walk(ast.parse(path.read_bytes()))))
    }
    assert "_cli" in users
    assert users <= {"_cli", "_conform", "_kit"}
