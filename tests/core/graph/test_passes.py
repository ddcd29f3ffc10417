"""What is fused and what is not. PyTorch computes the unfused graphs."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as functional

import ferrule as fr
from ferrule._core import ops
from support.arrays import assert_close, assert_same, sample

OURS = SimpleNamespace(
    conv=lambda x, w, **settings: fr.nn.conv2d(x, w, padding=1, **settings),
    transposed=lambda x, w, **settings: fr.nn.conv2d_transpose(x, w, padding=1, **settings),
    norm=lambda x, mean, var, w, b: fr.nn.batch_norm(x, mean, var * var, w, b),
    **{name: getattr(fr.nn, name) for name in ("relu", "gelu", "sigmoid", "softmax")},
    **{name: getattr(ops, name) for name in ("erf", "tanh", "sqrt", "exp")},
    mean=lambda x, axis: fr.mean(x, axis=axis, keepdims=True),
    var_mean=lambda x, axis, less=0: ops.var_mean(x, axes=1 << axis, correction=less),
    sum=lambda x, axis: fr.sum(x, axis=axis, keepdims=True),
    max=lambda x, axis: fr.max(x, axis=axis, keepdims=True),
    where=fr.where,
    reshape=fr.reshape,
)
THEIRS = SimpleNamespace(
    conv=lambda x, w, **settings: functional.conv2d(x, w, padding=1, **settings),
    transposed=lambda x, w, **settings: functional.conv_transpose2d(x, w, padding=1, **settings),
    norm=lambda x, mean, var, w, b: functional.batch_norm(x, mean, var * var, w, b),
    **{name: getattr(functional, name) for name in ("relu", "gelu", "sigmoid")},
    **{name: getattr(torch, name) for name in ("erf", "tanh", "sqrt", "exp", "where", "reshape")},
    softmax=lambda x, axis=-1: torch.softmax(x, axis),
    mean=lambda x, axis: x.mean(axis, keepdim=True),
    var_mean=lambda x, axis, less=0: torch.var_mean(x, axis, correction=less, keepdim=True),
    sum=lambda x, axis: x.sum(axis, keepdim=True),
    max=lambda x, axis: x.amax(axis, keepdim=True),
)

# Every length is 4, so that no shape tells channels from rows or columns.
CONSTANTS = {
    "w": (4, 4, 3, 3),
    "half": (4, 2, 3, 3),
    "m": (4, 4),
    "full": (4, 4, 4, 4),
    **dict.fromkeys("abcd", (4,)),
    **dict.fromkeys(["p", "q"], (4, 1, 1)),
}


def plan_of(f, device="cpu", **options):
    """Check `f(functions, x, constants)` against PyTorch, and return its plan's nodes."""
    arrays = {name: sample(shape, seed=i) / 2 for i, (name, shape) in enumerate(CONSTANTS.items())}
    ours = SimpleNamespace(**{name: fr.asarray(x, device=device) for name, x in arrays.items()})
    theirs = SimpleNamespace(**{name: torch.tensor(x).double() for name, x in arrays.items()})
    x = sample((4, 4, 4, 4), seed=99) / 2
    compiled = fr.compile(lambda x: f(OURS, x, ours), **options)
    with fr.fallback("error"):
        actual = compiled(fr.asarray(x, device=device))
    expected = f(THEIRS, torch.tensor(x).double(), theirs)
    for pair in (
        zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
    ):
        assert_close(pair[0], pair[1].numpy(), "float32", 32)
    return compiled.explain(fr.asarray(x, device=device)).nodes


def ops_of(f, **options):
    return [node.op for node in plan_of(f, **options)]


def layer_norm(n, x, axis=-1, eps=1e-5):
    centered = x - n.mean(x, axis)
    return centered / n.sqrt(n.mean(centered**2, axis) + eps)


def standardized(n, x, mean, variance):
    return (x - mean) / n.sqrt(variance + 9)


def softmax(n, x, axis=-1):
    weights = n.exp(x - n.max(x, axis))
    return weights / n.sum(weights, axis)


FUSED = [
    ("conv_bias", "conv", lambda n, x, k: k.p + n.conv(x, k.w)),
    ("conv_bias", "conv", lambda n, x, k: n.conv(x, k.w) + 2),
    ("conv_bias", "conv_transpose", lambda n, x, k: n.transposed(x, k.w) + k.p + k.q),
    ("conv_batch_norm", "conv", lambda n, x, k: n.norm(n.conv(x, k.w) + k.p, k.a, k.b, k.c, k.d)),
    (
        "conv_batch_norm",
        "conv",
        lambda n, x, k: n.norm(n.conv(x, k.half, groups=2), k.a, k.b, None, None),
    ),
    (
        "conv_batch_norm",
        "conv_transpose",
        lambda n, x, k: n.norm(n.transposed(x, k.half, groups=2), k.a, k.b, k.c, k.d),
    ),
    ("conv_residual", "fused_conv", lambda n, x, k: n.relu(x + n.conv(x, k.w) + k.p)),
    ("conv_residual", "fused_conv_transpose", lambda n, x, k: n.transposed(x, k.w) + x.mT),
    ("conv_activation", "fused_conv", lambda n, x, k: n.sigmoid(n.conv(x, k.w))),
    ("conv_activation", "fused_conv_transpose", lambda n, x, k: n.tanh(n.transposed(x, k.w))),
    ("matmul_bias", "fused_matmul", lambda n, x, k: x @ k.m.mT + k.a + k.b),
    ("matmul_residual", "fused_matmul", lambda n, x, k: x @ k.m + k.a + x),
    ("matmul_activation", "fused_matmul", lambda n, x, k: n.gelu(x @ k.m + k.a)),
    ("gelu", "gelu", lambda n, x, k: x * 0.5 * (1 + n.erf(x / math.sqrt(2)))),
    ("gelu", "gelu", lambda n, x, k: (n.erf(x * math.sqrt(0.5)) + 1) * x / 2),
    ("gelu", "gelu", lambda n, x, k: x * (0.5 * (1 + n.erf(x / math.sqrt(2))))),
    ("layer_norm", "layer_norm", lambda n, x, k: layer_norm(n, x) * k.a + k.b),
    ("layer_norm", "layer_norm", lambda n, x, k: k.b + layer_norm(n, x.mT)),
    (
        "layer_norm",
        "layer_norm",
        lambda n, x, k: (x - n.mean(x, -1)) * (n.mean((x - n.mean(x, -1)) ** 2, -1) + 1) ** -0.5,
    ),
    ("layer_norm", "layer_norm", lambda n, x, k: standardized(n, x, *n.var_mean(x, 3)[::-1])),
    (
        "layer_norm",
        "layer_norm",
        lambda n, x, k: standardized(n, x, n.mean(x, -1), n.var_mean(x, 3)[0]),
    ),
    ("softmax", "softmax", lambda n, x, k: softmax(n, x)),
    ("attention", "attention", lambda n, x, k: softmax(n, x @ x.mT / 2 + k.a) @ k.full),
    ("attention", "attention", lambda n, x, k: n.softmax(x @ k.full) @ x),
    (
        "attention",
        "attention",
        lambda n, x, k: n.softmax(n.where(k.m > -1.5, x @ x.mT * 0.3, -math.inf)) @ x,
    ),
    (
        "attention",
        "attention",
        lambda n, x, k: n.softmax(n.where(k.m < -1, -math.inf, x @ x.mT) + k.m) @ x,
    ),
]


@pytest.mark.parametrize(("name", "op", "f"), FUSED)
def test_a_pattern_becomes_one_node_unless_its_pass_is_off(name, op, f):
    assert ops_of(f) == [op]
    assert ops_of(f, disable_passes=[name]) != [op]


@pytest.mark.parametrize("f", [f for _, _, f in FUSED])
def test_a_device_gets_no_fusion_that_it_cannot_run(f):
    for node in plan_of(f, device="npu"):
        assert node.route in ("kernel", "decomposition") or node.op == "fused_matmul"
        assert len(node.fuses) < 2 or node.route == ("kernel" if node.op == "sdpa" else "engine")


@pytest.mark.parametrize("layer", ["conv", "transposed"])
@pytest.mark.parametrize("addend", ["a", "m", "full"])
def test_a_constant_that_is_not_per_channel_is_no_bias(layer, addend):
    (node,) = plan_of(lambda n, x, k: getattr(n, layer)(x, k.w) + getattr(k, addend))
    assert node.text.split("(")[1].split(", ")[2] == "_"


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize(
    "f",
    [
        lambda n, x, k: ((y := n.conv(x, k.w)) + k.p, y),
        lambda n, x, k: n.relu(y := n.transposed(x, k.w) + k.p) * y,
        lambda n, x, k: n.norm(y := n.conv(x, k.w), k.a, k.b, k.c, k.d) + y,
        lambda n, x, k: (y := n.conv(x, k.w)) + y,
        lambda n, x, k: (n.norm(n.conv(x, k.w), k.a, k.b, k.c, k.d), n.conv(-x, k.w), k.w * 1),
        lambda n, x, k: (n.relu(y := x @ k.m + k.a), y[0].mT),
        lambda n, x, k: ((p := n.softmax(x @ x.mT)) @ x, p),
    ],
)
def test_a_second_user_of_an_output_or_of_weights_sees_them_unfused(device, f):
    assert plan_of(f, device)


@pytest.mark.parametrize(
    ("op", "f"),
    [
        ("layer_norm", lambda n, x, k: layer_norm(n, x, axis=-2)),
        ("layer_norm", lambda n, x, k: standardized(n, x, *n.var_mean(x, 3))),
        ("layer_norm", lambda n, x, k: standardized(n, x, *n.var_mean(x, 3, 1)[::-1])),
        ("layer_norm", lambda n, x, k: standardized(n, x, n.mean(x, -1), n.var_mean(x, 2)[0])),
        ("layer_norm", lambda n, x, k: (c := x - n.mean(x, -1).mT) / n.sqrt(n.mean(c * c, -1) + 1)),
        ("layer_norm", lambda n, x, k: (c := x - n.mean(x, -1)) / n.sqrt(n.sum(c * c, -1) / 3 + 1)),
        ("layer_norm", lambda n, x, k: (c := x - n.mean(-x, -1)) / n.sqrt(n.mean(c * c, -1) + 1)),
        ("gelu", lambda n, x, k: x * 0.5 * (1 + n.erf(x / 1.414))),
        ("gelu", lambda n, x, k: x.mT * 0.5 * (1 + n.erf(x / math.sqrt(2)))),
        ("softmax", lambda n, x, k: (e := n.exp(x - n.max(x, -1))) / n.sum(e, -1).mT),
        (
            "softmax",
            lambda n, x, k: (e := n.reshape(n.exp(x - n.max(x, -1)), (-1, 8))) / n.sum(e, -1),
        ),
        (
            "layer_norm",
            lambda n, x, k: (
                (c := n.reshape(x - n.mean(x, -1), (-1, 8))) / n.sqrt(n.sum(c * c, -1) / 4 + 1)
            ),
        ),
        ("attention", lambda n, x, k: n.softmax(x @ x.mT, -2) @ x),
        ("attention", lambda n, x, k: n.softmax(x @ x.mT).mT @ x),
        ("attention", lambda n, x, k: n.softmax(n.where(k.m > 0, x @ x.mT, -2.0)) @ x),
        (
            "attention",
            lambda n, x, k: n.reshape(n.softmax(n.reshape(x @ x.mT, (-1, 16))), x.shape) @ x,
        ),
    ],
)
def test_a_lookalike_is_left_alone(op, f):
    assert op not in ops_of(f)


@pytest.mark.parametrize(
    "f",
    [
        lambda n, x, k: n.relu(n.conv(x, k.w)) + k.p,
        lambda n, x, k: n.norm(n.relu(n.conv(x, k.w)), k.a, k.b, k.c, k.d),
        lambda n, x, k: n.norm(n.conv(x, k.w) + x, k.a, k.b, k.c, k.d),
        lambda n, x, k: n.reshape(n.conv(x, k.w), (4, 16, 4)) + k.a[:, None, None],
        lambda n, x, k: (x @ k.m).mT + k.a,
        lambda n, x, k: x @ k.m + k.p,
        lambda n, x, k: (layer_norm(n, x) + k.a) * k.b,
        lambda n, x, k: layer_norm(n, x) * k.a[:, None],
    ],
)
def test_order_and_axes_are_kept(f):
    assert plan_of(f)


def test_constants_shapes_dead_and_duplicate_code():
    def f(n, x, k):
        n.sqrt(x)
        y = n.reshape(+n.reshape(x, (16, 16)).mT.mT, x.shape)
        return n.sum(y * n.exp(k.a + 1), 0) - n.sum(y * n.exp(k.a + 1), 0)[0] * 2

    assert ops_of(f) == ["multiply", "sum", "multiply", "subtract"]
    for name, op in [("constants", "exp"), ("shapes", "copy"), ("dead_code", "sqrt")]:
        assert op in ops_of(f, disable_passes=[name])
    assert ops_of(f, disable_passes=["duplicates"]).count("sum") == 2


def test_zeros_of_two_signs_are_no_duplicates():
    f = fr.compile(lambda x: (1 / (x * 0.0), 1 / (x * -0.0)))
    assert [y.tolist() for y in f(fr.ones(1))] == [[math.inf], [-math.inf]]


def test_a_bulky_constant_is_computed_rather_than_kept():
    column = fr.arange(1000.0)
    f = fr.compile(lambda x: x * (column[:, None] + fr.exp(-column)))
    before = fr.memory_stats().live
    assert_same(f(fr.ones(())), (column[:, None] + fr.exp(-column)).numpy())
    assert fr.memory_stats().live - before < 100_000


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_nan_and_infinity_survive_fusion(device):
    w, m = (fr.ones(shape, dtype=fr.float32, device=device) for shape in [(2, 1, 1, 1), (1, 2)])
    values = np.array([math.nan, math.inf, -math.inf, -1, 2], "f")
    x = fr.asarray(values, device=device)
    f = fr.compile(
        lambda x: (
            fr.nn.relu(fr.nn.conv2d(x[None, None, None], w) + 1)[0, 0, 0],
            fr.nn.relu(x[:, None] @ m + 1)[:, 0],
        )
    )
    for result in f(x):
        assert_same(result, np.maximum(values + 1, 0))


def test_an_unknown_pass_is_named():
    with pytest.raises(fr.ArgumentError, match=r"no pass 'fusion'; they are dead_code"):
        fr.compile(abs, disable_passes=["fusion"])


@pytest.mark.parametrize(
    "f",
    [
        lambda x, w: fr.nn.softmax((x * 1e-21) @ (x * 1e-21).mT / 1e-40) @ x,
        lambda x, w: fr.nn.batch_norm(fr.nn.conv2d(x, w), w[:, 0, 0, 0], w[:, 0, 0, 0] * 0, eps=0),
    ],
)
def test_a_factor_that_would_be_infinite_is_not_folded(f):
    x, w = fr.asarray(sample((1, 2, 3, 3))), fr.asarray(sample((2, 2, 1, 1), seed=1))
    assert_same(fr.compile(lambda x: f(x, w))(x), f(x, w).numpy())


@pytest.mark.parametrize(("dtype", "is_fused"), [("float16", True), ("float32", False)])
def test_gelu_may_have_a_constant_as_coarse_as_the_dtype_that_it_is_cast_to(dtype, is_fused):
    def f(x):
        x = fr.astype(x, fr.float32)
        return fr.astype(x * 0.5 * (1 + ops.erf(x / 1.4140625)), getattr(fr, dtype))

    x = sample(100, "float16")
    compiled = fr.compile(f)
    assert ("gelu" in [node.op for node in compiled.explain(fr.asarray(x)).nodes]) == is_fused
    wide = torch.tensor(x).double()
    expected = wide * 0.5 * (1 + torch.erf(wide / 1.4140625))
    assert_close(compiled(fr.asarray(x)), expected.numpy(), dtype)


@pytest.mark.parametrize("nan", [np.nan, np.float32("nan")])
def test_a_nan_keeps_its_sign(nan):
    x = fr.ones(1)
    both = fr.compile(lambda x: (fr.copysign(x, float(nan)), fr.copysign(x, -float(nan))))
    assert [y.item() for y in both(x)] == [1, -1]
    given = fr.compile(lambda x, sign: fr.copysign(x, float(sign)))
    assert [given(x, sign).item() for sign in (nan, -nan)] == [1, -1]
