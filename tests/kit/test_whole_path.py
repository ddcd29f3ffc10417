"""From `pip install` to a model on a vendor's device, in an environment that holds nothing else."""

import json
import os
import sys
import sysconfig

import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node

from support import ROOT, run
from support.models import save_model

ON_BOTH_DEVICES = """
import sys
import numpy as np
import ferrule as fr

assert fr.__file__.startswith(sys.prefix)
x = fr.asarray(np.load("x.npy"), device="custom:npu")
for device in ("custom:acme", "custom:npu"):
    with fr.fallback("allow"), fr.profile() as profile:
        y = fr.onnx.load("model.onnx", device=device).run({"x": x.to_device(device)})["y"]
    assert str(y.device) == f"{device}:0"
    assert any(each.route == "kernel" and each.device == str(y.device) for each in profile.records)
    assert bool(profile.fallbacks) == (device == "custom:acme")
    np.save(device.removeprefix("custom:"), y.numpy())
"""


@pytest.fixture
def ferrule_wheel(tmp_path):
    """A wheel from the objects that `make` has compiled."""
    options = "--no-deps", "--no-build-isolation", "--config-settings=build-dir=build/dev"
    run(sys.executable, "-m", "pip", "wheel", *options, "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    return wheel


def save_network(folder):
    """Return what onnxruntime gives for x.npy."""
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in [(2, 3, 8, 8), (4, 3, 3, 3)])
    nodes = [
        make_node("Conv", ["x", "w"], ["features"]),
        make_node("Softmax", ["features"], ["shares"]),
        make_node("Sub", ["shares", "tenth"], ["centred"]),
        make_node("Relu", ["centred"], ["y"]),
    ]
    constants = {"w": w, "tenth": np.float32(0.1)}
    model = save_model(folder / "model.onnx", nodes, {"x": x.shape}, ["y"], constants)
    np.save(folder / "x.npy", x)
    return onnxruntime.InferenceSession(model).run(None, {"x": x})[0]


def test_new_build_audit_install_conform_and_run(ferrule_wheel, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    path = os.pathsep.join([str(tmp_path / "venv/bin"), os.defpath])

    def sh(command):
        return run("sh", "-c", command, cwd=tmp_path, PATH=path, PYTHONPATH="", WHEEL=ferrule_wheel)

    sh('pip install --no-compile "$WHEEL[kit,onnx]"')
    sh("ferrule new acme")
    sh("cd ferrule-acme && pip wheel . --wheel-dir dist")  # Isolated, so it cannot see Ferrule.
    platform = sysconfig.get_platform().replace("-", "_")
    built = [wheel.name for wheel in (tmp_path / "ferrule-acme/dist").iterdir()]
    assert built == [f"ferrule_acme-0.1.0-py3-none-{platform}.whl"]
    sh("ferrule audit ferrule-acme/dist/*.whl")
    sh("pip install ferrule-acme/dist/*.whl")

    plugins = json.loads(sh("ferrule doctor --json").stdout)["plugins"]
    assert sorted(plugin["name"] for plugin in plugins) == ["cpu", "custom:acme", "custom:npu"]
    assert all(plugin["library"].startswith(str(tmp_path)) for plugin in plugins)
    conformance = json.loads(sh("ferrule conform custom:acme --json -").stdout)
    assert conformance["level"] == 0
    assert any("relu" in c["id"] and c["status"] == "passed" for c in conformance["cases"])
    assert "3 passed" in sh("cd ferrule-acme && pytest").stdout

    expected = save_network(tmp_path)
    (tmp_path / "both.py").write_text(ON_BOTH_DEVICES)
    sh("python both.py")
    for device in ("acme", "npu"):
        np.testing.assert_allclose(np.load(tmp_path / f"{device}.npy"), expected, atol=1e-5)
