"""The vendor's guide is followed, block by block, in a project from `ferrule new`.

A C block that starts with /* PATH */ is a new file, and a diff edits files. A Python block runs on
the project as it then stands, with the imports and functions of the earlier ones. Any other code
quotes the project, or the NPU simulator.
"""

import ast
import json
import re

import pytest

from support import ROOT, run_ferrule, run_python
from support.plugins import build_project

PAGES = "start", "kernels", "primitives", "streams", "engine", "extensions", "shipping", "conform"
GUIDE = "".join((ROOT / f"docs/vendors/{page}.md").read_text() for page in PAGES)
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)
NEW_FILE = re.compile(r"/\* ([\w/]+\.[ch]) \*/\n")


def apply_diff(project, diff):
    """The hunks have no line numbers, so the old text of each must occur exactly once."""
    for name, hunks in re.findall(r"^--- (\S+)\n((?:(?!--- ).*\n)+)", diff, re.MULTILINE):
        text = (project / name).read_text()
        for hunk in hunks.split("@@\n"):
            lines = hunk.splitlines(keepends=True)
            old = "".join(line[1:] for line in lines if line[0] in " -")
            assert text.count(old) == 1, f"{name} has no one place for:\n{hunk}"
            text = text.replace(old, "".join(line[1:] for line in lines if line[0] in " +"))
        (project / name).write_text(text)


def definitions_in(script):
    kinds = ast.Import, ast.ImportFrom, ast.FunctionDef
    return "".join(ast.unparse(n) + "\n" for n in ast.parse(script).body if isinstance(n, kinds))


def is_quoted_from(folders, code):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return any(code.encode() in path.read_bytes() for path in files)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The library at the end of the guide. Each step's promise is checked on the way."""
    project = tmp_path_factory.mktemp("guide")
    assert run_ferrule("new", "acme", "--output", project).returncode == 0
    definitions = ""
    for language, code in BLOCKS:
        if new_file := NEW_FILE.match(code):
            (project / new_file[1]).write_text(code)
        elif language == "diff":
            apply_diff(project, code)
        elif language == "python":
            variable = f"acme={build_project(project)}"
            run_python(definitions + code, cwd=project, FERRULE_PLUGIN_LIBRARY=variable)
            definitions += definitions_in(code)
        elif language not in ("sh", "console", "text"):
            assert is_quoted_from([project, ROOT / "plugins/npu"], code), code
    return build_project(project)


def test_the_finished_plugin_conforms(finished):
    command = "conform", "custom:acme", "--json", "-"
    result = run_ferrule(*command, FERRULE_PLUGIN_LIBRARY=f"acme={finished}")
    report = json.loads(result.stdout)
    assert [case for case in report["cases"] if case["status"] == "failed"] == []
    assert (result.returncode, report["level"], report["missing_primitives"]) == (0, 2, {})
