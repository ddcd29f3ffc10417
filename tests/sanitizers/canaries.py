"""Shows that a quiet run means something: the libraries in use are instrumented, and a fault ends
the process with a report. run.py names this file, so other runs of pytest leave it out."""

import os
import sys
from pathlib import Path

import pytest

import ferrule as fr
from support import run_python
from support.plugins import compile_level0

FLAGS = os.environ["CFLAGS"].split()
ON_THREADS = "-fsanitize=thread" in FLAGS

under_address = pytest.mark.skipif(ON_THREADS, reason="it is for the other sanitizer")
under_thread = pytest.mark.skipif(not ON_THREADS, reason="it is for the other sanitizer")


def report_of(source, **environment):
    result = run_python(source, check=False, **environment)
    assert result.returncode != 0
    return result.stderr


@pytest.mark.parametrize("name", ["_core", "ferrule_npu", *([] if ON_THREADS else ["ferrule_cpu"])])
def test_the_library_in_use_is_instrumented(name):
    fr.devices()
    mapped = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    (library,) = [path for path in mapped if path.name in (f"{name}.so", f"{name}.abi3.so")]
    assert library.is_relative_to(sys.prefix)
    hooks = [b"__tsan_write8"] if ON_THREADS else [b"__asan_report_store8", b"_overflow_abort"]
    assert all(hook in library.read_bytes() for hook in hooks)


@under_address
def test_a_kernel_that_reads_past_a_buffer_is_reported():
    report = report_of("""
        beyond = np.lib.stride_tricks.as_strided(np.ones(1000), (1001,))
        fr.sin(fr.asarray(beyond))
    """)
    assert "AddressSanitizer: heap-buffer-overflow" in report
    assert "ferrule::cpu::" in report


@under_address
def test_undefined_behaviour_in_the_runtime_is_reported(tmp_path):
    library = compile_level0(tmp_path, "*plugin = (FrPlugin*)((char*)&table + 1)")
    report = report_of("fr.ones(1, device='askew')", FERRULE_PLUGIN_LIBRARY=f"askew={library}")
    assert "core/runtime/" in report
    assert "runtime error: member access within misaligned address" in report


@under_thread
def test_a_stream_that_races_with_the_host_is_reported(built_plugins):
    report = report_of(
        """
        import time
        x = fr.empty(0, device="troubled")
        fr.configure(x.device, race=True)
        time.sleep(1)
        """,
        FERRULE_PLUGIN_LIBRARY=f"troubled={built_plugins / 'troubled.so'}",
    )
    assert "ThreadSanitizer: data race" in report
    assert "run_commands" in report
