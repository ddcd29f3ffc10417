"""The docs' examples run, and their links and lists are right."""

import re
import runpy

import pytest

import ferrule as fr
from ferrule._decompositions import DECOMPOSITIONS
from support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/users.md", "docs/array-api.md", "docs/linalg.md", "docs/conformance.md"],
)
def test_examples_run(page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    run_python("\n".join(examples), cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_onnx_ops_is_current():
    tool = runpy.run_path(str(ROOT / "tools/onnx_table.py"))
    page = tool["PAGE"].read_text()
    assert tool["updated"](page) == page, "run python tools/onnx_table.py"


def test_the_list_of_what_falls_back_is_complete():
    section = (ROOT / "docs/array-api.md").read_text().split("## What falls back")[1]
    first_cells = re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE)
    listed = set(re.findall(r"`(\w+)`", " ".join(first_cells)))
    npu = fr.empty(0, device="npu").device._plugin
    ops = [op for op in vars(fr._core.ops).values() if isinstance(op, fr._core.Op)]
    lacking = {op.name for op in ops if not npu.kernel_dtypes(op)} - DECOMPOSITIONS.keys()
    # conj is for complex numbers alone. The other three decompose only some of the time.
    assert listed == lacking - {"conj"} | {"floor_divide", "remainder", "sort"}
