"""The reports, and the ways to launch the checker."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools.header_trees import FLAGS, LAUNCHER, LEAK, checker, report, run, write


def test_text_groups_by_include_and_json_lists_each_header_once(tmp_path):
    files = dict.fromkeys(["api/a.h", "api/b.h"], '#include "shared.h"\n')
    write(tmp_path, {**files, "shared.h": LEAK + '#include "funcs/y.h"\n'})
    lines = run(tmp_path, *FLAGS).out.splitlines()
    assert [line.split(": ")[0] for line in lines if "error" in line] == [
        "shared.h:1",
        "shared.h:2",
    ]
    assert {"  from api/a.h:1", "  from api/b.h:1"} <= set(lines)
    assert lines[-1] == "command line: FAILED, 2 of 2 public headers leaking"
    assert [entry["header"] for entry in report(tmp_path, *FLAGS)["violations"]] == list(files)


def test_an_annotation_is_one_line_with_a_path_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"lib/api/a,b:c.h": f"#if N %0A\n{LEAK}#endif\n"})
    annotation, _summary = run("lib", *FLAGS, "--format", "github").out.splitlines()
    assert annotation.startswith("::error file=lib/api/a%2Cb%3Ac.h,line=2,title=command line::")
    assert "(if N %250A)%0A" in annotation


@pytest.mark.parametrize("style", ["text", "github"])
def test_text_from_files_cannot_command_a_terminal_or_a_runner(tmp_path, style):
    text = f"#if \x1b[2J ##[group] \u202e\n{LEAK}#endif\n".encode() + b'#include "\xff.h"\n'
    write(tmp_path, {"::notice::a\n::warning::b.h": text})
    out = run(tmp_path, "--public", "*.h", *FLAGS[2:], "--format", style).out
    assert "\\x1b[2J" in out
    assert "##[" not in out
    for line in out.splitlines():
        assert line.isprintable()
        assert not line.lstrip().startswith(("::notice", "::warning"))


def test_the_launcher_needs_no_site_packages_and_no_working_folder(tmp_path):
    write(tmp_path, {"api/\u00e9.h": LEAK})
    command = [sys.executable, "-I", "-S", LAUNCHER, "--root", tmp_path, *FLAGS]
    process = subprocess.run(command, cwd="/", capture_output=True, check=False)
    assert (process.returncode, process.stderr) == (1, b"")
    assert os.access(LAUNCHER, os.X_OK)


def test_a_copy_of_the_package_works_under_another_name_on_an_ascii_terminal(tmp_path):
    shutil.copytree(checker.__path__[0], tmp_path / "vendored")
    write(tmp_path, {"api/\u00e9.h": LEAK})
    command = [sys.executable, "-S", "-c", "import vendored; vendored.main()", *FLAGS]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert b"api/\\xe9.h:1" in subprocess.check_output(command, cwd=tmp_path, env=environment)


def test_a_reader_that_stops_early_causes_no_traceback(tmp_path):
    write(tmp_path, {"api/a.h": LEAK * 2000})
    command = [sys.executable, LAUNCHER, "--root", tmp_path, *FLAGS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_the_stable_headers_of_pytorch_reach_neither_aten_nor_c10():
    torch = importlib.util.find_spec("torch")
    if torch is None:
        pytest.skip("PyTorch is not installed")
    root = Path(torch.origin).parent / "include"
    internal = ["--internal", "ATen/**", "--internal", "c10/**"]
    assert run(root, "--public", "torch/csrc/stable/**", *internal).code == 0
    assert report(root, "--public", "torch/library.h", *internal)["violations"]
