"""`ferrule conform` on our own plugins, and the command itself."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import ferrule as fr
from ferrule._cli import main
from support import ROOT, run_ferrule, run_python

# The CPU has so many cases that they are shared out among the test processes.
CPU_SHARES = ["kernels/[a-e]*", "kernels/[!a-e]*", "engine", "[!ke]*"]


def conform(device, *options, **settings):
    result = run_ferrule("conform", device, "--json", "-", *options, **settings)
    report = json.loads(result.stdout)
    assert [case for case in report["cases"] if case["status"] == "failed"] == []
    assert result.returncode == 0
    return report


def with_summary(folder, device, *options):
    """The JSON report and the text summary of one run that passes."""
    result = run_ferrule("conform", device, "--json", folder / "report.json", *options)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads((folder / "report.json").read_text()), result.stdout


@pytest.fixture
def invoke(monkeypatch):
    """Runs the command in this process, which it must leave as it was. The worker is a child."""
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return lambda *arguments: CliRunner().invoke(
        main, ["conform", *map(str, arguments)], catch_exceptions=False
    )


def groups_with(report, status):
    return {case["id"].split("/")[0] for case in report["cases"] if case["status"] == status}


def test_the_npu_conforms():
    report = conform("custom:npu")
    assert (report["level"], report["missing_primitives"]) == (2, {})
    assert groups_with(report, "passed") == {"runtime", "kernels", "engine", "leaks"}
    assert groups_with(report, "declined") == {"engine"}
    assert report["counts"]["skipped"] == 0


@pytest.mark.parametrize("share", CPU_SHARES)
def test_the_cpu_conforms(share):
    report = conform("cpu", "--only", share)
    assert (report["missing_primitives"], report["unproven_primitives"]) == ({}, {})
    # These two kernels leave some choices of axes to their decompositions.
    may_decline = ("engine/", "leaks/", "kernels/resize/", "kernels/var_mean/")
    declined = [case["id"] for case in report["cases"] if case["status"] == "declined"]
    assert [case for case in declined if not case.startswith(may_decline)] == []
    assert report["counts"]["passed"] > 100


def test_a_level_0_plugin_conforms_and_lacks_every_primitive(site, tmp_path):
    name = site.install_level0()
    report, summary = with_summary(tmp_path, name)
    assert summary.endswith(f"\ncustom:{name}:0 reaches level 0.\n")
    assert "\nPrimitives still missing (32): add, arange," in summary
    assert report["level"] == 0
    assert groups_with(report, "passed") == {"runtime"}
    assert len(report["missing_primitives"]) == 32
    assert report["missing_primitives"]["exp"] == ["float32"]
    assert report["missing_primitives"]["where"] == ["float32", "int64", "bool"]
    assert len(report["missing_primitives"]["cast"]) == 6


def test_a_plugins_own_ops_are_listed_as_not_checked(tmp_path):
    (name,) = fr.custom_ops("npu")
    report, summary = with_summary(tmp_path, "npu", "--op", "erf")
    assert report["unchecked_ops"] == [name]
    assert f"Not checked, for want of an oracle: {name}" in summary


def test_a_failure_is_shown_with_its_reproduction_and_goes_into_junit(built_plugins, tmp_path):
    result = run_ferrule(
        *("conform", "faulty", "--op", "maximum", "--junit", tmp_path / "$HOME.xml"),
        *("--json", tmp_path / "report.json"),
        FERRULE_PLUGIN_LIBRARY=f"faulty={built_plugins / 'faulty.so'}",
        SEEDED_FAULT="loses-nan",
    )
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.startswith("FAILED kernels/maximum/float32/special\n  lost NaN: out[")
    assert "reproduce('faulty', 'kernels/maximum/float32/special')" in result.stdout

    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["version"], report["level"], report["whole_suite"]) == (1, None, False)
    cases = ElementTree.parse(tmp_path / "$HOME.xml").findall(".//testcase")
    assert len(cases) == len(report["cases"])
    (failed,) = [case for case in cases if case.find("failure") is not None]
    assert (failed.get("classname"), failed.get("name")) == ("kernels.maximum", "float32/special")
    assert "lost NaN" in failed.find("failure").text


def test_the_users_pytest_and_ferrule_settings_change_nothing(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = -k nothing --no-such-option\n")
    for module in ("conftest", "their_plugin", "test_theirs"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('it was imported')")
    info = tmp_path / "theirs-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pytest11]\ntheirs = their_plugin\n")
    before = sorted(tmp_path.iterdir())
    report = conform(
        *("npu", "--op", "matmul"),
        cwd=tmp_path,
        PYTEST_ADDOPTS="--collect-only",
        PYTEST_PLUGINS="their_plugin",
        PYTHONWARNINGS="error",
        FERRULE_DISABLE_KERNELS="npu:matmul",
        FERRULE_FALLBACK="nonsense",
        FERRULE_DEVICE="nowhere",
        FERRULE_CHECK="1",
    )
    assert report["cases"] == conform("npu", "--op", "matmul")["cases"]
    assert sorted(tmp_path.iterdir()) == before


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "ferrule", "conform", "npu", "--op", "exp"]
    shown = b""
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert "━" in shown.decode()
    assert "exp/float32" in shown.decode()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["custom:nup"], "did you mean 'custom:npu'"),
        (["npu:7"], "there is no device custom:npu:7"),
        (["n p u"], "is not a device name"),
        (["npu", "--op", "addd"], "there is no op named 'addd'"),
        (["npu", "--op", ""], "names no op"),
        (["npu", "--op", "svd"], "has no case that fits"),
        (["npu", "--only", "kernel"], "has no case that fits"),
        (["npu", "--op", "add,svd"], "has no case that fits --op svd\n"),
        (["npu", "--only", "runtime", "--only", "leak"], "has no case that fits --only 'leak'\n"),
        (["npu", "--json", ""], "names a folder"),
        (["npu", "--junit", "reports/"], "names a folder"),
        (["npu", "--json", "x" * 300], "File name too long"),
        (["npu", "--json", "same", "--junit", "./same"], "name the same file"),
        (["npu", "--timeout", "nan"], "not a number of seconds"),
        (["npu", "--json", "no/such/folder.json"], "not a folder that can be written to"),
        (["npu", "--junit", ROOT / "README.md/x.xml"], "not a folder that can be written to"),
    ],
)
def test_wrong_usage_exits_with_2(invoke, arguments, message):
    result = invoke(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("option", ["--json", "--junit"])
def test_a_full_disk_is_named_and_leaves_the_summary(option):
    result = run_ferrule("conform", "npu", "--only", "runtime/load", option, "/dev/full")
    assert result.returncode == 1
    assert result.stderr == "Error: /dev/full could not be written: No space left on device\n"
    assert "runtime/load" in result.stdout


def test_junit_can_take_the_place_of_the_summary():
    result = run_ferrule("conform", "npu", "--only", "runtime/load", "--junit", "-")
    assert len(ElementTree.fromstring(result.stdout).findall(".//testcase")) == 1


def test_a_plugin_that_does_not_start_is_a_finding(site):
    name = site.install_level0('return fr_fail(error, FR_FAILED, "no driver")')
    result = run_ferrule("conform", name)
    assert result.returncode == 1
    assert "no driver" in result.stdout
    assert "reaches no level" in result.stdout


@pytest.mark.parametrize("package", ["pytest", "rich", "psutil"])
def test_a_missing_extra_gives_the_command_that_installs_it(package):
    script = f"""
        import sys
        sys.modules[{package!r}] = None
        from ferrule._cli import main
        main(["conform", "npu"])
    """
    result = run_python(script, check=False)
    assert result.returncode == 1
    assert result.stderr.endswith(' -m pip install "ferrule[kit]"\n')
