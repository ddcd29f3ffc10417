"""Whichever call into a plugin fails, and however: a typed error, no leak, no hang, no changed
input, and afterwards a device that works or says that it is lost."""

import json

import pytest

from support import ROOT, run_python

LEVEL_1 = {"open_device", "total_memory", "allocate", "copy_to_device", "copy_to_host", "launch"}
ENGINE = {"select", "compile", "run"}
STREAMS = {"create_stream", "record_event", "wait_event", "poll_event"}
CAPTURE = {"begin", "record", "end", "replay"}
EVERY_CALL = LEVEL_1 | ENGINE | STREAMS | CAPTURE


@pytest.fixture
def with_audited(built_plugins):
    def run(source, offers="ferrule.engine ferrule.streams ferrule.capture", check=True):
        return run_python(
            "import json\nfrom support.faults import *\n" + source,
            check=check,
            AUDITED_OFFERS=offers,
            FERRULE_PLUGIN_LIBRARY=f"audited={built_plugins / 'audited.so'}",
            PYTHONPATH=ROOT / "tests",
        )

    return run


def everywhere(fault):
    return f"""
calls = [call for workload in workloads.ALL for call in fail_each_call(workload, Fault({fault}))]
print(json.dumps(calls + fail_each_call_at_exit(Fault({fault}))))
"""


@pytest.mark.parametrize(
    ("fault", "calls"),
    [
        ("FAILED", EVERY_CALL),
        ("OUT_OF_MEMORY", EVERY_CALL),
        ("UNSUPPORTED", EVERY_CALL),
        ("LOST", EVERY_CALL),
        ("FAILED, BY_REPORT", {"launch", "run"}),
        ("LOST, BY_REPORT", {"launch", "run"}),
        ("LOST, BY_POLL", {"launch", "run", "copy_to_device", "copy_to_host"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_call_may_fail(with_audited, fault, calls):
    assert set(json.loads(with_audited(everywhere(fault)).stdout)) == calls


@pytest.mark.parametrize("fault", ["FAILED", "OUT_OF_MEMORY", "LOST"])
def test_any_call_may_fail_on_a_device_without_streams(with_audited, fault):
    result = with_audited(everywhere(fault), offers="ferrule.engine")
    assert set(json.loads(result.stdout)) == LEVEL_1 | ENGINE


def test_running_out_of_memory_drops_captures_and_the_plugins_cache(with_audited):
    with_audited("""
work, expected = workloads.replayed("audited:1", lambda x: fr.asarray(x, device="audited:1"))
for _ in range(2):
    for _ in range(3):
        assert_right(work(), expected)
    assert (audit(1)[1]["recordings"], audit(1)[1]["caches"]) == (1, 1)
    with suppress(fr.OutOfMemoryError):
        fr.empty(1 << 45, device="audited:1")
    assert (audit(1)[1]["recordings"], audit(1)[1]["caches"]) == (0, 0)
""")


CARELESS = """
kept = []

def careless(device, put):
    x = put(workloads.X)

    def work():
        try:
            y = x + x
            fr.synchronize(device)
            return [y]
        except fr.DeviceError:
            {on_error}
            raise

    return work, [2 * workloads.X]

fail_each_call(careless, Fault(FAILED))
"""


@pytest.mark.parametrize(
    ("on_error", "finding"),
    [
        ("kept.append(x)", "a leak: {'buffers': 1,"),
        ("kept.append(fr.ones(1))", "a leak on the host"),
        ("x[0, 0] = 0", "an input has changed"),
        ("return [x]", "a result is wrong"),
        ("return [x + x]", "the fault went unreported"),
        ("raise fr.ArgumentError('injected fault')", "AssertionError: ArgumentError"),
    ],
)
def test_a_workload_that_mishandles_a_fault_is_caught(with_audited, on_error, finding):
    result = with_audited(CARELESS.format(on_error=on_error), check=False)
    assert finding in result.stderr
