"""Small graphs, written once for both the op layer and the oracles."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ferrule._conform.numerics import Shape


class Network(NamedTuple):
    """`function` takes the ops, then the arguments, then the constants, and gives the results."""

    function: Callable[..., list[Any]]
    arguments: list[Shape]
    constants: list[Shape]


_SAME = {"stride": (1, 1), "dilation": (1, 1), "pad_before": (1, 1), "pad_after": (1, 1)}
_HALVING = {"stride": (2, 2), "dilation": (1, 1), "pad_before": (0, 0), "pad_after": (0, 0)}


def _chain(o: Any, x: Any, y: Any) -> list[Any]:
    return [o.multiply(o.add(o.multiply(o.add(x, y), x), y), y)]


def _diamond(o: Any, x: Any, y: Any) -> list[Any]:
    top = o.add(x, y)
    return [o.add(o.multiply(o.multiply(top, x), o.add(top, y)), top)]


def _activations(o: Any, x: Any, y: Any) -> list[Any]:
    gate = o.sigmoid(o.subtract(o.tanh(x), o.relu(y)))
    return [o.maximum(o.divide(o.gelu(y), o.exp(gate)), o.sqrt(gate))]


def _broadcasts(o: Any, x: Any, row: Any, column: Any, number: Any) -> list[Any]:
    return [o.multiply(o.add(o.multiply(x, row), column), number)]


def _views(o: Any, x: Any, y: Any) -> list[Any]:
    inner = o.add(x[1:, ::2], y.T[:-1, ::-2])
    return [o.multiply(inner[2:, 1:], inner[:-2, :-1]).T]


def _several_outputs(o: Any, x: Any, y: Any) -> list[Any]:
    first = o.add(x, y)
    second = o.multiply(first, y)
    return [second, first, o.add(second, first), first[1:]]


def _cut_in_two(o: Any, x: Any, w: Any) -> list[Any]:
    """Few engines take a sort, so one subgraph must feed it and another read it."""
    before = o.relu(o.add(o.matmul(x, w), x))
    return [o.add(o.matmul(o.sort(before, axis=1, descending=0), w), before)]


def _dense_layers(o: Any, x: Any, w1: Any, b1: Any, w2: Any, b2: Any, w3: Any) -> list[Any]:
    hidden = o.relu(o.add(o.matmul(x, w1), b1))
    hidden = o.gelu(o.add(o.matmul(hidden, w2), b2))
    return [o.add(o.matmul(hidden, w3), x)]


def _dense_outputs(o: Any, x: Any, w: Any, b: Any) -> list[Any]:
    first = o.relu(o.add(o.matmul(x, w), b))
    second = o.relu(o.add(o.matmul(first, w), first))
    return [first, o.add(o.matmul(second[1:], w), b), second]


def _shared_weights(o: Any, x: Any, w: Any, b: Any) -> list[Any]:
    """Each view of w must be packed on its own."""
    hidden = o.relu(o.add(o.matmul(x, w), b))
    hidden = o.relu(o.add(o.matmul(hidden, w.T), b))
    return [o.add(o.matmul(hidden[:, 1:], w[1:, ::-1]), b)]


def _residual_block(o: Any, x: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> list[Any]:
    hidden = o.relu(o.conv(x, w1, b1, groups=1, **_SAME))
    return [o.relu(o.add(o.conv(hidden, w2, b2, groups=1, **_SAME), x))]


def _branching_convolutions(o: Any, x: Any, w: Any, b: Any) -> list[Any]:
    """The first result has two users, so the second layer must not add into it."""
    first = o.conv(x, w, b, groups=1, **_SAME)
    second = o.relu(o.add(o.conv(o.relu(first), w, None, groups=1, **_SAME), first))
    return [second, first, o.multiply(second[:, 1:, ::2], first[:, :-1, ::2])]


def _down_and_up(o: Any, x: Any, w1: Any, mean: Any, variance: Any, w2: Any, b2: Any) -> list[Any]:
    hidden = o.conv(x, w1, None, groups=1, **_SAME)
    hidden = o.relu(o.batch_norm(hidden, mean, o.exp(variance), None, None, eps=1e-3))
    pooled = o.max_pool(hidden, window=(2, 2), ceil_mode=0, **_HALVING)
    larger = o.tanh(o.conv_transpose(pooled, w2, b2, groups=1, **_HALVING))
    return [larger, o.avg_pool(larger, window=(3, 3), ceil_mode=0, count_padding=0, **_SAME)]


def _attention(o: Any, x: Any, mask: Any, wq: Any, wk: Any, scale: Any, gain: Any) -> list[Any]:
    scores = o.multiply(o.matmul(o.matmul(x, wq), o.matmul(x, wk).mT), scale)
    mixed = o.matmul(o.softmax(o.add(scores, mask), axis=2), x)
    return [o.layer_norm(o.add(mixed, x), gain, None, eps=1e-5)]


def _reductions(o: Any, x: Any, y: Any) -> list[Any]:
    shifted = o.subtract(x, o.max(x, axes=0b10))
    return [o.sum(o.multiply(shifted, y), axes=0b01), shifted]


_PAIR: list[Shape] = [(9, 13), (9, 13)]
_IMAGE: list[Shape] = [(2, 5, 8, 10)]

NETWORKS = {
    "chain": Network(_chain, _PAIR, []),
    "chain-with-constant": Network(_chain, [(9, 13)], [(9, 13)]),
    "diamond": Network(_diamond, _PAIR, []),
    "activations": Network(_activations, _PAIR, []),
    "broadcasts": Network(_broadcasts, [(9, 13), (13,)], [(9, 1), ()]),
    "views": Network(_views, [(9, 13), (13, 9)], []),
    "views-of-constant": Network(_views, [(9, 13)], [(13, 9)]),
    "several-outputs": Network(_several_outputs, _PAIR, []),
    "reductions": Network(_reductions, _PAIR, []),
    "cut-in-two": Network(_cut_in_two, [(5, 19)], [(19, 19)]),
    "dense-layers": Network(_dense_layers, [(5, 19)], [(19, 37), (37,), (37, 9), (9,), (9, 19)]),
    "dense-outputs": Network(_dense_outputs, [(5, 37)], [(37, 37), (37,)]),
    "shared-weights": Network(_shared_weights, [(5, 37)], [(37, 37), (37,)]),
    "residual-block": Network(_residual_block, _IMAGE, [(19, 5, 3, 3), (19,), (5, 19, 3, 3), (5,)]),
    "branching-convolutions": Network(_branching_convolutions, _IMAGE, [(5, 5, 3, 3), (5,)]),
    "down-and-up": Network(_down_and_up, _IMAGE, [(7, 5, 3, 3), (7,), (7,), (7, 3, 2, 2), (3,)]),
    "attention": Network(_attention, [(2, 7, 12), (2, 7, 7)], [(12, 12), (12, 12), (), (12,)]),
}
