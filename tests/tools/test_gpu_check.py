"""The runner of the GPU's bundle. tests/cuda/rehearse.py runs the bundle itself."""

import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil

from support import ROOT

runner = SimpleNamespace(**runpy.run_path(str(ROOT / "tools/gpu_check/runner.py")))


def python_step(name, source, seconds=60):
    return runner.Step(name, seconds, [sys.executable, "-u", "-c", source])


def test_the_time_limits_leave_room_within_8_minutes():
    steps = runner.steps(Path(), is_rehearsal=False)
    assert sum(step.seconds + runner.GRACE_SECONDS for step in steps) <= 8 * 60 - 10


def test_a_step_that_fails_hangs_or_is_missing_does_not_stop_the_others(tmp_path):
    deaf = "trap '' TERM; sleep 600 & echo $! > \"$0\"; wait"
    steps = [
        python_step("fails", "print('the cause'); exit(3)"),
        runner.Step("hangs", 1, ["sh", "-c", deaf, tmp_path / "child"]),
        runner.Step("is missing", 1, [tmp_path / "absent"]),
        python_step("reads", f"assert 'hangs' in open({str(tmp_path / 'summary.md')!r}).read()"),
    ]
    assert not runner.run_steps(steps, tmp_path, os.environ)
    summary = (tmp_path / "summary.md").read_text()
    for line in (
        "fails: FAILED",
        "the cause",
        "hangs: RAN OUT",
        "FAILED to start",
        "reads: passed",
    ):
        assert line in summary
    child = int((tmp_path / "child").read_text())
    alive = [p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"]
    assert child not in alive


def test_the_log_has_the_output_that_the_summary_leaves_out(tmp_path):
    assert runner.run_steps([python_step("quiet", "print('detail')")], tmp_path, os.environ)
    assert "detail" in (tmp_path / "log.txt").read_text()
    assert "detail" not in (tmp_path / "summary.md").read_text()
