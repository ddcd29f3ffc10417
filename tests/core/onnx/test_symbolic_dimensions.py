"""A plan from a graph that was traced at other lengths equals a fresh one, and gives the oracle's
results. The counts of traces show that the lengths did stay symbolic.
"""

import difflib
import math
import random
import re
from collections import Counter
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule as fr
from ferrule._base import sizes
from ferrule._graph import planner
from ferrule._graph.recompiles import Retraces
from ferrule.onnx import _shape_arithmetic
from ferrule.onnx._model import Model
from ferrule.onnx._ops import shapes as shape_ops
from ferrule.onnx._ratios import Ratio
from support import decoders, node_cases
from support.arrays import sample
from support.models import minilm_path, save_text_model


class Run(NamedTuple):
    results: list | None
    error: fr.FerruleError | None
    steps: list[str]  # Of all the plans that ran.
    traces: int  # Without those that a device forced, by choosing another kernel.


def load(source):
    if isinstance(source, onnx.ModelProto):
        return Model(source, None, fr.zeros(()).device)
    return fr.onnx.load(source)


def steps_of(plan):
    """An engine gets a constant whole, in the shape that any live graph first captured it with."""

    def flattened(match):
        return f"constant {match[1]}[{math.prod(map(int, re.findall('[0-9]+', match[2])))}]"

    return [
        re.sub(r"constant (\w+)\((.*?)\)\(.*?\)", flattened, line) if line[:6] == "engine" else line
        for line in str(plan.launches).splitlines()
    ]


def observe(model, feeds):
    plans, find_plan = [], planner.Planner.plan

    def plan(self, args, kwargs):
        found = find_plan(self, args, kwargs)
        plans.append(found[0])
        return found

    with (
        mock.patch.object(planner.Planner, "plan", plan),
        mock.patch.object(planner, "trace_call", wraps=planner.trace_call) as trace,
        mock.patch.object(Retraces, "add", autospec=True, side_effect=Retraces.add) as retrace,
    ):
        try:
            results, error = [x.numpy() for x in model.run(feeds).values()], None
        except fr.FerruleError as raised:
            results, error = None, raised
    traces = trace.call_count - sum(x.args[-1] == "the device" for x in retrace.call_args_list)
    return Run(results, error, [step for x in plans for step in steps_of(x)], traces)


def assert_same(run, fresh):
    assert type(run.error) is type(fresh.error), (run.error, fresh.error)
    if not run.error:
        difference = "\n".join(difflib.unified_diff(run.steps, fresh.steps, lineterm="", n=1))
        assert not difference, difference


def onnxruntime_oracle(source):
    """A function from feeds to results, or to None if onnxruntime refuses them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    is_proto = isinstance(source, onnx.ModelProto)
    session = onnxruntime.InferenceSession(
        source.SerializeToString() if is_proto else source, options
    )
    state = onnxruntime.capi.onnxruntime_pybind11_state

    def run(feeds):
        try:
            return session.run(None, feeds)
        except (state.Fail, state.InvalidArgument, state.RuntimeException):
            return None

    return run


def check(source, all_feeds, oracle=None):
    """Run one model on each of the feeds in turn, and return how often each run traced."""
    model, oracle, traces = load(source), oracle or onnxruntime_oracle(source), []
    for feeds in all_feeds:
        run, expected = observe(model, feeds), oracle(feeds)
        shapes = str([x.shape for x in feeds.values()])
        if traces:
            assert_same(run, observe(load(source), feeds))
        assert (run.results is None) == (expected is None), (shapes, run.error)
        for actual, wanted in zip(run.results or (), expected or (), strict=True):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), shapes
            bound = 1e-4 * np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=bound, err_msg=shapes)
        traces.append(run.traces)
    return traces


def check_node_case(case, counts, most_variants):
    """Run the case's own data and other lengths, each before and after the other."""
    try:
        data, constants = node_cases.split_inputs(case)
        free = {name: [None] * x.ndim for name, x in data.items()}
        model = load(proto := node_cases.with_dimensions(case.model, free, constants))
    except fr.UnsupportedError:
        return
    expected = list(map(node_cases.as_numpy, case.data_sets[0][1]))
    rng = random.Random(case.name)
    others = node_cases.at_other_lengths(data, rng)
    variants = {str([x.shape for x in feeds.values()]): feeds for feeds in (data, *others)}
    _, *variants = variants.values()

    own = observe(model, data)
    assert own.error is None
    node_cases.assert_results(own.results, expected, case)
    counts["cases"] += 1
    for feeds in rng.sample(variants, min(len(variants), most_variants)):
        other = load(proto)
        fresh, run = observe(other, feeds), observe(model, feeds)
        assert_same(run, fresh)
        back = observe(other, data)
        assert_same(back, own)
        node_cases.assert_results(back.results, expected, case)
        counts.update("traced" if x.traces else "specialized" for x in (run, back) if x.steps)

        # At lengths that a case was not made for, other runtimes have gaps and faults of their own.
        # So the oracle is the model with these lengths declared, which has no symbols.
        shapes = {name: x.shape for name, x in feeds.items()}
        try:
            fixed = observe(load(node_cases.with_dimensions(case.model, shapes, constants)), feeds)
        except (fr.ModelError, fr.UnsupportedError):
            counts["refused at load"] += 1
            continue
        assert type(run.error) is type(fixed.error), (run.error, fixed.error)
        if not run.error:
            node_cases.assert_results(run.results, fixed.results, case)
        counts["both raise" if run.error else "equal results"] += 1


def test_node_cases(target):
    counts = Counter()
    for case in node_cases.node_cases()[target._is_host :: 16]:
        try:
            check_node_case(case, counts, most_variants=2)
        except AssertionError as error:
            error.add_note(case.name)
            raise
    assert counts["cases"] > 100
    assert counts["specialized"] > 120
    assert counts["both raise"] > 5


def test_minilm(target):
    def tokens(batch, length):
        ids = np.random.default_rng(length).integers(0, 30522, (batch, length))
        mask = np.ones_like(ids)
        mask[0, length * 3 // 4 :] = 0
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    # 12 is also the number of heads, and 32 their size.
    assert check(minilm_path(), [tokens(12, 12), tokens(2, 32), tokens(3, 2)]) == [1, 0, 0]


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return decoders.export_small(tmp_path_factory.mktemp("decoder") / "step.onnx")


def test_decoder(decoder, target):
    prompts = [(5, 0, 1), (16, 0, 1)]
    tokens = [(1, 2, 1), (1, 16, 1), (1, 17, 1)]
    batches = [(2, 2, 2), (3, 7, 2)]
    feeds = [decoders.SMALL.feeds(*call) for call in (*prompts, *tokens, *batches)]
    assert check(decoder, feeds) == [1, 0, 1, 0, 0, 1, 0]


def with_weights(path, graph, **shapes):
    proto = onnx.load(save_text_model(path, graph, opset=19))
    for seed, (name, shape) in enumerate(shapes.items()):
        weights = np.random.default_rng(seed).standard_normal(shape, np.float32)
        proto.graph.initializer.append(numpy_helper.from_array(weights / 2, name))
    return proto


# As in Piper, each phoneme gets a duration, and its features are repeated for that many frames.
SPEECH = """(int64[1, phonemes] ids, float[1] pace) => (audio, long)
    <int64[1] second = {1}, int64[1] third = {2}, int64 two = {2}, float zero = {0},
     float one = {1}, float limit = {2}, int64[6] shift = {0, 1, 0, 0, -1, 0}> {
    embedded = Gather(table, ids)
    columns = Transpose<perm = [0, 2, 1]>(embedded)
    features = Conv<pads = [1, 1]>(columns, encoder)
    logs = Conv(features, timing)
    bounded = Tanh(logs)
    exact = Exp(bounded)
    paced = Mul(exact, pace)
    durations = Ceil(paced)
    is_long = Greater(durations, limit)
    places = NonZero(is_long)
    rows = Transpose(places)
    long = GatherND(exact, rows)
    total = ReduceSum<keepdims = 0>(durations)
    frames = Range(zero, total, one)
    sums = CumSum(durations, two)
    ends = Transpose<perm = [0, 2, 1]>(sums)
    is_before = Less(frames, ends)
    before = Cast<to = 1>(is_before)
    earlier = Pad(before, shift)
    path = Sub(before, earlier)
    repeated = MatMul(features, path)
    wider = ConvTranspose<strides = [4], pads = [2, 2]>(repeated, first_up)
    active = LeakyRelu(wider)
    mixed = Conv<dilations = [3], pads = [3, 3]>(active, residual)
    sum = Add(wider, mixed)
    wave = ConvTranspose<strides = [2], pads = [1, 1]>(sum, second_up)
    audio = Tanh(wave)
}"""


def test_lengths_from_the_data(path, target):
    model = with_weights(
        path,
        SPEECH,
        table=(20, 8),
        encoder=(8, 8, 3),
        timing=(1, 8, 1),
        first_up=(8, 4, 8),
        residual=(4, 4, 3),
        second_up=(4, 1, 4),
    )
    calls = (12, 2), (17, 2), (8, 3), (40, 1.5), (12, 2.5), (2, 0.1), (1, 0.1), (1, 4), (9, 0.1)
    feeds = [
        {"ids": np.random.default_rng(n).integers(0, 20, (1, n)), "pace": np.float32([pace])}
        for n, pace in calls
    ]
    assert check(model, feeds)[:5] == [2, 0, 0, 0, 0]


def matrices(*shapes):
    return [{"x": sample(shape)} for shape in shapes]


MATRICES = matrices((6, 9), (7, 12), (10, 10), (14, 5), (2, 2), (1, 3), (3, 1), (0, 4), (2, 9))

# Each with the number of graphs that its first run traces. The next three runs trace none.
CONTROL_FLOW = {
    "sizes that enter both branches": (
        3,
        """(float[n, m] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}, bool yes = {1}> {
        rows = Shape<end = 1>(x)
        columns = Shape<start = 1>(x)
        more = Add(columns, one)
        swapped = Concat<axis = 0>(columns, rows)
        larger = Concat<axis = 0>(more, columns, rows)
        flipped = If(yes) <then_branch = a() => (u) { u = Reshape<allowzero = 1>(x, swapped) },
                           else_branch = b() => (v) { v = Identity(x) }>
        y = Expand(flipped, larger)
    }""",
    ),
    "a loop whose state grows": (
        2,
        """(float[n, m] x) => (y, counts) <int64 rounds = {5}, int64[1] one = {1}> {
        rows = Shape<end = 1>(x)
        y, counts = Loop(rounds, , x) <body = step(int64 i, bool c, float[a, b] s) => (d, t, k) {
            d = Identity(c)
            width = Shape<start = 1>(s)
            last = Sub(width, one)
            column = Slice(s, last, width, one)
            next = Sin(column)
            t = Concat<axis = 1>(s, next)
            k = Mul(width, rows)
        }>
    }""",
    ),
    "a scan that reads an outer size": (
        3,
        """(float[n, m] x) => (y, z) <int64[1] zero = {0}, int64[1] two = {2}> {
        columns = Shape<start = 1>(x)
        half = Div(columns, two)
        start = ConstantOfShape(columns)
        padding = Concat<axis = 0>(half, zero)
        last, z = Scan(start, x) <num_scan_inputs = 1, body = f(float[w] s, float[w] r) => (t, u) {
            t = Add(s, r)
            u = Pad(t, padding)
        }>
        y = Pad(last, padding)
    }""",
    ),
    "sizes and fractions that pass an eager node": (
        2,
        """(float[n, m] x) => (y, z) <int64[1] zero = {0}, float[1] three = {3}, float low = {-1}> {
        rows = Shape<end = 1>(x)
        real = Cast<to = 1>(rows)
        third = Div(real, three)
        is_kept = Greater(x, low)
        places = NonZero(is_kept)
        count = Shape<start = 1>(places)
        rounded = Ceil(third)
        whole = Cast<to = 7>(rounded)
        sum = Add(count, whole)
        pads = Concat<axis = 0>(zero, whole, zero, sum)
        y = Pad(places, pads)
        reals = Cast<to = 1>(y)
        z = Mul(reals, third)
    }""",
    ),
}


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_sizes_cross_segments_and_bodies(name, path, target):
    graphs, text = CONTROL_FLOW[name]
    # With no rounds, a scan's results have no shape to go by.
    feeds = [x for x in MATRICES if "Scan" not in text or x["x"].size]
    assert check(save_text_model(path, text), feeds)[:4] == [graphs, 0, 0, 0]


def test_the_bounds_of_an_old_clip_apply_to_a_length(path, target):
    graph = """(float[n] x) => (float[1] y) {
        shape = Shape(x)
        length = Cast<to = 1>(shape)
        y = Clip<min = 3.0, max = 6.0>(length)
    }"""
    assert check(save_text_model(path, graph, opset=10), matrices(4, 9, 2, 20)) == [1, 0, 0, 0]


def test_a_branch_that_a_length_chooses(path, target):
    graph = """(float[n, m] x) => (y) {
        rows = Shape<end = 1>(x)
        columns = Shape<start = 1>(x)
        is_tall = Greater(rows, columns)
        y = If(is_tall) <then_branch = a() => (u) { u = Concat<axis = 1>(x, x) },
                         else_branch = b() => (v) { v = Concat<axis = 0>(x, x) }>
    }"""
    assert check(save_text_model(path, graph), MATRICES)[:5] == [2, 0, 0, 2, 0]


@pytest.mark.parametrize("declared", ["n, m", "m, n", "a, b", "?, ?"])
def test_lengths_that_agree_broadcast_or_clash(declared, path, target):
    graph = f"(float[n, m] x, float[{declared}] w) => (y) {{ z = Add(x, w) y = Softmax(z) }}"
    pairs = [
        *[(shape, shape) for shape in ((4, 4), (5, 5), (3, 6), (4, 7))],
        ((3, 6), (1, 6)),
        ((3, 6), (2, 6)),
        ((3, 1), (1, 6)),
        ((3, 6), (6, 3)),
        ((0, 6), (1, 6)),
        ((2, 2), (2, 2)),
    ]
    feeds = [{"x": sample(a), "w": sample(b) * 2} for a, b in pairs]
    assert check(save_text_model(path, graph), feeds)[:4] == [1, 0, declared == "m, n", 0]


def test_wrong_declarations_only_retrace(path, target):
    graph = """(float[n, m] x) => (float[n, 3] y) <float[4, 2] kept> {
        is_positive = Greater(x, x)
        flags = Not(is_positive)
        places = NonZero(flags)
        kept = Cast<to = 1>(places)
        y = Loop(, , kept) <body = step(int64 i, bool c, float[2, 54] s) => (d, float[k, k] t) {
            d = Less(i, i)
            t = Concat<axis = 1>(s, s)
        }>
    }"""

    def oracle(feeds):
        return [np.tile(np.float32(np.nonzero(np.ones_like(feeds["x"]))), 2)]

    check(save_text_model(path, graph), MATRICES, oracle)


def resize(inputs, mode, transformation="half_pixel"):
    attributes = f'mode = "{mode}", coordinate_transformation_mode = "{transformation}"'
    return f"y = Resize<{attributes}>(x, , {inputs})"


HALVED = """shape = Shape<start = 2>(x) real = Cast<to = 1>(shape) scaled = Mul(real, factors)
    floored = Floor(scaled) whole = Cast<to = 7>(floored) outer = Shape<end = 2>(x)
    sizes = Concat<axis = 0>(outer, whole)"""
ODD = "shape = Shape(x) sizes = Add(shape, extras)"

# Nodes from x, of shape (n, 4, h, w), to y.
IMAGE_OPS = {
    **{
        f"{mode} pad": f'y = Pad<mode = "{mode}">(x, pads)'
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    "nearest by scales": resize("scales", "nearest", "asymmetric"),
    "linear by scales": resize("scales", "linear"),
    "cubic by scales": resize("scales", "cubic"),
    "nearest to sizes": f"{ODD} {resize(', sizes', 'nearest', 'asymmetric')}",
    "linear to sizes": f"{ODD} {resize(', sizes', 'linear', 'align_corners')}",
    "linear to sizes from floats": f"{HALVED} {resize(', sizes', 'linear', 'pytorch_half_pixel')}",
    "max pool": "y, z = MaxPool<kernel_shape = [3, 2], strides = [2, 2], storage_order = 1>(x)",
    "average pool": "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
    "global pool": "y = GlobalAveragePool(x)",
    "instance norm": "y = InstanceNormalization(x, gain, gain)",
    "trilu": "y = Trilu<upper = 0>(x, one)",
    "einsum": 'y = Einsum<equation = "nchw,ndhw->ncd">(x, x)',
    "tile": "y = Tile(x, repeats)",
    "split": "y, z = Split<axis = 2, num_outputs = 2>(x)",
    "top k": "shape = Shape<start = 3>(x) k = Sub(shape, ones) y, z = TopK(x, k)",
    "cumulative sum": "y = CumSum<exclusive = 1, reverse = 1>(x, two)",
}
IMAGE_CONSTANTS = """int64[8] pads = {0, 0, 2, 1, 0, 0, 1, 3}, float[4] scales = {1, 1, 2, 1.5},
    float[2] factors = {0.5, 2.25}, int64[4] extras = {0, 0, -2, 3}, float[4] gain = {1, 2, 3, 4},
    int64 one = {1}, int64[1] ones = {1}, int64 two = {2}, int64[4] repeats = {2, 1, 1, 3}"""


@pytest.mark.parametrize("name", IMAGE_OPS)
def test_an_op_keeps_its_lengths_symbolic(name, path, target):
    nodes = IMAGE_OPS[name]
    outputs = "y, z" if "y, z" in nodes else "y"
    graph = f"(float[n, 4, h, w] x) => ({outputs}) <{IMAGE_CONSTANTS}> {{ {nodes} }}"
    feeds = matrices((2, 4, 9, 12), (3, 4, 14, 7), (4, 4, 11, 11), (1, 4, 4, 4))
    assert check(save_text_model(path, graph), feeds)[:3] == [1, 0, 0]


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_pads_longer_than_the_axis(mode, path, target):
    graph = f'(float[n] x) => (y) <int64[2] p = {{7, 12}}> {{ y = Pad<mode = "{mode}">(x, p) }}'

    def oracle(feeds):
        return [np.pad(feeds["x"], (7, 12), mode)] if feeds["x"].size else None

    feeds = matrices(20, 2, 3, 7, 1, 0)
    assert check(save_text_model(path, graph), feeds, oracle) == [1, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    "node",
    [
        'Conv<auto_pad = "SAME_UPPER", strides = [3]>(x, w)',
        'Conv<auto_pad = "SAME_LOWER", strides = [2]>(x, w)',
        'MaxPool<auto_pad = "SAME_UPPER", strides = [3], kernel_shape = [4]>(x)',
        "AveragePool<ceil_mode = 1, strides = [3], kernel_shape = [2], pads = [1, 1]>(x)",
    ],
)
def test_padding_that_depends_on_the_length(node, path, target):
    model = with_weights(path, f"(float[1, 4, n] x) => (y) {{ y = {node} }}", w=(4, 4, 4))
    traces = check(model, matrices(*[(1, 4, n) for n in (*range(12, 21), 1, 2, 3, 4)]))
    assert sum(traces[3:9]) == 0  # One graph for each remainder by the stride.


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_long_recurrence(op, gates, path, target):
    graph = f"""(float[time, batch, 3] x, int32[batch] lengths) => (y, last) {{
        y, last = {op}<hidden_size = 5, direction = "bidirectional">(x, w, r, , lengths)
    }}"""
    model = with_weights(path, graph, w=(2, gates * 5, 3), r=(2, gates * 5, 5))
    feeds = [
        {"x": sample((time, batch, 3)), "lengths": np.int32(time - np.arange(batch) // 2)}
        for time, batch in ((33, 2), (17, 3), (50, 4), (2, 2))
    ]
    assert check(model, feeds)[1:] == [0, 0, 1]


def test_seeded_draws_follow_the_shape(path, target):
    graph = "(float[n, m] x) => (y) { y = RandomUniformLike<seed = 3.0>(x) }"
    fixed = load(save_text_model(path, graph.replace("n, m", "6, 9")))
    model = load(save_text_model(path, graph))
    runs = [observe(model, feeds) for feeds in MATRICES[:4]]
    assert [run.traces for run in runs] == [1, 0, 0, 0]
    np.testing.assert_array_equal(runs[0].results, observe(fixed, MATRICES[0]).results)
    for run, feeds in zip(runs, MATRICES, strict=False):
        assert run.results[0].shape == feeds["x"].shape
        assert np.unique(run.results[0]).size == feeds["x"].size


def test_stft(path, target):
    graph = "(float[n, samples, 1] x) => (y) <int64 hop = {4}> { y = STFT(x, hop, window) }"
    feeds = matrices((2, 50, 1), (3, 64, 1), (2, 35, 1), (1, 16, 1))
    assert check(with_weights(path, graph, window=(16,)), feeds)[:3] == [1, 0, 0]


@pytest.mark.parametrize("factor", [0.5, 0.6, 0.7, 1 / 3, 1.1, 2.25, -0.3, 3])
def test_a_rounded_ratio_is_what_float32_gives(factor):
    numerator, denominator = float(np.float32(factor)).as_integer_ratio()
    for n in (*range(2000), *range(2**23 - 20, 2**23 + 20)):
        product, ratio = np.float32(n) * np.float32(factor), Ratio(n * numerator, denominator)
        found = [rounded(fr.float32) for rounded in (ratio.floor, ratio.ceil, ratio.truncated)]
        assert found == [math.floor(product), math.ceil(product), int(product)]


INTEGER_OPS = "Add Sub Mul Min Max Clip Div Div Mod Neg Abs Where Where Reduce"


class ShapeProgram:
    """A model of seeded arithmetic on the lengths of x. Each value has shape (1,)."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.nodes, self.constants = [], {}
        self.shape = self.add("Shape", "x")
        self.values = [self.length(axis) for axis in self.rng.choice([(0, 1), (-1, -2)])]
        for _ in range(self.rng.randint(2, 7)):
            self.values.append(self.rng.choice([self.integer, self.integer, self.real])())
        self.outputs = [self.add("Concat", *self.values, axis=0), self.consumer()]

    def add(self, op, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(value)
        return name

    def pick(self):
        return self.rng.choice(self.values[-3:])

    def length(self, axis):
        if self.rng.random() < 0.5:
            return self.add("Gather", self.shape, [axis])
        return self.add("Slice", self.shape, [axis], [axis + 1 or 2**63 - 1])

    def operand(self):
        return self.pick() if self.rng.random() < 0.5 else [self.rng.randint(-4, 6)]

    def divisor(self):
        if self.rng.random() < 0.7:
            return [self.rng.choice([-3, -2, 2, 3, 4])]
        return self.add("Add", self.add("Abs", self.pick()), [1])

    def integer(self):
        op = self.rng.choice(INTEGER_OPS.split())
        if op == "Where":
            other = self.rng.choice([self.values[0], self.operand(), [self.rng.randint(5, 12)]])
            test = self.add(self.rng.choice(["Equal", "Less", "Less"]), self.pick(), other)
            return self.add(op, test, self.operand(), self.pick())
        if op == "Reduce":
            pair = self.add("Concat", self.pick(), self.operand(), axis=0)
            return self.add(op + self.rng.choice(["Sum", "Prod", "Max"]), pair)
        if op == "Clip":
            bounds = self.add("Squeeze", self.operand()), self.rng.randint(6, 12)
            return self.add(op, self.pick(), *bounds[: self.rng.randint(1, 2)])
        if op in ("Neg", "Abs"):
            return self.add(op, self.pick())
        return self.add(op, self.pick(), self.divisor() if op in ("Div", "Mod") else self.operand())

    def real(self):
        dtype = self.rng.choice([np.float32, np.float32, np.float64])
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        x = self.add("Cast", self.pick(), to=code)
        for _ in range(self.rng.randint(0, 2)):
            other = dtype([self.rng.choice([0.5, 0.25, 1.5, 2, 3, -2, 0.6, 1 / 3, -0.7])])
            if self.rng.random() < 0.2:
                other = self.add("Cast", self.divisor(), to=code)
            x = self.add(self.rng.choice(["Mul", "Mul", "Div", "Div", "Add", "Sub"]), x, other)
        if rounding := self.rng.choice(["Floor", "Ceil", None]):
            x = self.add(rounding, x)
        return self.add("Cast", x, to=TensorProto.INT64)

    def consumer(self):
        a, b = self.values[-2:]
        small = [self.add("Mod", x, [7]) for x in (a, b)]
        match self.rng.choice(["Reshape", "Slice", "Pad", "Expand", "Range"]):
            case "Reshape":
                rows = self.add("Div", small[1], [3])  # 0 copies a length, and 2 may not fit.
                return self.add("Reshape", "x", self.add("Concat", rows, [-1], axis=0))
            case "Slice":
                return self.add("Slice", "x", a, b, [1], [self.rng.choice([1, 2, -1, -3])])
            case "Pad":
                return self.add("Pad", "x", self.add("Concat", small[0], [0, 1], small[1], axis=0))
            case "Expand":
                return self.add("Expand", "x", self.add("Concat", *small, [1, 1], axis=0))
        bounds = [self.add("Squeeze", x) for x in (small[0], self.add("Min", b, [99]))]
        return self.add("Range", *bounds, self.rng.choice([1, 2, -3]))

    def model(self):
        graph = helper.make_graph(
            self.nodes,
            "arithmetic",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", "m"])],
            list(map(helper.make_empty_tensor_value_info, self.outputs)),
            [numpy_helper.from_array(x, name) for name, x in self.constants.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def check_shape_program(seed):
    rng = random.Random(seed)
    shapes = [(rng.randint(4, 15), rng.randint(4, 15)) for _ in range(5)]
    shapes += [(n := rng.randint(2, 9), n), (rng.randint(1, 2), 5), (10, rng.randint(1, 2))]
    return check(ShapeProgram(seed).model(), matrices(*dict.fromkeys(shapes)))


def test_random_shape_arithmetic(target):
    runs = [n for seed in range(target._is_host, 40, 2) for n in check_shape_program(seed)]
    assert runs.count(0) > len(runs) / 5


def test_a_dropped_guard_is_caught(path, monkeypatch):
    """Both faults take a decision from the example, as a converter might by mistake."""
    with monkeypatch.context() as patch:
        patch.setitem(
            _shape_arithmetic._ELEMENTWISE, "Less", lambda *x: int.__lt__(*map(sizes.example, x))
        )
        with pytest.raises(AssertionError):
            list(map(check_shape_program, range(40)))

    positions = shape_ops._padded_positions
    monkeypatch.setattr(
        shape_ops, "_padded_positions", lambda n, *rest: positions(sizes.example(n), *rest)
    )
    with pytest.raises(AssertionError):
        test_pads_longer_than_the_axis("edge", path, None)
