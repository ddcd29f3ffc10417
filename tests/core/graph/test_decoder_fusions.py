"""RMS norm, SiLU, tanh GELU and rotary embedding, from their parts. NumPy is the oracle."""

import math

import numpy as np
import pytest

import ferrule as fr
from support.arrays import assert_close, sample
from support.fusions import NUMPY, OURS, checked_ops

CUBE = 4, 4, 4  # No shape tells one axis from another.
C = math.sqrt(2 / math.pi)


def mean_square(n, x, axis=-1):
    return n.mean(x * x, axis=axis, keepdims=True)


def rms_norm(n, x):
    return x / n.sqrt(mean_square(n, x) + 1e-3)


def gelu_tanh(n, x, inner):
    return 0.5 * x * (1 + n.tanh(inner))


FUSED = [
    ("rms_norm", lambda n, x, w: rms_norm(n, x)),
    ("rms_norm", lambda n, x, w: rms_norm(n, x.mT) * w),
    ("rms_norm", lambda n, x, w: w * (x * (n.mean(x**2, axis=-1, keepdims=True) + 1) ** -0.5)),
    ("rms_norm", lambda n, x, w: (1 / n.sqrt(0.5 + mean_square(n, x))) * x * w),
    ("silu", lambda n, x, w: n.sigmoid(x) * x),
    ("silu", lambda n, x, w: x / (1 + n.exp(-x))),
    ("gelu_tanh", lambda n, x, w: gelu_tanh(n, x, C * (x + 0.044715 * x**3))),
    ("gelu_tanh", lambda n, x, w: gelu_tanh(n, x, C * (x + 0.044715 * x * x * x))),
    ("gelu_tanh", lambda n, x, w: gelu_tanh(n, x, x * 0.7978845608 * (1 + 0.044715 * x * x))),
    ("gelu_tanh", lambda n, x, w: x * ((n.tanh(x * (C + C * 0.044715 * x**2)) + 1) / 2)),
    ("gelu_tanh", lambda n, x, w: x * n.sigmoid(2 * C * (x + 0.044715 * x**3))),
]


@pytest.mark.parametrize(("op", "f"), FUSED)
def test_a_pattern_becomes_one_node_where_it_has_a_kernel(op, f):
    assert checked_ops(f, CUBE, (4,)) == [op]
    assert op not in checked_ops(f, CUBE, (4,), disable_passes=[op])
    assert op not in checked_ops(f, CUBE, (4,), device="npu")


@pytest.mark.parametrize(
    ("op", "f"),
    [
        ("rms_norm", lambda n, x, y: x / n.sqrt(mean_square(n, x, -2) + 1)),
        ("rms_norm", lambda n, x, y: x / n.sqrt(mean_square(n, x).mT + 1)),
        ("rms_norm", lambda n, x, y: y / n.sqrt(mean_square(n, x) + 1)),
        ("rms_norm", lambda n, x, y: x / n.sqrt(n.mean(x * x.mT, axis=-1, keepdims=True) + 9)),
        ("rms_norm", lambda n, x, y: x / n.sqrt(n.sum(x * x, axis=-1, keepdims=True) / 3 + 1)),
        ("silu", lambda n, x, y: x * n.sigmoid(y)),
        ("silu", lambda n, x, y: x.mT * n.sigmoid(x)),
        ("silu", lambda n, x, y: x / (2 + n.exp(-x))),
        ("gelu_tanh", lambda n, x, y: gelu_tanh(n, x, 0.8 * (x + 0.044715 * x**3))),
        ("gelu_tanh", lambda n, x, y: gelu_tanh(n, x, C * (x + 0.044715 * x**2))),
        ("gelu_tanh", lambda n, x, y: gelu_tanh(n, x, C * (x + 0.044715 * y**3))),
        ("gelu_tanh", lambda n, x, y: gelu_tanh(n, x, C * (x + 0.044715 * x**3) + 1)),
        ("gelu_tanh", lambda n, x, y: gelu_tanh(n, x, 2 * C * (x + 0.044715 * x**3))),
        ("gelu_tanh", lambda n, x, y: x * n.sigmoid(C * (x + 0.044715 * x**3))),
    ],
)
def test_a_lookalike_is_left_alone(op, f):
    assert op not in checked_ops(f, CUBE, CUBE)


def test_a_factor_for_each_row_is_no_weight():
    assert checked_ops(lambda n, x, w: rms_norm(n, x) * w, CUBE, (4, 1)) == ["rms_norm", "multiply"]


def twice(n, angles):
    return n.concat([angles, angles], axis=-1)


def each_twice(n, angles):
    pairs = n.broadcast_to(angles[..., None], (*angles.shape, 2))
    return n.reshape(pairs, (*angles.shape[:-1], -1))


def rotate_half(n, x):
    half = x.shape[-1] // 2
    return n.concat([-x[..., half:], x[..., :half]], axis=-1)


def rotate_pairs(n, x):
    return n.reshape(n.stack([-x[..., 1::2], x[..., ::2]], axis=-1), x.shape)


def full_width(n, x, angles, rotate=rotate_half):
    return x * (n.cos(angles) * 0.9) + rotate(n, x) * n.sin(angles)


def turned(n, a, b, angles):
    cos, sin = n.cos(angles), n.sin(angles)
    return [a * cos - b * sin, sin * a + b * cos]


def llama(n, x, angles):
    return full_width(n, x, twice(n, angles))


ROPES = {
    "Llama": llama,
    "transposed heads": lambda n, x, t: llama(n, n.permute_dims(x, (1, 0, 2)), t),
    "gathered rows": lambda n, x, t: full_width(
        n, x, n.take(twice(n, t), n.arange(4) // 2, axis=0)
    ),
    "sliced rows": lambda n, x, t: full_width(n, x[:, 1:], twice(n, t)[1:]),
    "partial": lambda n, x, t: n.concat([llama(n, x[..., :4], t[:, :2]), x[..., 4:]], axis=-1),
    "GPT-J": lambda n, x, t: full_width(n, x, each_twice(n, t), rotate_pairs),
    "half width": lambda n, x, t: n.concat(turned(n, x[..., :4], x[..., 4:], t), axis=-1),
    "half width in pairs": lambda n, x, t: n.stack(
        turned(n, x[..., ::2], x[..., 1::2], t), axis=-1
    ),
}


@pytest.mark.parametrize("name", ROPES)
def test_rope_is_recognised(name):
    *others, last = checked_ops(ROPES[name], (4, 4, 8), (4, 4))
    assert last == "rope"
    assert not {"negative", "add", "subtract"} & set(others)
    assert "rope" not in checked_ops(ROPES[name], (4, 4, 8), (4, 4), disable_passes=["rope"])


def test_rope_of_one_token():
    assert checked_ops(llama, (1, 1, 8), (1, 4))[-1] == "rope"


@pytest.mark.parametrize(
    "f",
    [
        lambda n, x, t: full_width(n, x, x[0]),
        lambda n, x, t: full_width(n, x, n.concat([t, t.mT], axis=-1)),
        lambda n, x, t: full_width(n, x, twice(n, t) + x[0]),
        lambda n, x, t: full_width(n, x, n.reshape(n.concat([t, t], axis=0), (4, 8))),
        lambda n, x, t: full_width(n, x, n.cumulative_sum(twice(n, t), axis=-1)),
        lambda n, x, t: full_width(n, x, n.take(twice(n, t), n.arange(8) // 2, axis=1)),
        lambda n, x, t: full_width(n, x, twice(n, n.concat([t, -t], axis=-1))[:, :8]),
        lambda n, x, t: full_width(n, x, each_twice(n, t)),
        lambda n, x, t: full_width(n, x, twice(n, t), rotate_pairs),
        lambda n, x, t: full_width(n, x, twice(n, t), lambda n, x: rotate_half(n, x[::-1])),
        lambda n, x, t: full_width(
            n, x, twice(n, t), lambda n, x: n.concat([-x[..., :4], x[..., 4:]], axis=-1)
        ),
        lambda n, x, t: n.concat(turned(n, x[..., :4], x[..., 4:], t), axis=-2),
        lambda n, x, t: n.concat(turned(n, x[..., :4], x[..., 3:7], t), axis=-1),
        lambda n, x, t: n.concat(turned(n, x[..., ::2], x[..., 1::2], t), axis=-1),
        lambda n, x, t: n.stack(turned(n, x[..., :4], x[..., 4:], t), axis=-1),
        lambda n, x, t: n.concat([*turned(n, x[..., :4], x[..., 4:], t), x], axis=-1)[..., 1:],
    ],
)
def test_a_rotation_that_is_no_rope_is_left_alone(f):
    assert "rope" not in checked_ops(f, (4, 4, 8), (4, 4))


def test_rope_takes_only_the_columns_that_follow_its_own():
    def f(n, x, t):
        return n.concat([llama(n, x[..., :4], t[:, :2]), x[..., 5:]], axis=-1)

    assert "rope" in checked_ops(f, (4, 4, 8), (4, 4))[:-1]


def test_a_constant_table_is_read_and_watched():
    x, table = sample((4, 4, 8)), np.tile(sample((4, 4), seed=1), 2)
    ours = fr.asarray(table, copy=True)
    f = fr.compile(lambda x: full_width(OURS, x, ours))
    for is_rope in (True, False):
        assert_close(f(fr.asarray(x)), full_width(NUMPY, x, table), "float32")
        assert ("rope" in [node.op for node in f.explain(fr.asarray(x)).nodes]) == is_rope
        ours[3, 7] = table[3, 7] = 0.5


def test_a_table_of_a_symbolic_length_needs_one_trace():
    traces = []

    def rotated(n, x):
        traces.append(n)
        steps = n.arange(x.shape[1], dtype=x.dtype)[:, None]
        return llama(n, x, steps * n.asarray([1, 0.5, 0.25, 0.125], dtype=x.dtype))

    f = fr.compile(lambda x: rotated(OURS, x), dynamic={"x": [0, 1]})
    for x in (sample((8, 4, 8)), sample((2, 9, 8))):
        assert_close(f(fr.asarray(x)), rotated(NUMPY, x), "float32")
        assert [node.op for node in f.explain(fr.asarray(x)).nodes][-1] == "rope"
    assert traces.count(OURS) == 1
