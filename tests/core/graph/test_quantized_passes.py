"""The quantization passes, each with near misses. NumPy is the oracle."""

import numpy as np
import pytest

import ferrule as fr
from ferrule._array.padding import PadMode, pad_axes
from ferrule._array.resizing import Coordinates, ResizeMode, resize
from ferrule._core import ops

rng = np.random.default_rng(0)
X = rng.integers(0, 256, (6, 8)).astype(np.uint8)
W = rng.integers(-128, 128, (8, 5)).astype(np.int8)
BIAS = rng.integers(-9999, 9999, 5).astype(np.int32)
LARGE = rng.integers(-128, 128, (80, 96)).astype(np.int8)


def constant(values, like, dtype=None):
    return fr.asarray(np.asarray(values, dtype), device=like.device)


def dequantize(x, scale=0.5, zero_point=3):
    return ops.dequantize(x, constant(scale, x, np.float32), constant(zero_point, x, x.dtype.name))


def quantize(x, scale=0.5, zero_point=3):
    return ops.quantize(x, constant(scale, x, np.float32), constant(zero_point, x, np.uint8))


def real(codes, scale=0.5, zero_point=3):
    return (codes.astype(np.float64) - zero_point) * scale


def rounded(x, scale=0.5, zero_point=3):
    return (np.rint(x / scale) + zero_point).clip(0, 255).astype(np.uint8)


def run(function, x, device="cpu"):
    """The result, and the ops of the plan."""
    compiled, argument = fr.compile(function), fr.asarray(x, device=device)
    with fr.fallback("error"):
        return compiled(argument).numpy(), [n.op for n in compiled.explain(argument).nodes]


MOVES = {
    "reshape": (lambda x: fr.reshape(x, (4, 12)), lambda x: x.reshape(4, 12)),
    "transpose": (lambda x: fr.reshape(x.T, (-1,)), lambda x: x.T.ravel()),
    "slice": (lambda x: x[1:, ::-2], lambda x: x[1:, ::-2]),
    "prefix": (lambda x: x[:2], lambda x: x[:2]),
    "concat": (lambda x: fr.concat([x, x[:2]]).T, lambda x: np.concatenate([x, x[:2]]).T),
    "gather": (lambda x: fr.take(x, constant([5, 0], x), axis=1), lambda x: x[:, [5, 0]]),
    "pad": (
        lambda x: pad_axes(x, [(1, 0), (0, 2)], PadMode.CONSTANT),
        lambda x: np.pad(x, [(1, 0), (0, 2)]),
    ),
    "pad with a value": (
        lambda x: pad_axes(x, [(1, 0), (0, 2)], PadMode.CONSTANT, 7.0),
        lambda x: np.pad(x, [(1, 0), (0, 2)], constant_values=7),
    ),
    "reflection": (
        lambda x: pad_axes(x, [(1, 0), (0, 2)], PadMode.REFLECT),
        lambda x: np.pad(x, [(1, 0), (0, 2)], "reflect"),
    ),
    "resize": (
        lambda x: resize(x, (12, 8), Coordinates.ASYMMETRIC, ResizeMode.FLOOR),
        lambda x: x.repeat(2, 0),
    ),
    "max_pool": (
        lambda x: ops.max_pool(x[None], window=[2], stride=[2], dilation=[1]),
        lambda x: x.reshape(1, 6, 4, 2).max(3),
    ),
}


@pytest.mark.parametrize("name", MOVES)
def test_values_stay_quantized_through_a_move(name):
    ours, theirs = MOVES[name]
    result, plan = run(lambda x: quantize(ours(dequantize(x))), X)
    assert result.tolist() == rounded(theirs(real(X))).tolist()
    assert not {"quantize", "dequantize"} & set(plan)


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("other", [(0.25, 3), (0.5, 4), (-0.5, 200)])
def test_a_pair_with_other_parameters_stays(name, other):
    ours, theirs = MOVES[name]
    result, plan = run(lambda x: quantize(ours(dequantize(x)), *other), X)
    assert result.tolist() == rounded(theirs(real(X)), *other).tolist()
    assert {"quantize", "dequantize"} <= set(plan)


def test_a_cancelled_pair_gives_an_array_of_its_own():
    x = fr.asarray(X.copy())
    fr.compile(lambda x: quantize(dequantize(x)))(x)[...] = 0
    assert x.tolist() == X.tolist()


def test_a_pair_whose_scale_overflows_stays():
    result, _ = run(lambda x: quantize(dequantize(x, 1e37, 0), 1e37, 0), X)
    assert result.tolist() == np.where(X > 34, 255, X).tolist()


COLUMNS = np.float32([1, 2, 4, 8, 16]) / 64
ROWS = np.float32([1, 2] * 4)[:, None] / 64

# The scale of the weights, the bias and its scale, and whether all of it is one node.
LAYERS = {
    "for each column": (COLUMNS, BIAS, COLUMNS / 2, True),
    "for the tensor": (0.125, BIAS, 0.0625, True),
    "for each row": (ROWS, BIAS, 1.0, False),
    "a bias in other units": (COLUMNS, BIAS, COLUMNS, False),
    "a bias that would wrap": (0.125, np.full(5, 2**31 - 128, np.int32), 0.0625, False),
    "a negative scale": (-0.125, BIAS, -0.0625, False),
}


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_becomes_one_integer_product(name, device):
    scale, bias, bias_scale, is_fused = LAYERS[name]

    def layer(x):
        y = dequantize(x) @ dequantize(constant(W, x), scale, -2)
        return quantize(fr.nn.relu(y + dequantize(constant(bias, x), bias_scale, 0)), 37.0)

    result, plan = run(layer, X, device)
    exact = real(X) @ real(W, scale, -2) + real(bias, bias_scale, 0)
    assert result.tolist() == rounded(exact.clip(0), 37.0).tolist()
    assert (plan == ["qlinear_matmul"]) == is_fused


def test_a_product_too_long_for_int32_is_not_summed_in_it():
    x, w = np.full((1, 40000), 255, np.uint8), np.full((40000, 1), 255, np.uint8)
    result, _ = run(lambda x: dequantize(x, 1, 0) @ dequantize(constant(w, x), 1, 0), x)
    np.testing.assert_allclose(result, [[40000 * 255**2]], rtol=1e-3)


def test_a_result_that_is_read_twice_is_not_requantized_away():
    def both(x):
        y = dequantize(x) @ dequantize(constant(W, x))
        return y + dequantize(quantize(y, 37.0), 37.0)

    result, plan = run(both, X)
    y = real(X) @ real(W)
    assert result.tolist() == (y + real(rounded(y, 37.0), 37.0)).tolist()
    assert plan.count("qlinear_matmul") == 1


@pytest.mark.parametrize(("factor", "is_fused"), [(COLUMNS, True), (ROWS[:6], False)])
def test_a_scale_for_each_column_joins_the_integer_product(factor, is_fused):
    def scaled(x):
        zeros = constant(3, x, np.uint8), constant(np.zeros(5, np.int8), x)
        sums = ops.qlinear_matmul(x, constant(W, x), *zeros, None, None, None, relu=0)
        return fr.astype(sums + constant(BIAS, x), fr.float32) * constant(factor, x)

    result, plan = run(scaled, X)
    assert result.tolist() == ((real(X, 1) @ W + BIAS) * factor).tolist()
    assert (plan == ["qlinear_matmul"]) == is_fused


FLOATS = rng.integers(-4, 4, (3, 80)).astype(np.float32)
BLOCKS = 2.0 ** rng.integers(-3, 0, (5, 1, 96))


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize(
    ("scale", "op"),
    [
        (0.5, "quantized_matmul"),
        (BLOCKS[0], "quantized_matmul"),
        (BLOCKS, "quantized_matmul"),
        (BLOCKS[:, :, :16].transpose(0, 2, 1), "dequantize"),  # One for each term of a sum.
    ],
)
def test_large_weights_stay_quantized(scale, op, device):
    blocks = LARGE.reshape(5, 16, 96)
    result, plan = run(
        lambda x: x @ fr.reshape(dequantize(constant(blocks, x), scale), (80, 96)), FLOATS, device
    )
    assert result.tolist() == (FLOATS @ real(blocks, scale).reshape(80, 96)).tolist()
    assert (op if device == "cpu" else "dequantize") in plan


@pytest.mark.parametrize(
    ("reader", "is_kept"),
    [
        (lambda x, w: x[0, :, None] + w, True),
        (lambda x, w: x[0, :, None] + w * 2, False),
        (lambda x, w: x + w[0, :80], False),
    ],
)
def test_a_constant_is_folded_if_dequantizing_it_again_would_be_in_vain(reader, is_kept):
    result, plan = run(lambda x: reader(x, dequantize(constant(LARGE, x))), FLOATS)
    assert result.tolist() == reader(FLOATS, real(LARGE)).tolist()
    assert ("dequantize" in plan) == is_kept


def test_a_tiny_constant_is_folded():
    result, plan = run(lambda x: x + dequantize(constant(LARGE[:, 0].copy(), x)), FLOATS)
    assert (result.tolist(), plan) == ((FLOATS + real(LARGE[:, 0])).tolist(), ["add"])


@pytest.mark.parametrize("scale", [0.5, BLOCKS[0], BLOCKS[0, :, :80].T])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_only_the_gathered_rows_are_dequantized(scale, dtype):
    table, rows = LARGE.view(dtype), np.array([79, 0, -2])
    result, plan = run(lambda x: fr.take(dequantize(constant(table, x), scale), x, axis=0), rows)
    assert result.tolist() == real(table, scale)[rows].tolist()
    assert plan in (["quantized_gather"], ["gather", "dequantize"])


INTEGER_CODE = {
    "wrapping": lambda xp, q: q * q + 200,
    "a cast": lambda xp, q: xp.astype(q, xp.int8),
    "a wide cast": lambda xp, q: xp.astype(xp.astype(q, xp.int32) * 2**24, xp.int32),
    "selecting": lambda xp, q: xp.where(q > 99, q, xp.flip(q, axis=0)),
    "a reduction": lambda xp, q: xp.max(q, axis=0),
    "an index": lambda xp, q: xp.argmax(q, axis=1),
    "stacking": lambda xp, q: xp.stack([q, q >> 1]),
}


@pytest.mark.parametrize("name", INTEGER_CODE)
def test_integer_code_on_quantized_values_needs_no_fallback(name, strict_device):
    code, x = INTEGER_CODE[name], real(X).astype(np.float32)
    result, _ = run(lambda x: fr.astype(code(fr, quantize(x)), fr.float32), x, strict_device)
    assert result.tolist() == code(np, X).astype(np.float32).tolist()


def test_an_engine_that_claims_a_qdq_group_gets_its_tiny_constant_in_integers():
    def group(x):
        return quantize(dequantize(x) + dequantize(constant(W[:, 0].copy(), x)), 37.0)

    result, plan = run(group, X)
    assert result.tolist() == rounded(real(X) + real(W[:, 0]), 37.0).tolist()
    assert plan == ["dequantize", "dequantize", "add", "quantize"]


def test_without_the_integer_kernels_a_group_keeps_its_pairs_and_its_integer_weights():
    x = rng.integers(0, 8, (3, 80)).astype(np.uint8)

    def layer(x):
        return quantize(dequantize(x) @ dequantize(constant(LARGE, x)), 37.0)

    with fr.disable_kernels("cpu", "qlinear_matmul", "quantized_matmul"):
        result, plan = run(layer, x)
    assert result.tolist() == rounded(real(x) @ real(LARGE), 37.0).tolist()
    assert plan == ["dequantize", "dequantize", "matmul", "quantize"]
