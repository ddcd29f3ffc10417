"""Write small trees of headers, and run the checker or the compiler on them."""

import contextlib
import io
import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

LAUNCHER = Path(__file__).resolve().parents[2] / "tools" / "check_headers.py"
FLAGS = ("--public", "api/*.h", "--internal", "**/funcs/**")
LEAK = '#include "funcs/x.h"\n'

checker = runpy.run_path(str(LAUNCHER))["load_checker"]()
needs_gcc = pytest.mark.skipif(not shutil.which("g++"), reason="GCC is the oracle")


class Link(NamedTuple):
    target: str


class Result(NamedTuple):
    code: int
    out: str
    err: str


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content.target)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def run(root, *arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = checker.main(["--root", str(root), *arguments])
    return Result(code, out.getvalue(), err.getvalue())


def report(root, *arguments):
    """The JSON report, having checked that the exit code agrees with it."""
    result = run(root, *arguments, "--format", "json")
    assert result.err == ""
    document = json.loads(result.out)
    others = ("rules", "baselined", "warnings")
    findings = [value for key, value in document.items() if key not in others]
    findings += [warning for warning in document["warnings"] if warning["severity"] == "error"]
    assert result.code == (1 if any(findings) else 0)
    return document


def refusal(root, *arguments):
    result = run(root, *arguments)
    assert (result.code, result.out) == (2, "")
    return result.err


def reached(entries):
    return [entry["reaches"] for entry in entries]


def leaks(root, *arguments):
    return {entry["header"]: entry["reaches"] for entry in report(root, *arguments)["violations"]}


def gcc_dependencies(root, header, *options):
    """The real paths, from the root, of the files that a source file including `header` reads."""
    command = ["g++", "-M", "-w", "-nostdinc", *options, "-x", "c++", "-"]
    source = f"#include <{header}>\n"
    rule = subprocess.check_output(command, input=source, cwd=root, text=True)
    names = rule.replace("\\\n", " ").split()[1:]
    return {os.path.relpath((root / name).resolve(), root.resolve()) for name in names}
