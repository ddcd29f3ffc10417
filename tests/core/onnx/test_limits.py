"""Models past a limit are refused before they cost time or memory."""

import signal
import threading
import tracemalloc

import numpy as np
import onnx
import pytest

import ferrule as fr
from ferrule.onnx._limits import MAX_DEPTH
from ferrule.onnx._ops import control_flow
from support.models import save_linear_model, save_text_model

CALL = "(float[1] x) => (y) { y = local.F0(x) }"


def functions(bodies):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    return " ".join(f"{header} F{n}(x) => (y) {{ {body} }}" for n, body in enumerate(bodies))


def test_functions_may_nest_up_to_the_limit(path):
    def chain(depth):
        bodies = [f"y = local.F{n + 1}(x)" for n in range(depth - 1)] + ["y = Neg(x)"]
        return fr.onnx.load(save_text_model(path, CALL, functions=functions(bodies)))

    assert chain(MAX_DEPTH).run({"x": [2]})["y"].tolist() == [-2]
    for depth in (MAX_DEPTH + 1, 2000):
        with pytest.raises(fr.ModelError, match=f"limit of {MAX_DEPTH} levels"):
            chain(depth)


def test_subgraphs_may_nest_up_to_the_limit(path):
    def nested(depth):
        nodes = "y0 = Neg(x)"
        for n in range(depth):
            nodes = f"""y{n + 1} = If(c) <
                then_branch = a() => (y{n}) {{ {nodes} }},
                else_branch = b() => (z) {{ z = Abs(x) }}>"""
        return fr.onnx.load(
            save_text_model(path, f"(float[1] x, bool c) => (y{depth}) {{ {nodes} }}")
        )

    assert nested(MAX_DEPTH).run({"x": [2], "c": True})[f"y{MAX_DEPTH}"].tolist() == [-2]
    with pytest.raises(fr.ModelError, match=f"limit of {MAX_DEPTH} levels"):
        nested(MAX_DEPTH + 1)


@pytest.mark.parametrize("bodies", [["y = local.F0(x)"], ["y = local.F1(x)", "y = local.F0(x)"]])
def test_recursion(path, bodies):
    with pytest.raises(fr.ModelError, match="the function F0 calls itself"):
        fr.onnx.load(save_text_model(path, CALL, functions=functions(bodies)))


def test_functions_that_expand_exponentially(path):
    bodies = [f"a = local.F{n}(x) b = local.F{n}(a) y = local.F{n}(b)" for n in range(1, 22)]
    with pytest.raises(fr.ModelError, match="limit of 500,000 nodes"):
        fr.onnx.load(save_text_model(path, CALL, functions=functions([*bodies, "y = Neg(x)"])))


def loop_model(path, outputs, results, nodes):
    graph = f"""(float[n] x, int64 rounds) => (y{outputs})
        <bool yes = {{1}}, int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
        y{outputs} = Loop(rounds, yes, x)
            <body = step(int64 i, bool c, float[n] s) => (d, t{results})
            {{ d = Identity(c) t = Neg(s) {nodes} }}>
    }}"""
    return fr.onnx.load(save_text_model(path, graph))


def test_an_endless_loop_can_be_interrupted(path):
    model = loop_model(path, "", "", "")
    model.run({"x": [1], "rounds": 2})
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        timer.start()
        model.run({"x": [1], "rounds": 2**63 - 1})
    assert model.run({"x": [1], "rounds": 3})["y"].tolist() == [-1]


@pytest.mark.parametrize("scanned", [("", "", ""), (", z", ", u", "u = Abs(t)")])
def test_a_loop_keeps_no_object_for_each_iteration(path, scanned):
    model = loop_model(path, *scanned)

    def peak(rounds):
        tracemalloc.start()
        try:
            model.run({"x": [1], "rounds": rounds})
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)
    assert peak(2000) - peak(500) < 20 * 1500


def test_a_loop_keeps_only_the_part_of_a_tensor_that_it_collects(target, path, monkeypatch):
    model, x = loop_model(path, ", z", ", u", "u = Slice(t, zero, one)"), np.ones(2**16, "f4")
    live = [fr.memory_stats().live]

    def stack_at_the_end(results):
        live.append(fr.memory_stats().live)
        return fr.stack(results)

    monkeypatch.setattr(control_flow, "stack", stack_at_the_end)
    assert model.run({"x": x, "rounds": 100})["z"].tolist() == [[-1], [1]] * 50
    assert live[1] - live[0] < 10 * x.nbytes


def test_a_weight_that_claims_to_be_huge(path):
    model = onnx.load(save_linear_model(path))
    model.graph.initializer[0].dims[1] = 2**40
    onnx.save(model, path)
    with pytest.raises(fr.ModelError, match="limit of 32 GiB"):
        fr.onnx.load(path)


@pytest.mark.parametrize("is_input", [False, True], ids=["in a plan", "outside"])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = ConstantOfShape(pair)",
        "y = ConstantOfShape<value = int64[1] {1}>(pair)",
        "y = Expand(x, pair)",
        "y = Tile(x, pair)",
        "pads = Concat<axis = 0>(pair, pair) y = Pad(x, pads)",
        'pads = Concat<axis = 0>(pair, pair) y = Pad<mode = "edge">(x, pads)',
        "y = Resize(x, , , pair)",
        "n = ReduceProd<keepdims = 0>(pair) y = Range(one, n, one)",
        "n = ReduceProd(pair) two = Concat<axis = 0>(x, x) y = OneHot(x, n, two)",
        "{line} y = Add(column, row)",
        "{line} y = MatMul(column, row)",
        "{line} y = Gather<axis = 1>(column, row)",
        '{line} a = Cast<to = 1>(row) y = Einsum<equation = "ij,kl->jl">(a, a)',
        "y = RandomNormal<shape = [1000000, 1000000]>()",
        "a = Unsqueeze(x, zero) b = Unsqueeze(a, zero) y = Conv<pads=[999999,999999,0,0]>(b, b)",
    ],
)
def test_a_result_that_would_be_huge(path, nodes, is_input):
    line = """n = ReduceMax<keepdims = 0>(pair) line = Range(one, n, one)
        row = Unsqueeze(line, zero) column = Transpose(row)"""
    pair = "int64[2] pair = {1000000, 1000000}"
    graph = f"""(float[1, 1] x{", " + pair if is_input else ""}) => (y)
        <int64 one = {{1}}, int64[1] zero = {{0}}{"" if is_input else ", " + pair}>
        {{ {nodes.replace("{line}", line)} }}"""
    model = fr.onnx.load(save_text_model(path, graph))
    given = {"pair": np.int64([10**6, 10**6])} if is_input else {}
    with pytest.raises(fr.ModelError, match=r"node 'y': a tensor .* limit of 32 GiB"):
        model.run({"x": [[1]], **given})
