"""A plan from a graph that was traced at other lengths equals a fresh one, and gives the oracle's
results. The counts of traces show that the lengths did stay symbolic.
"""

import random
from collections import Counter

import numpy as np
import onnxruntime
import pytest

import ferrule as fr
from support import decoders, node_cases
from support.arrays import assert_close, sample
from support.models import minilm_path, save_text_model
from support.symbolic_models import MATRICES, assert_same, check, load, observe, with_weights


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


@pytest.mark.parametrize("call", [(5, 0, 1), (1, 7, 1), (3, 7, 2)])
def test_a_decoder_in_standard_ops_becomes_composite_ops(decoder, call):
    model, feeds = fr.onnx.load(decoder, "cpu"), decoders.SMALL.feeds(*call)
    counts = Counter(node.op for node in model.explain(feeds).nodes)
    assert [counts[op] for op in ("sdpa", "rope", "rms_norm", "silu")] == [4, 8, 9, 4]
    assert counts["softmax"] == counts["sum"] == counts["negative"] == 0
    expected = onnxruntime.InferenceSession(decoder).run(None, feeds)
    for actual, wanted in zip(model.run(feeds).values(), expected, strict=True):
        assert_close(actual, wanted, "float32", 64)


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
