"""Each fault that is seeded into a plugin is caught and named, and its reproduction shows it."""

import json
import sys

import pytest

from ferrule._conform.case import LOAD
from ferrule._conform.report import Report
from ferrule._conform.supervisor import Supervisor
from support import run, run_ferrule

ADD = "kernels/add/float32"
QUANTIZE = "kernels/quantize/float32-int8"
PACKED = "kernels/quantized_matmul/float32"
QLINEAR = "kernels/qlinear_matmul/uint8-int8"

# The seeded fault, the case that finds it, and the name that it is given.
FAULTS = [
    ("ignores-input-offset", f"{ADD}/odd", "ignored offset"),
    ("ignores-output-offset", f"{ADD}/odd", "ignored offset"),
    ("ignores-input-strides", f"{ADD}/transposed", "mishandled strides"),
    ("ignores-output-strides", f"{ADD}/transposed-output", "mishandled strides"),
    ("no-negative-strides", f"{ADD}/negative-strides", "mishandled strides"),
    ("overwrites-before-reading", f"{ADD}/in-place-1", "mishandled aliasing"),
    ("writes-past-the-end", f"{ADD}/odd", "stray write"),
    ("writes-before-the-start", f"{ADD}/odd", "stray write"),
    ("modifies-its-input", f"{ADD}/odd", "modified input"),
    ("wrong-tail", f"{ADD}/tail", "wrong value"),
    ("skips-0-d", f"{ADD}/0-d", "unwritten output"),
    ("16-bit-count", f"{ADD}/large", "unwritten output"),
    ("flushes-subnormals", f"{ADD}/special", "wrong value"),
    ("shared-scratch", f"{ADD}/threads", "race"),
    ("ignores-its-stream", f"{ADD}/queued", "wrong order"),
    ("refuses", f"{ADD}/max-rank", "error"),
    ("crashes", f"{ADD}/0-d", "crash"),
    ("launch-leak", "leaks/add/float32", "leak"),
    ("loses-nan", "kernels/maximum/float32/special", "lost NaN"),
    ("fast-math", "kernels/exp/float32/whole-range", "wrong value"),
    ("one-running-total", "kernels/sum/float32/accuracy", "wrong value"),
    ("reads-its-output", "kernels/matmul/float32/odd", "unwritten output"),
    ("unchecked-index", "kernels/gather/float32/index-past-end", "missed error"),
    ("32-bit-index", "kernels/gather/float32/index-huge", "missed error"),
    ("64-bit-info", "kernels/cholesky/float32/single", "stray write"),
    ("wrong-factor", "kernels/cholesky/float32/single", "wrong value"),
    ("ignores-softcap", "kernels/sdpa/float32/softcap", "wrong value"),
    ("ignores-lengths", "kernels/sdpa/float32/decoding", "wrong value"),
    ("window-one-too-wide", "kernels/sdpa/float32/window", "wrong value"),
    ("window-needs-causal", "kernels/sdpa/float32/window-not-causal", "wrong value"),
    ("masked-rows-always-zero", "kernels/sdpa/float32/special", "lost NaN"),
    ("nan-counts-as-masked", "kernels/sdpa/float32/zero-masked-rows", "lost NaN"),
    ("never-interleaves", "kernels/rope/float32/interleaved", "wrong value"),
    ("fixed-eps", "kernels/rms_norm/float32/eps", "wrong value"),
    ("silu-overflows", "kernels/silu/float32/special", "wrong value"),
    ("gelu-with-erf", "kernels/gelu_tanh/float32/odd", "wrong value"),
    ("a-group-for-each-channel", "kernels/group_norm/float32/odd", "wrong value"),
    ("whole-correction", "kernels/var_mean/float32/per-channel", "wrong value"),
    ("always-pads-with-zero", "kernels/pad/float32/value", "wrong value"),
    ("ties-go-up", "kernels/resize/float32/doubled", "wrong value"),
    ("ties-away-from-zero", f"{QUANTIZE}/ties", "wrong value"),
    ("rounds-after-the-zero-point", f"{QUANTIZE}/ties-odd-zero-point", "wrong value"),
    ("multiplies-by-the-reciprocal", f"{QUANTIZE}/near-ties", "wrong value"),
    ("wraps-in-place-of-clamping", f"{QUANTIZE}/odd", "wrong value"),
    ("nan-gives-the-zero-point", f"{QUANTIZE}/special", "wrong value"),
    ("never-reaches-minus-128", f"{QUANTIZE}/per-tensor", "wrong value"),
    ("8-bit-difference", "kernels/dequantize/float32-int8/odd", "wrong value"),
    ("one-scale-for-all", "kernels/dequantize/float32-int8/per-channel", "wrong value"),
    ("swapped-nibbles", f"{PACKED}/even", "wrong value"),
    ("ignores-zero-points", f"{PACKED}/row", "wrong value"),
    ("no-ragged-block", f"{PACKED}/ragged-row", "wrong value"),
    ("no-padding-nibble", "kernels/quantized_gather/float32/odd", "wrong value"),
    ("middle-is-always-8", f"{PACKED}/8-bit-symmetric", "wrong value"),
    ("always-quantizes-activations", f"{PACKED}/odd", "wrong value"),
    ("one-activation-scale", f"{PACKED}/int8-uneven-blocks", "wrong value"),
    ("zero-block-gives-nan", f"{PACKED}/int8-uneven-blocks", "wrong value"),
    ("truncates-activations", f"{PACKED}/int8-rounded-up", "wrong value"),
    ("quantizes-nan-away", f"{PACKED}/int8-special", "lost NaN"),
    ("clamps-the-row", "kernels/quantized_gather/float32/index-past-end", "missed error"),
    ("saturates-at-16-bits", f"{QLINEAR}/sums-extreme", "wrong value"),
    ("saturates-at-32-bits", f"{QLINEAR}/sums-wrapping", "wrong value"),
    ("sums-in-float32", f"{QLINEAR}/sums-nearly-extreme", "wrong value"),
    ("float-bias", f"{QLINEAR}/float-large-bias", "wrong value"),
    ("one-weight-zero-point", f"{QLINEAR}/odd", "wrong value"),
    ("ties-away-from-zero", f"{QLINEAR}/ties", "wrong value"),
    ("wraps-in-place-of-clamping", f"{QLINEAR}/to-int8", "wrong value"),
    ("pads-with-0", "kernels/qlinear_conv/int8-int8/sums-1-d", "wrong value"),
    ("maximum-starts-at-0", "kernels/qlinear_max_pool/int8/1-d", "wrong value"),
    ("upload-ignores-offset", "runtime/copies/to-device-offsets", "wrong value"),
    ("download-in-whole-words", "runtime/copies/to-host-offsets", "stray write"),
    ("event-fires-early", "runtime/streams/event-polled", "wrong order"),
    ("event-not-awaited", "runtime/streams/wait-event", "wrong order"),
    ("event-leak", "runtime/leaks/events", "leak"),
    ("buffer-leak", "runtime/leaks/buffers", "leak"),
    ("device-memory-leak", "runtime/out-of-memory/fill-and-recover", "leak"),
    ("wrong-code-when-full", "runtime/out-of-memory/impossible-request", "error"),
    ("32-bit-size", "runtime/out-of-memory/impossible-request", "missed error"),
    ("bound-to-a-thread", "runtime/threads/new-thread", "error"),
    ("crash-at-exit", "runtime/exit/live-arrays-and-queued-work", "crash"),
    ("crash-on-load", "runtime/load", "crash"),
    ("engine-writes-past-the-end", "engine/add/float32/odd", "stray write"),
    ("engine-spoils-constants", "engine/add/float32/odd", "wrong value"),
    ("engine-runs-once", "engine/add/float32/odd", "unwritten output"),
    ("engine-ignores-view-offsets", "engine/graphs/float32/views", "wrong value"),
    ("engine-has-one-temporary", "engine/graphs/float32/diamond", "wrong value"),
    ("select-fails", "engine/graphs/float32/chain", "error"),
    ("select-backwards", "engine/graphs/float32/chain", "error"),
    ("engine-leak", "leaks/add/engine", "leak"),
]

SHORT = ("--timeout", 4)


@pytest.fixture
def conform(built_plugins):
    """Runs the suite on the plugin with one fault. Gives the report, with its cases by id."""

    def with_fault(fault, *options):
        library = f"faulty={built_plugins / 'faulty.so'}"
        command = ("conform", "faulty", "--json", "-", *options)
        result = run_ferrule(*command, FERRULE_PLUGIN_LIBRARY=library, SEEDED_FAULT=fault)
        report = json.loads(result.stdout)
        assert result.returncode == (1 if report["counts"]["failed"] else 0)
        return report | {"cases": {case["id"]: case for case in report["cases"]}}

    return with_fault


def with_status(report, status):
    return [case_id for case_id, case in report["cases"].items() if case["status"] == status]


def test_without_a_fault_each_of_those_cases_passes(conform):
    report = conform("")
    assert (with_status(report, "failed"), report["level"]) == ([], 0)
    with_streams = conform("event-nothing-wrong", "--only", "runtime")
    assert with_status(with_streams, "failed") == []
    passed = {*with_status(report, "passed"), *with_status(with_streams, "passed")}
    # These kernels run at once, so they are correct only where there are no streams.
    assert {case_id for _, case_id, _ in FAULTS} - passed == {f"{ADD}/queued"}


@pytest.mark.parametrize(("fault", "case_id", "name"), FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_caught_named_and_reproduced(built_plugins, monkeypatch, fault, case_id, name):
    monkeypatch.setenv("SEEDED_FAULT", fault)
    monkeypatch.setenv("FERRULE_PLUGIN_LIBRARY", f"faulty={built_plugins / 'faulty.so'}")
    supervisor = Supervisor("faulty", timeout=60)
    result = supervisor.start() if case_id == LOAD else supervisor.run(case_id)
    supervisor.stop()
    assert (result.status, result.fault) == ("failed", name), result.detail

    reproduction = Report("faulty", is_whole=False).reproduction(case_id)
    again = run(sys.executable, "-c", reproduction, check=False, FERRULE_PLUGIN_LIBRARY="")
    assert again.returncode != 0
    if name == "crash":
        assert again.returncode < 0
        assert "SIGSEGV" in result.detail
        assert "the firmware gave up" in result.detail
    else:
        assert f"Error: {name}: " in again.stderr or result.detail in again.stderr


def test_a_reproduction_passes_once_the_fault_is_mended(conform):
    case = conform("wrong-tail", "--only", f"{ADD}/tail")["cases"][f"{ADD}/tail"]
    assert "out[130] is" in case["detail"]
    assert "(wrong: 1 of 131)" in case["detail"]
    run(sys.executable, "-c", case["reproduction"])


def test_a_broken_copy_kernel_is_not_laid_on_the_others(conform):
    report = conform("broken-copy", "--only", "kernels", "--only", "engine")
    assert {case_id.split("/")[1] for case_id in with_status(report, "failed")} == {"copy"}
    assert "copy" in report["unproven_primitives"]


@pytest.mark.parametrize(
    ("fault", "name"), [("crashes", "crash"), ("exits", "crash"), ("hangs", "hang")]
)
def test_a_crash_or_a_hang_is_one_failed_case(conform, fault, name):
    report = conform(fault, "--op", "add,exp", *SHORT)
    assert with_status(report, "failed") == [f"{ADD}/0-d"]
    assert report["cases"][f"{ADD}/0-d"]["fault"] == name
    assert report["cases"][f"{ADD}/tail"]["status"] == ("skipped" if name == "hang" else "passed")
    assert report["cases"]["kernels/exp/float32/odd"]["status"] == "passed"


@pytest.mark.parametrize(
    ("fault", "selection", "hung"),
    [
        ("hang-on-open", "*", ["runtime/load"]),
        ("hang-in-every-copy", "*", ["runtime/copies/round-trip"]),
        ("hang-at-exit", "runtime/exit", ["runtime/exit/live-arrays-and-queued-work"]),
    ],
)
def test_a_plugin_that_always_hangs_costs_a_few_timeouts(conform, fault, selection, hung):
    report = conform(fault, "--only", selection, *SHORT)
    assert with_status(report, "failed") == hung
    assert {report["cases"][case_id]["fault"] for case_id in hung} == {"hang"}
    assert set(with_status(report, "passed")) <= {"runtime/load"}


def test_a_run_is_given_up_after_three_hangs_in_a_row_and_reaches_no_level(conform):
    report = conform("hang-in-every-kernel", *SHORT)
    hung = with_status(report, "failed")
    # add, which does not hang, passes after copy, so the three in a row are the others.
    assert hung == [f"kernels/{op}/float32/odd" for op in ("copy", "subtract", "maximum", "exp")]
    assert {report["cases"][case_id]["fault"] for case_id in hung} == {"hang"}
    assert report["cases"]["runtime/threads/copies"]["status"] == "skipped"
    assert report["level"] is None


def test_a_broken_contract_reaches_no_level_and_blames_no_kernel(conform):
    report = conform("upload-ignores-offset")
    assert with_status(report, "failed") == ["runtime/copies/to-device-offsets"]
    assert (report["whole_suite"], report["level"]) == (True, None)


def test_a_case_that_falls_back_is_no_pass(conform):
    report = conform("declines", "--op", "add")
    assert with_status(report, "declined") == [f"{ADD}/tail", f"{ADD}/whole-range"]
    assert report["unproven_primitives"] == {"add": ["float32"]}


@pytest.mark.parametrize("fault", ["engine-claims-nothing", "engine-fails-to-compile"])
def test_a_graph_that_the_engine_did_not_run_is_no_pass(conform, fault):
    report = conform(fault, "--only", "engine/graphs", "--only", "engine/add/*/odd")
    assert with_status(report, "declined") == list(report["cases"])[1:]


def test_a_device_in_the_hosts_memory_is_not_filled(conform):
    cases = conform("backed-by-host", "--only", "runtime/out-of-memory")["cases"]
    case = cases["runtime/out-of-memory/fill-and-recover"]
    assert case["status"] == "skipped"
    assert "would fill the host's memory" in case["detail"]
