"""Small programs that between them make every kind of call into a plugin.

Each takes a device's name and a function that puts an input there, and returns its work and what
NumPy makes of that. The work can be repeated, and returns a list of arrays.
"""

import tempfile

import numpy as np

import ferrule as fr
from support.arrays import sample

X, W = sample((4, 4)), sample((4, 4), seed=1)


def opening(device, _):
    return lambda: [fr.asarray(X, device=device)], [X]


def kernels_and_decompositions(device, put):
    x = put(X)

    def work():
        y = x @ fr.asarray(W, device=device)
        y += x.T
        return [fr.nn.softmax(y), fr.take(x, fr.asarray([3, 0], device=device), axis=0)]

    powers = np.exp(X @ W + X.T)
    return work, [powers / powers.sum(axis=1, keepdims=True), X[[3, 0]]]


def fallback_and_strided_copies(_, put):
    x, wide = put(X), put(W.astype(np.float64))

    def work():
        y = wide * wide
        y[:, ::2] = wide[:, 1::2]
        return [y, fr.nonzero(x > 0)[0]]

    expected = W.astype(np.float64) ** 2
    expected[:, ::2] = W[:, 1::2]
    return work, [expected, np.nonzero(X > 0)[0]]


def between_devices(device, put):
    x = put(X)
    return lambda: [(x.to_device("npu") + 1).to_device(device)], [X + 1]


def a_queue_long_enough_for_checkpoints(_, put):
    """Only the last ops of the queue are after the start, which spares many alike trials."""
    x = total = put(X)
    for _ in range(126):
        total = total + x
    return lambda: [total + x + x + x], [130 * X]


def profiled(_, put):
    x = put(X)

    def work():
        with fr.profile():
            return [x + x]

    return work, [2 * X]


def compiled_for_the_engine(_, put):
    x, w = put(X), put(W)
    network = fr.compile(lambda x: fr.sum(fr.nn.relu(x @ (w * 2) + 1) @ w, axis=0) + fr.exp(w[0]))
    return lambda: [network(x)], [(np.maximum(X @ (W * 2) + 1, 0) @ W).sum(axis=0) + np.exp(W[0])]


def selected_by_the_engine(_, put):
    """The engine is asked only about a graph with an op that it has declared."""
    x, w = put(X), put(W)
    layer = fr.compile(lambda x: fr._core.ops.fused_matmul(x, w, None, None, activation=1))
    return lambda: [layer(x)], [np.maximum(X @ W, 0)]


def replayed(_, put):
    """The third call is captured. It writes to an argument, so a call made twice would show."""
    x, w = put(X), put(W)

    @fr.compile(disable_passes=["engines"])
    def step(total, x, w):
        total += fr.maximum(fr.sin(x) * w - x, w) / 2 + fr.cos(w)
        return total * x, w * w

    step(x + 0, x, w)

    def work():
        total = x + x  # A capture serves only the written argument that it was made with.
        results = [result for _ in range(3) for result in step(total, x, w)]
        return [total, *results]

    added = np.maximum(np.sin(X) * W - X, W) / 2 + np.cos(W)
    totals = [2 * X + calls * added for calls in (1, 2, 3)]
    return work, [totals[-1], *(y for total in totals for y in (total * X, W * W))]


def an_onnx_model(device, put):
    from support.models import save_text_model

    graph = """
        (float[4, 4] x) => (float[4, 1] y) <float[4, 1] w = {1, 2, 3, 4}> {
            squares = Mul(w, w)
            y = MatMul(x, squares)
        }
    """
    x, loaded = put(X), []

    def work():
        if not loaded:
            with tempfile.TemporaryDirectory() as folder:
                path = save_text_model(f"{folder}/model.onnx", graph)
                loaded.append(fr.onnx.load(path, device=device))
        return [loaded[0].run({"x": x})["y"]]

    return work, [X @ [[1], [4], [9], [16]]]


ALL = [
    opening,
    kernels_and_decompositions,
    fallback_and_strided_copies,
    between_devices,
    a_queue_long_enough_for_checkpoints,
    profiled,
    compiled_for_the_engine,
    selected_by_the_engine,
    replayed,
    an_onnx_model,
]
