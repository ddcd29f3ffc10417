"""Whole graphs: control flow, functions, and what is inside and outside the plans."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import ferrule as fr
from support.arrays import sample
from support.models import save_linear_model, save_text_model

FUNCTIONS = """
<domain: "local", opset_import: ["": 21, "local": 1]>
Twice <slope> (x, low) => (y) {
    a = local.Leak<rate: float = @slope>(x)
    b = local.Leak(a)
    y = Clip(b, low)
}
<domain: "local", opset_import: ["": 21]>
Leak <rate: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @rate>(x) }
"""

GRAPHS = {
    "functions": """(float[n, 3] x) => (y, z) <float a = {-0.01}> {
        y = local.Twice<slope = 0.25>(x, a)
        z = local.Twice<slope = 2.0>(y)
    }""",
    "nested captures": """(float[n, 3] x) => (y, rows) <int64 three = {3}, float zero = {0}> {
        shape = Shape(x)
        doubled = Add(x, x)
        y, rows = Loop(three, , x) <body = step(int64 i, bool c, float[n, 3] s) => (d, t, row) {
            d = Identity(c)
            total = ReduceSum<keepdims = 0>(s)
            is_low = Less(total, zero)
            t = If(is_low) <
                then_branch = up() => (u) { ones = ConstantOfShape<value = float[1] {2}>(shape)
                                            u = Add(s, ones) },
                else_branch = down() => (v) { e = Abs(doubled) v = Sub(s, e) }>
            row = Gather<axis = 1>(t, i)
        }>
    }""",
    "a while loop that grows": """(float[n, 3] x) => (y) <int64 most = {20}> {
        size = Size(x)
        starts = Less(size, most)
        y = Loop(, starts, x) <body = step(int64 i, bool c, float[m, 3] s) => (d, t) {
            t = Concat<axis = 0>(s, x)
            count = Size(t)
            d = Less(count, most)
        }>
    }""",
    "a loop with no condition that its body ends": """(float[n, 3] x) => (y)
        <int64 many = {9}, int64 two = {2}> {
        y = Loop(many, , x) <body = step(int64 i, bool c, float[n, 3] s) => (d, t) {
            d = Less(i, two)
            t = Add(s, s)
        }>
    }""",
    "many iterations": """(float[n, 3] x) => (y, z) <int64 many = {300}, int64 first = {0}> {
        y, z = Loop(many, , x) <body = step(int64 i, bool c, float[n, 3] s) => (d, t, row) {
            d = Identity(c)
            t = Add(s, x)
            row = Gather(t, first)
        }>
    }""",
    "nodes out of order": """(float[n, 3] x) => (y) {
        y = Sub(z, captured)
        z = If(is_more) <
            then_branch = a() => (float[n, 3] u) { u = Add(captured, x) },
            else_branch = b() => (float[n, 3] v) { v = Sin(x) }>
        is_more = Greater(total, least)
        total = ReduceSum<keepdims = 0>(x)
        least = ReduceMin<keepdims = 0>(x)
        captured = Abs(x)
    }""",
    "a loop of no iterations": """(float[n, 3] x) => (y, z) <int64 none = {0}> {
        y, z = Loop(none, , x) <body = step(int64 i, bool c, float[n, 3] s) => (d, t, float[3] r) {
            d = Identity(c)
            t = Neg(s)
            r = Gather(s, i)
        }>
    }""",
    "a scan across and backwards": """(float[n, 3] x) => (y, z) <int64[1] one = {1}> {
        start = ReduceSum<keepdims = 0>(x, one)
        y, z = Scan(start, x, x) <
            num_scan_inputs = 2, scan_input_axes = [1, -1], scan_input_directions = [0, 1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = step(float[n] s, float[n] a, float[n] b) => (t, u) {
                t = Add(s, a)
                u = Mul(t, b)
            }>
    }""",
    "shapes from data": """(float[n, 3] x) => (y, shape) <float zero = {0}> {
        before = Shape<end = 1>(x)
        positive = Greater(x, zero)
        places = NonZero(positive)
        pairs = Transpose(places)
        values = GatherND(x, pairs)
        after = Shape(values)
        shape = Concat<axis = 0>(before, after)
        y = Expand(values, shape)
    }""",
    "float host inputs from shapes": """(float[n, 3] x) => (y) <float[2] wanted = {12, 6}> {
        shape = Shape(x)
        lengths = Cast<to = 1>(shape)
        scales = Div(wanted, lengths)
        z = Resize(x, , scales)
        y = Mul(z, z)
    }""",
    "sequences": """(float[n, 3] x) => (y, count) <int64 last = {-1}, int64 first = {0}> {
        columns = SplitToSequence<axis = 1, keepdims = 0>(x)
        column = SequenceAt(columns, last)
        longer = SequenceInsert(columns, column, first)
        shorter = SequenceErase(longer)
        out_sequence = Neg(column)
        mapped = SequenceMap(shorter) <body = f(float[n] a) => (float[n] b) {
            b = Add(a, out_sequence)
        }>
        maybe = Optional(mapped)
        again = OptionalGetElement(maybe)
        count = SequenceLength(again)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(again)
    }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_gives_onnxruntimes_results(target, path, name):
    save_text_model(path, GRAPHS[name], functions=FUNCTIONS)
    model, session = fr.onnx.load(path), onnxruntime.InferenceSession(path)
    for seed, rows in enumerate([4, 2, 4]):
        inputs = {"x": np.random.default_rng(seed).standard_normal((rows, 3), np.float32)}
        results = model.run(inputs).values()
        for actual, expected in zip(results, session.run(None, inputs), strict=True):
            assert actual.device is target
            np.testing.assert_allclose(actual.numpy(), expected, 1e-5, 1e-6, strict=True)


def explained(path, name):
    return str(fr.onnx.load(save_text_model(path, GRAPHS[name])).explain({"x": sample((4, 3))}))


def test_explain_shows_what_runs_outside_the_plans_and_why(path):
    text = explained(path, "shapes from data")
    assert "NonZero node 'places' runs outside the plans: the shape of its result depends" in text
    assert (text.count("runs outside"), text.count("Engine calls")) == (1, 2)
    text = explained(path, "nested captures")
    assert text.count("Loop node 'y' runs outside the plans: it is control flow") == 1
    assert "body of Loop node 'y'(" in text
    assert "runs outside" not in explained(path, "float host inputs from shapes")


def test_a_host_input_that_is_a_graph_input_is_read_at_each_run(target, path):
    graph = "(float[6] x, int64[2] s) => (y) { a = Reshape(x, s) y = Neg(a) }"
    model = fr.onnx.load(save_text_model(path, graph))
    for shape in ((2, 3), (3, 2)):
        inputs = {"x": sample(6), "s": shape}
        assert model.run(inputs)["y"].shape == shape
    assert "the host must read 's'" in str(model.explain(inputs))


def calls_in_a_run(model, inputs):
    events = []
    model.run(inputs)
    gc.collect()
    sys.setprofile(lambda *event: events.append(event[1]))
    model.run(inputs)
    sys.setprofile(None)
    return len(events)


def test_a_run_of_one_plan_has_no_python_for_each_node(path):
    def calls(length):
        nodes = " ".join(f"x{n + 1} = Sin(x{n})" for n in range(length))
        model = fr.onnx.load(save_text_model(path, f"(float[2] x0) => (x{length}) {{ {nodes} }}"))
        return calls_in_a_run(model, {"x0": sample(2)})

    assert calls(2) == calls(50) > 0


def test_the_cost_of_a_run_grows_linearly_with_the_outputs(path):
    def calls(count):
        names = [f"y{n}" for n in range(count)]
        nodes = " ".join(f"{name} = Neg(x)" for name in names)
        graph = f"(float[2] x) => ({', '.join(names)}) {{ {nodes} }}"
        return calls_in_a_run(fr.onnx.load(save_text_model(path, graph)), {"x": sample(2)})

    assert calls(200) < 10 * calls(20)


def test_the_plan_of_a_recurrence_does_not_grow_with_the_sequence(target, path):
    graph = """(float[t, 1, 2] x, float[1, 12, 2] w, float[1, 12, 3] r) => (y) {
        y = LSTM<hidden_size = 3>(x, w, r)
    }"""
    model = fr.onnx.load(save_text_model(path, graph))
    session = onnxruntime.InferenceSession(path)

    def nodes(length):
        inputs = {"x": sample((length, 1, 2)), "w": sample((1, 12, 2)), "r": sample((1, 12, 3)) / 4}
        (expected,) = session.run(None, inputs)
        np.testing.assert_allclose(model.run(inputs)["y"].numpy(), expected, 1e-4, 1e-5)
        return len(model.explain(inputs).nodes)

    with fr.fallback("error"), ThreadPoolExecutor(2) as pool:
        assert nodes(17) == nodes(500) < 20
        assert len(set(pool.map(nodes, [32, 33, 32, 33]))) == 1


def test_softmax_in_float16_is_within_three_units_in_the_last_place(target, path):
    model = fr.onnx.load(save_text_model(path, "(float16[n, m] x) => (y) { y = Softmax(x) }"))
    x = np.random.default_rng(0).normal(0, 4, (200, 64)).astype(np.float16)
    weights = np.exp(x.astype(np.float64))
    expected = weights / weights.sum(axis=1, keepdims=True)
    errors = np.abs(model.run({"x": x})["y"].numpy() - expected)
    assert (errors / np.spacing(expected.astype(np.float16))).max() < 3


def test_passes_can_be_switched_off(path):
    def ops(**options):
        model = fr.onnx.load(save_linear_model(path), "cpu", **options)
        return [node.op for node in model.explain({"x": sample((2, 3))}).nodes]

    assert ops() == ["fused_matmul"]
    assert ops(disable_passes=fr._graph.PASS_NAMES) == ["matmul", "relu"]
    with pytest.raises(fr.ArgumentError, match="nonsense"):
        ops(disable_passes=["nonsense"])


def test_results_from_outside_the_plans_are_the_callers_own(target, path):
    graph = """(int64[1] s, float[2] x) => (a, b, c, d) <float[2] w = {1, 2}> {
        a = Reshape(w, s) b = Reshape(x, s) c = Identity(b) d = Expand(w, s)
    }"""
    model, x = fr.onnx.load(save_text_model(path, graph)), fr.asarray([3, 4], dtype=fr.float32)
    for _ in range(2):
        results = model.run({"s": [2], "x": x}).values()
        for result in results:
            result += 1
        assert [result.tolist() for result in results] == [[2, 3], [4, 5], [4, 5], [2, 3]]


def test_threads_share_a_model(target, path):
    model = fr.onnx.load(save_text_model(path, GRAPHS["a while loop that grows"]))

    def rows_after(rows):
        return model.run({"x": sample((rows, 3))})["y"].shape[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rows_after, [1, 2, 3, 4] * 4)) == [7, 8, 9, 8] * 4


def test_an_op_in_numpy_is_fallback(path):
    model = fr.onnx.load(save_text_model(path, "(float[3] x) => (y) { y = Unique(x) }"), "npu")
    with fr.fallback("error"), pytest.raises(fr.FallbackError, match="Unique"):
        model.run({"x": [2, 1, 2]})
    with fr.fallback("allow"), fr.profile() as profile:
        model.run({"x": [2, 1, 2]})
    assert [(x.op, x.device, x.calls) for x in profile.fallbacks] == [("Unique", "custom:npu:0", 1)]


@pytest.mark.parametrize(
    ("node", "mean", "spread"),
    [
        ("RandomUniform<shape = [4000], low = 1.0, high = 3.0{}>()", 2, 3**-0.5),
        ("RandomNormalLike<mean = 1.0, scale = 2.0{}>(x)", 1, 2),
        ("Bernoulli<dtype = 7{}>(x)", 0.2, 0.4),
        ("Multinomial<sample_size = 4000{}>(logits)", 0.75, 0.433),
        ("Dropout(x, ratio, yes)", 0.2, 0.1),
    ],
)
def test_random_ops_draw_afresh_at_each_run(target, path, node, mean, spread):
    def two_runs(seed):
        graph = f"""(float[4000] x) => (y)
            <float[1, 2] logits = {{0, 1.0986}}, float ratio = {{0.2}}, bool yes = {{1}}>
            {{ y = {node.format(seed)} }}"""
        model = fr.onnx.load(save_text_model(path, graph))
        return np.array([model.run({"x": [0.2] * 4000})["y"].numpy() for _ in range(2)])

    first, second = two_runs("")
    assert not np.array_equal(first, second)
    np.testing.assert_allclose([first.mean(), first.std()], [mean, spread], atol=spread / 8)
    if "{}" in node:
        seeded = two_runs(", seed = 1.5")
        assert np.array_equal(seeded, two_runs(", seed = 1.5"))
        assert not np.array_equal(*seeded)
