"""Single ops keep their lengths symbolic, and give the oracle's results at each."""

import numpy as np
import pytest

from ferrule._array import padding
from ferrule._base import sizes
from support.arrays import sample
from support.models import save_text_model
from support.symbolic_models import MATRICES, check, load, matrices, observe, with_weights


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


def test_a_dropped_guard_is_caught(path, monkeypatch):
    """The fault takes a decision from the example, as a converter might by mistake."""
    positions = padding._sources
    monkeypatch.setattr(padding, "_sources", lambda n, *rest: positions(sizes.example(n), *rest))
    with pytest.raises(AssertionError):
        test_pads_longer_than_the_axis("edge", path, None)
