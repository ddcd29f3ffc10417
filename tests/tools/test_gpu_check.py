"""The runner of the GPU's bundle. tests/cuda/rehearse.py runs the bundle itself."""

import os
import runpy
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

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
        python_step("fails", "print('the cause'); exit(3)", seconds=3),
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
    assert not is_running(int((tmp_path / "child").read_text()))


def test_the_log_has_the_output_that_the_summary_leaves_out(tmp_path):
    assert runner.run_steps([python_step("quiet", "print('detail')")], tmp_path, os.environ)
    assert "detail" in (tmp_path / "log.txt").read_text()
    assert "detail" not in (tmp_path / "summary.md").read_text()


def is_running(pid):
    return any(
        p.pid == pid and p.info["status"] != "zombie" for p in psutil.process_iter(["status"])
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the bundle is for Linux")
def test_a_late_step_reports_after_its_wrapper_ends_and_leaves_no_worker(tmp_path):
    source = """
import signal, subprocess, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), print("its report"), exit()))
print("worker", subprocess.Popen(["sleep", "60"], start_new_session=True).pid)
time.sleep(60)
"""
    wrapped = ["sh", "-c", '"$0" -S -u -c "$1"; true', sys.executable, source]
    assert not runner.run_steps([runner.Step("late", 2, wrapped)], tmp_path, os.environ)
    summary = (tmp_path / "summary.md").read_text()
    assert "its report" in summary
    assert not is_running(int(summary.split("worker")[1].split()[0]))


def test_ctrl_c_reports_the_step_and_ends_the_run(tmp_path):
    source = """
import os, signal, time
print("so far")
time.sleep(0.2)
os.kill(os.getppid(), signal.SIGINT)
time.sleep(60)
"""
    steps = [python_step("first", source), python_step("second", "")]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert not runner.run_steps(steps, tmp_path, os.environ)
    finally:
        signal.signal(signal.SIGINT, previous)
    summary = (tmp_path / "summary.md").read_text()
    assert "first: INTERRUPTED" in summary
    assert "so far" in summary
    assert "second" not in summary


def test_a_step_gets_time_that_an_earlier_one_left(tmp_path):
    steps = [python_step("quick", ""), python_step("slow", "import time; time.sleep(0.2)", 0.01)]
    assert runner.run_steps(steps, tmp_path, os.environ)
