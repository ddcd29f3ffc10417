"""Shape inference and views work on a dimension type that is no integer."""

import re

from ferrule._core import all_ops
from support import ROOT
from support.plugins import INCLUDE, run_tool

RUNTIME = ROOT / "core/runtime"


def test_every_inference_function_and_view_agrees_on_an_opaque_dimension_type(tmp_path):
    sources = ROOT / "tests/core/ops/generic_dims.cpp", RUNTIME / "base/dtype.cpp"
    flags = "-std=c++20", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'core'}", f"-I{INCLUDE}"
    run_tool("c++", *flags, *sources, "-o", tmp_path / "generic_dims")
    result = run_tool(tmp_path / "generic_dims", check=False)

    views = re.findall(r"\w+\(const T& base", (RUNTIME / "tensor/views.h").read_text())
    assert result.stdout == f"{len(all_ops)} ops, {len(views)} views\n"
    assert result.returncode == 0
