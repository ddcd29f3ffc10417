import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

import ferrule as fr
from support.plugins import SOURCES, Site, cmake_build, compile_level1_abi_1_0

# SciPy reads this when it is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

# The tests run in a process for each core, so an idle thread that spins takes a core from another.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# The tests measure Ferrule alone, as if the onnxruntime extra were absent, so that no gap in a
# converter hides behind it. `with_onnxruntime` undoes this.
os.environ["FERRULE_ONNXRUNTIME"] = "0"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# A shell's background job ignores Ctrl-C, and the tests that send one would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# With TEST_DEVICE=cuda, the tests that run on each kind of device run on that one alone.
CHOSEN_DEVICE = os.environ.get("TEST_DEVICE", "").split()

DOT = f"""#!/bin/sh
exec "{sys.executable}" -c '
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1].removeprefix("-T"), prog="dot"))
' "$@"
"""


@pytest.fixture(scope="session", autouse=True)
def graphviz(tmp_path_factory):
    """Puts `dot` on the path. pygraphviz's wheel has Graphviz's libraries, but not that program."""
    dot = tmp_path_factory.mktemp("graphviz") / "dot"
    dot.write_text(DOT)
    dot.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(dot.parent), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def level0(tmp_path_factory):
    """A device whose plugin has the six required functions and nothing else."""
    site = Site(tmp_path_factory.mktemp("level0"))
    name = site.install_level0()
    sys.path.append(str(site.path))
    device = fr.empty(0, device=name).device
    sys.path.remove(str(site.path))
    return device


@pytest.fixture(scope="session")
def level1_abi_1_0(tmp_path_factory):
    """A device with the 32 primitives and no engine, built against ABI 1.0's frozen headers."""
    site = Site(tmp_path_factory.mktemp("level1"))
    name = site.install(compile_level1_abi_1_0(site.path))
    sys.path.append(str(site.path))
    device = fr.empty(0, device=name).device
    sys.path.remove(str(site.path))
    return device


@pytest.fixture(params=CHOSEN_DEVICE or ["cpu", "npu", "level1_abi_1_0"])
def strict_device(request):
    """Each kind of device that runs whole networks, with fallback set to "error"."""
    with fr.fallback("error"):
        yield (
            request.getfixturevalue(request.param)
            if request.param == "level1_abi_1_0"
            else fr.empty(0, device=request.param).device
        )


@pytest.fixture(params=CHOSEN_DEVICE or ["cpu", "npu", "level0"])
def device(request):
    """Each kind of device, with fallback allowed."""
    with fr.fallback("allow"):
        yield (
            request.getfixturevalue("level0")
            if request.param == "level0"
            else fr.empty(0, device=request.param).device
        )


@pytest.fixture
def with_onnxruntime(monkeypatch):
    """Lets onnxruntime run what Ferrule cannot convert, in this process and its children."""
    monkeypatch.delenv("FERRULE_ONNXRUNTIME")


@pytest.fixture
def policy(device):
    """Gives the fallback policy for a dtype: the NPU must keep level 1's dtypes to itself."""

    def for_dtype(dtype, may_fall_back=False):
        stays = "npu" in str(device) and dtype in ("bool", "int64", "float32") and not may_fall_back
        return fr.fallback("error" if stays else "allow")

    return for_dtype


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A place to install plugins, which this process and its children see."""
    site = Site(tmp_path / "site")
    monkeypatch.syspath_prepend(site.path)
    monkeypatch.setenv("PYTHONPATH", str(site.path))
    return site


@pytest.fixture(scope="session")
def built_plugins(tmp_path_factory):
    build = tmp_path_factory.mktemp("plugins")
    cmake_build(SOURCES, build)
    return build


@pytest.fixture
def troubled(site, built_plugins):
    """The name of a new NPU simulator that takes options for delays and faults."""
    return site.install(built_plugins / "troubled.so")


@pytest.fixture
def picky(site, built_plugins):
    """The name of a plugin whose kernels declare no strides and no aliasing."""
    return site.install(built_plugins / "picky.so")
