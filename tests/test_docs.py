"""The docs' examples run, and their links and lists are right."""

import json
import re
import runpy
import shlex
import sys

import numpy as np
import pytest

import ferrule as fr
from ferrule._decompositions import DECOMPOSITIONS
from ferrule._graph.passes import PASS_NAMES
from support import ROOT, run, run_ferrule
from support.models import save_linear_model

PAGES = [
    ROOT / "README.md",
    ROOT / "plugins/cuda/README.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]
USING = ROOT / "docs/using"
HEADER_CHECKER = ROOT / "docs/header-checker.md"
VENDORS = ROOT / "docs/vendors"  # tests/kit/test_guide.py runs these pages' examples.


def page_id(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def first_column(page, heading):
    """The code in the first cell of each row, in the tables under a heading."""
    section = prose(page).split(f"# {heading}\n")[1].split("\n#")[0]
    return set(re.findall(r"`(.+?)`", " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE))))


@pytest.fixture
def folder(tmp_path):
    """Has the files that the examples take for granted."""
    save_linear_model(tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.ones((2, 3), np.float32))
    return tmp_path


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.parent != VENDORS],
    ids=page_id,
)
def test_python_examples_run_and_print_what_is_shown(page, folder, monkeypatch):
    if page.name == "onnxruntime.md":
        monkeypatch.delenv("FERRULE_ONNXRUNTIME")
    (folder / "example.py").write_text("\n".join(blocks(page, "python")))
    printed = run(sys.executable, "-W", "error::UserWarning", "example.py", cwd=folder).stdout
    for shown in re.findall(r"^print.*\n```\n\n```text\n([^`]*)", page.read_text(), re.MULTILINE):
        assert re.sub(r"\.py:\d+", "", shown) in re.sub(r"\.py:\d+", "", printed)


def commands(page):
    return re.findall(r"^ferrule (.*)", "".join(blocks(page, "sh")), re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if commands(page) and page.parent.name not in ("vendors", "cuda")],
    ids=page_id,
)
def test_commands_run(page, folder):
    for command in commands(page):
        result = run_ferrule(*shlex.split(command, comments=True), cwd=folder)
        assert (result.returncode, result.stderr) == (0, ""), command


def test_the_header_checker_prints_what_its_page_shows(tmp_path):
    files = {
        "api/sum.h": '#pragma once\n#include "common/math.h"\n',
        "api/version.h": "",
        "common/math.h": '\n#if defined(__NVCC__)\n#include "gpu/funcs/reduce.h"\n#endif\n',
        "gpu/funcs/reduce.h": "",
        "src/sum.h": "",
        "pyproject.toml": blocks(HEADER_CHECKER, "toml")[0],
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def typed(command, *more):
        return run_ferrule(*shlex.split(command)[2:], *more, cwd=tmp_path).stdout

    sessions = [block.split("\n", 1) for block in blocks(HEADER_CHECKER, "console")]
    assert [typed(command) for command, _ in sessions] == [shown for _, shown in sessions]
    (violation,) = json.loads(typed(sessions[0][0], "--format", "json"))["violations"]
    shown = json.loads(blocks(HEADER_CHECKER, "json")[0])
    assert violation["fix"].startswith(shown["fix"].removesuffix("..."))
    assert violation == shown | {"fix": violation["fix"]}


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_to_a_file_and_a_heading(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert list(filter(is_broken, re.findall(r"\]\((?!https:)([^)]+)\)", prose(page)))) == []


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_a_page_is_short_and_starts_with_something_to_run(page):
    text = page.read_text()
    assert len(text.split()) <= 2500
    before, _, _ = text.partition("\n```")
    assert len(before.split()) <= 100


def test_the_readme_links_every_page():
    readme, *others = PAGES
    assert [page for page in others if f"]({page_id(page)})" not in readme.read_text()] == []


def test_the_table_of_onnx_ops_is_current():
    tool = runpy.run_path(str(ROOT / "tools/onnx_table.py"))
    page = tool["PAGE"].read_text()
    assert tool["updated"](page) == page, "run python tools/onnx_table.py"


def test_the_list_of_what_falls_back_is_complete():
    npu = fr.empty(0, device="npu").device._plugin
    lacking = {
        op.name for op in fr._core.all_ops if not npu.kernel_dtypes(op)
    } - DECOMPOSITIONS.keys()
    # conj is for complex numbers alone. The other four decompose only some of the time.
    expected = lacking - {"conj"} | {"floor_divide", "remainder", "sort", "top_k"}
    assert first_column(USING / "fallback.md", "What falls back at level 1") == expected


def test_the_list_of_passes_is_complete():
    assert first_column(USING / "compiling.md", "Passes") == set(PASS_NAMES)


def test_the_list_of_errors_is_complete():
    errors = {name for name in vars(fr) if name.endswith("Error")} - {"FerruleError"}
    assert first_column(USING / "errors.md", "Errors") == errors | {"linalg.LinAlgError"}
