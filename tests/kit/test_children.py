"""The processes that `ferrule conform` and `ferrule doctor` start are never lost track of."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from support import run_ferrule
from support.plugins import compile_level0

INCLUDES = "#include <stdio.h>\n#include <unistd.h>"


@pytest.fixture
def draft(tmp_path, monkeypatch):
    """Makes custom:draft a plugin that runs these statements when it is loaded."""

    def starting_with(statements):
        library = compile_level0(tmp_path, statements, code=INCLUDES)
        monkeypatch.setenv("FERRULE_PLUGIN_LIBRARY", f"draft={library}")

    return starting_with


@pytest.mark.parametrize(
    ("command", "ending"),
    [("conform", signal.SIGINT), ("conform", signal.SIGTERM), ("doctor", signal.SIGHUP)],
)
def test_stopping_a_command_stops_the_plugin_that_hangs(draft, tmp_path, command, ending):
    draft('fclose(fopen("hanging", "w")); for (;;) pause()')
    # A test run in the background may have inherited the signal as ignored.
    start = f"""if True:
        import signal
        from ferrule._cli import main
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        main([{command!r}, "draft"])
    """
    with subprocess.Popen([sys.executable, "-c", start], cwd=tmp_path) as process:
        while not (tmp_path / "hanging").exists():
            assert process.poll() is None
            time.sleep(0.01)
        (child,) = psutil.Process(process.pid).children()
        process.send_signal(ending)
    assert process.returncode == 1
    assert not child.is_running()


def test_a_crash_is_no_hang_though_a_helper_lives_on_and_its_last_words_are_inert(draft):
    draft(r'if (fork() == 0) for (;;) pause(); fputs("bad \033[2J card", stderr); abort()')
    summary = run_ferrule("conform", "draft", "--timeout", 3).stdout
    assert "crash: the plugin crashed with SIGABRT" in summary
    assert r"bad \x1b[2J card" in summary


def with_startup_code(tmp_path, source):
    (tmp_path / "sitecustomize.py").write_text(f"import os, sys\n{source}\n")
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}


@pytest.mark.parametrize("command", [("doctor",), ("conform", "--only", "runtime/load")])
def test_what_python_prints_as_it_starts_is_no_reply(tmp_path, command):
    settings = with_startup_code(tmp_path, "print('welcome', end='', flush=True)")
    assert run_ferrule(*command, "npu", **settings).returncode == 0


def test_a_worker_that_cannot_be_replaced_fails_the_run(tmp_path):
    source = """if "ferrule._conform.worker" in sys.orig_argv:
        if os.path.exists("used"):
            os.write(2, b"out of processes"), os._exit(1)
        os.mkdir("used")"""
    selection = "--only", "runtime/leaks/copies"  # It asks for a new worker.
    settings = with_startup_code(tmp_path, source)
    result = run_ferrule("conform", "npu", *selection, cwd=tmp_path, **settings)
    assert result.returncode == 1
    assert result.stderr.endswith("did not start: out of processes\n")


def test_a_device_that_vanishes_during_the_run_fails_it(tmp_path):
    library = compile_level0(
        tmp_path,
        'table.count_devices = count; if (!fopen("used", "wx")) present = 1',
        code=f"""{INCLUDES}
            static int32_t present = 2;
            static FrCode count(int32_t* n, FrError* error) {{ *n = present; return FR_OK; }}
        """,
    )
    command = "conform", "draft:1", "--only", "runtime/leaks/copies", "--json", "-"
    result = run_ferrule(*command, cwd=tmp_path, FERRULE_PLUGIN_LIBRARY=f"draft={library}")
    assert result.returncode == 1
    assert "on loading the plugin again" in json.loads(result.stdout)["cases"][-1]["detail"]
