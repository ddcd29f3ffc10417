"""An engine's `select`: the groups that it gets, its answer as a guard, and wrong answers."""

import json

import numpy as np
import onnx
import pytest

import ferrule as fr
from ferrule._core import ops
from support import run_ferrule
from support.quantized_models import quantize_static
from support.symbolic import counted

ENGINE = "int8_layers"
MOST_ROWS = 64  # As in the plugin.

rng = np.random.default_rng(0)
W = rng.integers(-128, 128, (12, 12)).astype(np.int8)


@pytest.fixture
def qdq(site, built_plugins):
    return site.install(built_plugins / "qdq.so")


@pytest.fixture
def faulty(site, built_plugins, monkeypatch):
    def with_fault(fault):
        monkeypatch.setenv("SEEDED_FAULT", fault)
        return site.install(built_plugins / "faulty.so")

    return with_fault


class Layer:
    """A QDQ product. Its sums are divided by an odd number, so that none is near a tie."""

    def __init__(self, device, out_scale=301.0):
        self.w, self.zero = (fr.asarray(x, device=device) for x in (W, np.int8(0)))
        self.one, self.scale = (fr.asarray(np.float32(x), device=device) for x in (1, out_scale))
        self.out_scale = out_scale

    def dequantize(self, codes):
        return ops.dequantize(codes, self.one, self.zero)

    def __call__(self, x):
        return ops.quantize(self.dequantize(x) @ self.dequantize(self.w), self.scale, self.zero)

    def expected(self, x):
        return np.rint(x.astype(int) @ W / self.out_scale).clip(-128, 127).astype(np.int8)


def codes(rows):
    return rng.integers(-128, 128, (rows, 12)).astype(np.int8)


def launches(function, *arguments):
    function(*arguments)
    with fr.fallback("error"), fr.profile() as profile:
        result = function(*arguments)
    return result, [record.op for record in profile.records]


def test_adjacent_groups_are_one_launch_with_integer_weights(qdq):
    layer, x = Layer(qdq), codes(5)
    compiled = fr.compile(lambda x: layer(layer(x)))
    result, launched = launches(compiled, fr.asarray(x, device=qdq))
    assert launched == [ENGINE]
    assert result.tolist() == layer.expected(layer.expected(x)).tolist()
    explanation = compiled.explain(fr.asarray(x, device=qdq))
    group = ["dequantize", "dequantize", "matmul", "quantize"]
    assert [node.op for node in explanation.nodes] == group * 2
    assert ENGINE in str(explanation)


def test_a_float_product_beside_a_group_stays_with_the_kernels(qdq):
    layer, x = Layer(qdq), codes(5)

    def f(x):
        return layer(x), layer.dequantize(x) @ w

    w = fr.asarray(W.astype(np.float32), device=qdq)
    (quantized, product), launched = launches(fr.compile(f), fr.asarray(x, device=qdq))
    assert launched.count(ENGINE) == launched.count("dequantize") == launched.count("matmul") == 1
    assert quantized.tolist() == layer.expected(x).tolist()
    assert product.tolist() == (x.astype(int) @ W).tolist()


def test_a_node_between_two_groups_separates_them(qdq):
    layer, x = Layer(qdq), codes(5)

    def f(x):
        return layer(
            ops.quantize(fr.abs(layer.dequantize(layer(x))), layer.scale / 301, layer.zero)
        )

    result, launched = launches(fr.compile(f), fr.asarray(x, device=qdq))
    assert launched[0] == launched[-1] == ENGINE
    hidden = np.abs(layer.expected(x).astype(int)).clip(0, 127)
    assert result.tolist() == layer.expected(hidden).tolist()


def test_select_can_read_a_scale_that_is_not_folded_yet(qdq):
    def engine_runs(sign):
        layer, x = Layer(qdq, 301.0 * sign), codes(5)
        half = layer.scale / 2

        def f(x):
            y = layer.dequantize(x) @ layer.dequantize(layer.w)
            return ops.quantize(y, half + half, layer.zero)

        result, launched = launches(fr.compile(f), fr.asarray(x, device=qdq))
        assert result.tolist() == layer.expected(x).tolist()
        return ENGINE in launched

    assert (engine_runs(1), engine_runs(-1)) == (True, False)


def test_writing_to_a_constant_that_select_read_asks_again(qdq):
    layer, x = Layer(qdq), codes(5)
    compiled = fr.compile(layer)
    assert launches(compiled, fr.asarray(x, device=qdq))[1] == [ENGINE]
    layer.scale[...] = layer.out_scale = -301.0
    result, launched = launches(compiled, fr.asarray(x, device=qdq))
    assert ENGINE not in launched
    assert result.tolist() == layer.expected(x).tolist()


def test_a_group_of_constants_is_folded(qdq):
    layer, x = Layer(qdq), codes(12)
    compiled = fr.compile(lambda x: layer.dequantize(x) + layer.dequantize(layer(layer.w)))
    result, launched = launches(compiled, fr.asarray(x, device=qdq))
    assert ENGINE not in launched
    assert result.tolist() == (x.astype(int) + layer.expected(W)).tolist()


def test_the_answer_is_a_guard(qdq):
    layer = Layer(qdq)
    compiled, traces = counted(lambda x: layer(x), dynamic={"x": [0]})
    for rows, count in [(5, 1), (MOST_ROWS, 1), (MOST_ROWS + 1, 2), (90, 2), (7, 2)]:
        x = codes(rows)
        result, launched = launches(compiled, fr.asarray(x, device=qdq))
        assert result.tolist() == layer.expected(x).tolist()
        assert (launched == [ENGINE], len(traces)) == (rows <= MOST_ROWS, count)


def test_select_is_not_asked_when_engines_or_its_ops_are_off(qdq):
    layer, x = Layer(qdq), fr.asarray(codes(5), device=qdq)
    assert ENGINE not in launches(fr.compile(layer, disable_passes=["engines"]), x)[1]
    with fr.disable_kernels(qdq, "matmul"), fr.fallback("allow"), fr.profile() as profile:
        fr.compile(layer)(x)
    assert ENGINE not in [record.op for record in profile.records]


def test_a_group_that_fails_to_compile_runs_as_its_nodes(qdq, monkeypatch):
    monkeypatch.setenv("SEEDED_FAULT", "engine-fails-to-compile")
    layer, x = Layer(qdq), codes(5)
    with pytest.warns(fr.EngineWarning, match="the unit is busy; its 4 nodes run without it"):
        result = fr.compile(layer)(fr.asarray(x, device=qdq))
    assert result.tolist() == layer.expected(x).tolist()


def test_checking_mode_lets_a_group_break_a_tie_the_other_way(qdq):
    layer, x = Layer(qdq), codes(MOST_ROWS)
    layer.one[...] = 0.1
    layer.scale[...] = 0.1 * 0.1 * 2
    x[:, 1:], x[:, 0] = 0, x[:, 0] % 3  # Every odd sum is a tie.
    x = fr.asarray(x, device=qdq)
    with fr.checking() as check:
        result = fr.compile(layer)(x)
    assert check.calls == 1
    assert np.abs(result.numpy().astype(int) - layer(x).numpy()).max() == 1


def test_checking_mode_finds_a_wrong_group(qdq, monkeypatch):
    monkeypatch.setenv("SEEDED_FAULT", "engine-has-one-scale")
    layer = Layer(qdq)
    scales = fr.asarray(np.linspace(1, 2, 12, dtype=np.float32), device=qdq)

    def f(x):
        y = layer.dequantize(x) @ ops.dequantize(layer.w, scales, layer.zero)
        return ops.quantize(y, layer.scale, layer.zero)

    with pytest.raises(fr.MismatchError, match=f"the engine {ENGINE}"), fr.checking():
        fr.compile(f)(fr.asarray(codes(5), device=qdq))


def convolutions(path):
    """Two layers, as onnxruntime's tool quantizes them."""
    weights = {"w1": (6, 3, 3, 3), "b1": (6,), "w2": (4, 6, 3, 3), "b2": (4,)}
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19]>
        net (float[1, 3, 8, 8] x) => (float[1, 4, 6, 6] y) {
            sums = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
            hidden = Relu(sums)
            y = Conv(hidden, w2, b2)
        }""")
    for name, shape in weights.items():
        values = rng.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path / "float.onnx")
    feeds = {"x": rng.standard_normal((1, 3, 8, 8), np.float32)}
    return quantize_static(path / "float.onnx", path / "qdq.onnx", [feeds], per_channel=True), feeds


def test_the_layers_of_a_qdq_file_reach_the_engine_as_groups(qdq, tmp_path):
    path, feeds = convolutions(tmp_path)
    with fr.fallback("error"):
        result, launched = launches(fr.onnx.load(path, device=qdq).run, feeds)
    assert launched == ["to_device", "quantize", ENGINE, "dequantize"]
    expected = fr.onnx.load(path, device="cpu").run(feeds)["y"].numpy()
    step = np.diff(np.unique(expected)).min()
    assert np.abs(result["y"].numpy() - expected).max() <= 1.01 * step


def multiply_add(x):
    return x * x + x


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("select-fails", "the matcher gave up"),
        ("select-past-the-end", "a group has node 2, but the graph has 2 nodes"),
        ("select-backwards", r"no later node of its group reads node 1 \(add\)"),
        ("select-repeats-a-node", r"a group has node 1 \(add\) twice"),
        ("select-nothing", "a group has no nodes"),
        ("select-twice", r"two groups end with node 1 \(add\)"),
    ],
)
def test_a_wrong_answer_is_a_warning_and_claims_still_counts(faulty, fault, reason):
    x = fr.asarray([1.0, 2.0], device=faulty(fault))
    compiled = fr.compile(multiply_add)
    with pytest.warns(fr.EngineWarning, match=f"failed to select: .*{reason}"):
        compiled(x)
    result, launched = launches(compiled, x)
    assert (result.tolist(), launched) == ([2, 6], ["interpreter"])


def test_two_answers_for_one_graph_are_an_error(faulty):
    x = fr.asarray([1.0, 2.0], device=faulty("select-changes-its-mind"))
    with pytest.raises(fr.DeviceError, match=r"two answers .* selects the same groups"):
        fr.compile(multiply_add, dynamic={"x": [0]})(x)


def test_groups_and_claimed_nodes_share_a_subgraph(faulty):
    def f(x):
        square = x * x
        return (square + x) * square

    x = fr.asarray([1.0, 2.0], device=faulty(""))
    compiled = fr.compile(f)
    result, launched = launches(compiled, x)
    assert (result.tolist(), launched) == ([2, 24], ["interpreter"])
    # The group has its own copy of the square.
    assert sorted(node.op for node in compiled.explain(x).nodes) == ["add"] + ["multiply"] * 3


@pytest.mark.parametrize(
    ("fault", "failed"),
    [
        ("", set()),
        ("engine-drops-the-bias", {"conv", "chain"}),
        ("engine-has-one-scale", None),
    ],
)
def test_conform_runs_each_qdq_network_on_the_engine(qdq, fault, failed):
    result = run_ferrule("conform", qdq, "--only", "engine/qdq", "--json", "-", SEEDED_FAULT=fault)
    statuses = {case["id"]: case["status"] for case in json.loads(result.stdout)["cases"][1:]}
    assert len(statuses) == 12
    for case_id, status in statuses.items():
        is_wrong = failed is None or case_id.rpartition("/")[2] in failed
        assert status == ("failed" if is_wrong else "passed"), case_id
