from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch.nn import functional

from ferrule._cli import builtin_network, main
from support import ROOT, run_ferrule
from support.arrays import assert_close
from support.models import save_linear_model

BUILT_IN_OPS = {"conv", "conv_transpose", "relu", "matmul", "softmax"}


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def rows(output):
    return {line.split()[0]: line for line in output.splitlines() if " float32  " in line}


def test_the_built_in_network_matches_torch(device):
    arrays = builtin_network.seeded_arrays(device)
    t = {name: torch.tensor(array.numpy(), dtype=torch.float64) for name, array in arrays.items()}
    x = functional.conv2d(t["images"], t["down"], stride=2, padding=1).relu()
    x = functional.conv_transpose2d(x, t["up"], t["up_bias"], stride=2, padding=1).relu()
    expected = (x.flatten(1) @ t["classifier"]).softmax(-1).numpy()
    assert_close(builtin_network.forward(arrays)["probabilities"], expected, "float32", 32)


def test_run_shows_each_op_on_the_npu():
    result = run_ferrule("run", "--device", "custom:npu", FERRULE_FALLBACK="error")
    assert (result.returncode, result.stderr) == (0, "")
    assert rows(result.stdout).keys() == BUILT_IN_OPS
    assert all("custom:npu:0" in row for row in rows(result.stdout).values())
    assert "simulator" in result.stdout
    assert "matches the CPU's" in result.stdout


def test_a_level_0_plugin_runs_the_built_in_network_through_fallback(site):
    result = run_ferrule("run", "--device", site.install_level0())
    assert result.returncode == 0
    assert {op for op, row in rows(result.stdout).items() if "fallback" in row} == BUILT_IN_OPS
    assert "matches the CPU's" in result.stdout
    assert len(result.stderr.splitlines()) == len(BUILT_IN_OPS)


def test_run_fails_on_a_device_that_computes_wrongly(site):
    code = """
        #include <ferrule/kernels/activation_kernel.h>
        FrCode fr_relu_kernel(const FrCall* call, FrError* error) {
          memset(memory_of(call->outputs[0]->buffer), 0, 4 * fr_tensor_count(call->outputs[0]));
          return FR_OK;
        }
        static void add_relu(FrRegistry* registry) {
          FR_ADD_KERNEL(registry, relu, ((FrDType[]){FR_FLOAT32, 0}), 0);
        }
    """
    result = invoke(
        "run", "--device", site.install_level0("table.register_kernels = add_relu", code=code)
    )
    assert result.exit_code == 1
    assert "differs from the CPU's" in result.stderr


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_linear_model(tmp_path / "model.onnx")
    np.save("x.npy", np.asfortranarray([[1, 1, 1], [-1, 0, 0]], ">f4"))
    (tmp_path / "notes.txt").write_text("1, 2, 3")
    (tmp_path / "torn.npy").write_bytes((tmp_path / "x.npy").read_bytes().replace(b"}", b" "))


def test_run_takes_inputs_from_files_and_saves_outputs(files):
    result = invoke(
        "run", "model.onnx", "--device", "npu", "--input", "x=x.npy", "--output", "y.npz"
    )
    assert result.exit_code == 0
    with np.load("y.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"y": [[6, 0], [0, 1]]}


def test_run_without_inputs_says_that_it_makes_samples(files):
    result = invoke("run", "model.onnx")
    assert result.exit_code == 0
    assert "Input 'x': a sample, float32 (1, 3)" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("--device custom:npx", 2, "did you mean 'custom:npu'"),
        ("absent.onnx", 1, "absent.onnx"),
        ("notes.txt", 1, "not an ONNX model"),
        ("model.onnx --input z=x.npy", 1, "unknown input 'z'"),
        ("model.onnx --input x=absent.npy", 1, "absent.npy"),
        ("model.onnx --input x=notes.txt", 1, "as a .npy file"),
        ("model.onnx --input x=torn.npy", 1, "as a .npy file"),
        ("model.onnx --input x=~nobody-here/x.npy", 1, "as a .npy file"),
        ("model.onnx --output absent/y.npz", 1, "cannot write"),
        ("model.onnx --input x.npy", 2, "NAME=FILE.npy"),
        ("model.onnx --input x=x.npy --input x=x.npy", 2, "twice"),
        ("--input x=x.npy", 2, "needs a MODEL"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(files, arguments, code, message):
    result = invoke("run", *arguments.split())
    assert result.exit_code == code
    assert message in result.stderr


def test_check_headers_is_the_tool(tmp_path):
    assert invoke("check-headers", "--root", ROOT).exit_code == 0
    (tmp_path / "api.h").write_text('#include "funcs/secret.h"\n')
    result = invoke(
        "check-headers", "--root", tmp_path, "--public", "*.h", "--internal", "funcs/**"
    )
    assert result.exit_code == 1
    assert "api.h:1" in result.stdout


@pytest.mark.parametrize("has_model", [False, True])
def test_run_explains_draws_and_traces(files, has_model):
    model = ["model.onnx"] * has_model
    saved = ["--picture", "plan.svg", "--trace", "trace.json"]
    result = invoke("run", *model, "--device", "npu", "--explain", *saved)
    assert result.exit_code == 0
    assert "matmul(" in result.output
    assert "Engine calls:" in result.output
    assert "matmul(" in Path("plan.svg").read_text()
    assert "compute stream" in Path("trace.json").read_text()


def test_run_switches_passes_off():
    assert "fused_conv(" in invoke("run", "--explain").output
    assert "fused_" not in invoke("run", "--explain", "--disable-pass", "conv_activation").output
    result = invoke("run", "--disable-pass", "everything")
    assert (result.exit_code, "no pass 'everything'" in result.output) == (2, True)
