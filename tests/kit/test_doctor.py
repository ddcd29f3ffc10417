"""`ferrule doctor` outlives any plugin, and says where it failed and why."""

import json
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from ferrule._cli import main
from support import run_ferrule
from support.plugins import HOOK, compile_level0

CODE = """
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static FrCode count_none(int32_t* count, FrError* error) { *count = 0; return FR_OK; }
static FrCode count_two(int32_t* count, FrError* error) { *count = 2; return FR_OK; }
static FrCode count_aborts(int32_t* count, FrError* error) { abort(); }
static FrCode second_jams(int32_t index, FrDevice** device, FrError* error) {
  return index == 0 ? FR_OK : fr_fail(error, FR_FAILED, "fan jammed");
}
static FrCode no_offset(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                        void* target, int64_t size, FrError* error) {
  return copy_to_host(device, stream, buffer, 0, target, size, error);
}
static void close_crashes(FrDevice* device) { raise(SIGSEGV); }
"""


def doctor(*arguments):
    return CliRunner().invoke(main, ["doctor", *arguments], catch_exceptions=False)


def failure_of(name, *options):
    result = doctor(name, "--json", *options)
    (plugin,) = json.loads(result.stdout)["plugins"]
    assert (result.exit_code, plugin["ok"]) == (1, False)
    assert f"ferrule-{name} 2.5" in plugin["distribution"]
    return plugin


def test_the_bundled_plugins_are_well():
    result = run_ferrule("doctor", "--json")
    report = json.loads(result.stdout)
    plugins = {plugin["name"]: plugin for plugin in report["plugins"]}
    assert result.returncode == 0
    assert plugins["cpu"]["devices"] == ["cpu"]
    assert plugins["custom:npu"]["devices"] == ["custom:npu:0", "custom:npu:1"]
    for plugin in plugins.values():
        assert (plugin["ok"], plugin["stage"], plugin["abi"]) == (True, None, report["abi"])


@pytest.mark.parametrize(
    ("at_init", "stage", "cause", "abi"),
    [
        ("raise(SIGSEGV)", "load", "crashed with SIGSEGV", None),
        ("exit(0)", "load", "ended the process with status 0", None),
        ("table.allocate = NULL; table.abi_minor = 7", "load", "was built for ABI 1.7", None),
        ("table.abi_major = 2", "load", "needs ABI 2.0, but this Ferrule has ABI 1.", None),
        ("table.count_devices = count_none; table.abi_minor = 7", "count", "no hardware", "1.7"),
        ("table.count_devices = count_aborts", "count", "crashed with SIGABRT", "1."),
        ("table.copy_to_host = no_offset", "round trip", "read from offset 4099", "1."),
        ("table.close_device = close_crashes", "exit", "crashed with SIGSEGV", "1."),
    ],
)
def test_each_failure_has_its_stage_cause_and_versions(site, at_init, stage, cause, abi):
    plugin = failure_of(site.install_level0(at_init, code=CODE))
    assert (plugin["stage"], plugin["location"]) == (stage, str(site.path))
    assert cause in plugin["cause"]
    assert plugin["library"].endswith("plugin.so")
    assert plugin["abi"].startswith(abi) if abi else plugin["abi"] is None


def test_doctor_and_devices_name_the_device_that_cannot_be_opened(site):
    at_init = "table.count_devices = count_two; table.open_device = second_jams"
    name = site.install_level0(at_init, code=CODE)
    plugin = failure_of(name)
    assert (plugin["stage"], plugin["failed_device"]) == ("open", f"custom:{name}:1")
    assert plugin["devices"] == [f"custom:{name}:0"]
    assert "fan jammed" in plugin["cause"]

    listed = {each["name"]: each for each in json.loads(run_ferrule("devices", "--json").stdout)}
    assert listed[f"custom:{name}"]["devices"] == [f"custom:{name}:0"]
    assert "fan jammed" in listed[f"custom:{name}"]["reason"]


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        ("import acme_sdk", "ModuleNotFoundError: No module named 'acme_sdk'"),
        ("import os; os._exit(3)", "it ended the process with status 3"),
        ("input()", "EOFError: EOF when reading a line"),
    ],
)
def test_a_failing_import_is_named(site, hook, cause):
    plugin = failure_of(site.install(hook=HOOK + hook))
    assert (plugin["stage"], plugin["cause"]) == ("import", cause)


def test_two_wheels_that_claim_one_name_are_both_named(site):
    name = site.install()
    site.install(name=name, project="rival")
    assert "rival 2.5 claim the name" in failure_of(name)["cause"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_a_hang_is_stopped_with_all_that_it_started(site):
    at_init = """
        signal(SIGTERM, SIG_IGN);
        for (int line = 0; line < 100000; ++line) fputs("waiting for the card\\n", stderr);
        const int helper = fork();
        if (helper != 0) fprintf(stderr, "%d %d", getpid(), helper);
        for (;;) pause()
    """
    plugin = failure_of(site.install_level0(at_init, code=CODE), "--timeout", "5")
    assert (plugin["stage"], plugin["cause"]) == ("load", "it hung, and was stopped after 5 s")
    assert len(plugin["output"]) <= 2000
    pids = list(map(int, plugin["output"].splitlines()[-1].split()))
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_crash_hides_no_other_plugin_and_its_last_words_are_inert(tmp_path, monkeypatch):
    at_init = r'fputs("bad \033[2J firmware \xff", stderr); abort()'
    library = compile_level0(tmp_path, at_init, code=CODE)
    monkeypatch.setenv("FERRULE_PLUGIN_LIBRARY", f"draft={library}")
    result = doctor("draft", "custom:npu:1", "npu")
    assert result.exit_code == 1
    for part in ("custom:draft: FAILED at load", str(library), r"bad \x1b[2J firmware"):
        assert part in result.stdout
    assert result.stdout.count("custom:npu: ok") == 1


def test_an_unknown_device_is_wrong_usage():
    result = doctor("npx")
    assert result.exit_code == 2
    assert "did you mean 'custom:npu'" in result.stderr
