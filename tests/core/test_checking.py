"""Checking mode, on the NPU simulator and on a plugin whose results are subtly wrong."""

import json

import numpy as np
import pytest

import ferrule as fr
from ferrule._cli import builtin_network
from support import run_ferrule, run_python
from support.arrays import sample

FAULTY = """
#include <ferrule/engine.h>
#include <ferrule/kernels/activation_kernel.h>
#include <ferrule/kernels/sign_kernel.h>

static float* data(const FrTensor* t) { return (float*)(memory_of(t->buffer) + t->offset); }

/* It loses NaN. */
FrCode fr_relu_kernel(const FrCall* call, FrError* error) {
  for (int64_t i = 0; i < fr_tensor_count(call->inputs[0]); ++i) {
    const float x = data(call->inputs[0])[i];
    data(call->outputs[0])[i] = x > 0 ? x : 0;
  }
  return FR_OK;
}

/* It is a little off for small values. */
FrCode fr_negative_kernel(const FrCall* call, FrError* error) {
  for (int64_t i = 0; i < fr_tensor_count(call->inputs[0]); ++i) {
    data(call->outputs[0])[i] = 1e-9f - data(call->inputs[0])[i];
  }
  return FR_OK;
}

static const FrDType floats[] = {FR_FLOAT32, 0};
static void kernels(FrRegistry* registry) {
  FR_ADD_KERNEL(registry, relu, floats, FR_IN_PLACE);
  FR_ADD_KERNEL(registry, negative, floats, FR_IN_PLACE);
}

/* It takes abs and sigmoid, and computes relu. */
static void declare(FrRegistry* registry) {
  FR_ADD_ENGINE_OP(registry, abs, floats);
  FR_ADD_ENGINE_OP(registry, sigmoid, floats);
}
static FrCode compile(const FrGraph* graph, FrProgram** program, FrError* error) { return FR_OK; }
static FrCode run(FrProgram* program, const FrCall* call, FrError* error) {
  return fr_relu_kernel(call, error);
}
static void destroy(FrDevice* device, FrProgram* program) {}
static FrEngine engine = {FR_ENGINE_SIZE, "careless", declare, NULL, compile, run, destroy};
static const void* find(const char* name, uint32_t version) {
  return strcmp(name, FR_ENGINE_EXTENSION) == 0 ? &engine : NULL;
}
"""


@pytest.fixture
def faulty(site):
    setup = "table.register_kernels = kernels; table.get_extension = find"
    return site.install_level0(setup, code=FAULTY)


@pytest.mark.parametrize("compiled", [False, True])
def test_it_stops_at_the_first_op_that_differs_and_saves_its_inputs(faulty, tmp_path, compiled):
    def f(x):
        return fr.nn.relu(fr.nn.relu(x[:1]) + x)

    f, x = fr.compile(f) if compiled else f, fr.asarray([1.0, np.nan], device=faulty)
    with (
        fr.fallback("allow"),
        fr.checking(folder=tmp_path / "new"),
        pytest.raises(fr.MismatchError) as caught,
    ):
        f(x)
    assert f"relu on custom:{faulty}:0 disagrees" in str(caught.value)
    assert "1 of 2 elements; the first, at (1,), is 0.0 but should be nan" in str(caught.value)
    assert list((tmp_path / "new").iterdir()) == [caught.value.path]
    with np.load(caught.value.path) as saved:
        np.testing.assert_array_equal(saved["input0"], [2, np.nan])
        np.testing.assert_array_equal(saved["actual0"], [2, 0])
        assert json.loads(saved["call"].item())["op"] == "relu"
    with fr.fallback("allow"):
        assert f(x).tolist() == [2, 0]


def test_a_small_element_is_judged_by_its_own_size_and_as_it_was_before(faulty, tmp_path):
    x = fr.asarray([1e6, 1.0], device=faulty)
    with fr.checking(folder=tmp_path):
        fr._core.ops.negative(x, out=x)
        with pytest.raises(fr.MismatchError, match=r"negative.*at \(1,\)"):
            -fr.asarray([1e6, 1e-6], device=faulty)
        with fr.checking(epsilons=1e5):
            -fr.asarray([1e6, 1e-6], device=faulty)


def test_an_engine_is_checked_as_a_whole(faulty, tmp_path):
    x = fr.asarray([1.0, 2.0], device=faulty)
    with fr.checking(folder=tmp_path):
        assert fr.compile(lambda x: abs(abs(x)))(x).tolist() == [1, 2]
        with pytest.raises(fr.MismatchError, match="engine careless, running abs, sigmoid,"):
            fr.compile(lambda x: fr.nn.sigmoid(abs(x)))(x)


def test_a_folder_that_cannot_be_written_does_not_hide_the_finding(faulty, tmp_path):
    (tmp_path / "file").touch()
    with (
        fr.checking(folder=tmp_path / "file"),
        pytest.raises(fr.MismatchError, match="not be saved"),
    ):
        fr.nn.relu(fr.asarray([np.nan], device=faulty))


def test_a_sound_device_raises_no_false_alarm(tmp_path):
    values = sample(200_000)
    x, twice = fr.asarray(values, device="npu"), fr.asarray([1, 1], device="npu")
    arrays = builtin_network.seeded_arrays("npu")
    with fr.checking(folder=tmp_path), fr.fallback("allow"):
        for forward in (builtin_network.forward, fr.compile(builtin_network.forward)):
            forward(arrays)
        fr.compile(lambda x: fr.nn.relu(x @ arrays["classifier"][:8] + 1))(x[None, :8])
        fr.sum(fr.concat([x, -x[::-1]])), x @ fr.roll(x, 1), fr.log(x), fr.sort(x)
        fr.astype(x * 1e30, fr.int64), fr.cumulative_sum(x[:100]), x // 0.3
        x[twice] = x[:2]
        fr.sum(fr.asarray([3e38, 3e38, -3e38], device="npu"))
        cancelling = fr.concat([x[:150], -x[149::-1] * 1.0000001])[:, None]
        fr.compile(lambda x: x @ cancelling + 1e-3)(fr.ones((1, 300), device="npu"))
    assert list(tmp_path.iterdir()) == []


def test_the_environment_and_the_command_line_turn_it_on(faulty, tmp_path):
    script = f"fr.nn.relu(fr.asarray([np.nan], device={faulty!r}))"
    result = run_python(script, check=False, FERRULE_CHECK=tmp_path / "found")
    assert "MismatchError" in result.stderr
    assert len(list((tmp_path / "found").iterdir())) == 1
    result = run_ferrule("run", "--device", "npu", "--check")
    assert (result.returncode, "agrees with the CPU" in result.stdout) == (0, True)
    assert run_ferrule("run", "--device", "cpu", "--check").returncode == 2
