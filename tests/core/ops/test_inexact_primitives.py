"""Decompositions and front ends on a plugin whose maths is as bad as `conform` allows."""

import math
from fractions import Fraction

import numpy as np
import onnx
import pytest

import ferrule as fr
from ferrule._array.powers import exp2
from ferrule._conform.declarations import typed_ops
from ferrule._conform.op_test import OpTest
from ferrule._conform.variants import Variant
from ferrule._core import ops
from support.arrays import assert_same
from support.models import save_text_model
from support.plugins import sloppy_device
from support.single_nodes import SingleNode

FUNCTIONS = ["pow", "sqrt", "exp", "expm1", "log", "log1p", "erf", "sin", "cos", "tanh", "atan2"]

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_mode = pytest.mark.parametrize("run", [lambda f: f, fr.compile], ids=["eager", "compiled"])


@pytest.fixture(scope="module", params=["up", "down", "mixed"])
def sloppy(request, tmp_path_factory, built_plugins):
    return sloppy_device(tmp_path_factory.mktemp("sloppy"), built_plugins, request.param)


@pytest.fixture(autouse=True)
def on_the_device(sloppy):
    with fr.fallback("error"), fr.default_device(sloppy):
        yield


def ulps(actual, exact):
    actual = actual.numpy()
    return np.abs(actual - exact) / np.spacing(np.abs(exact).astype(actual.dtype))


def exponents_of(dtype):
    """Of every power of two, subnormals too."""
    limits = np.finfo(dtype)
    return np.arange(limits.minexp - limits.nmant, limits.maxexp)


@pytest.mark.parametrize("op", [*FUNCTIONS, "prod", "cumulative_prod"])
def test_the_plugin_conforms_and_so_do_products_on_it(sloppy, op):
    samples = ["odd", "special", "whole-range" if op in FUNCTIONS else "last-axis"]
    with np.errstate(all="ignore"):
        for typed_op in typed_ops(op, [fr.float32, fr.float64]):
            for sample in samples + ["range"] * (op == "prod"):
                test = OpTest(typed_op, Variant(sample), sloppy)
                test.verify(test.run_and_synchronize(test.launch))


@each_float
def test_the_plugin_is_wrong_by_all_that_is_allowed(dtype):
    x = fr.asarray(np.array([3, 5, 7], dtype))
    assert ulps(ops.pow(x, 2), np.array([9, 25, 49])).tolist() == [4, 4, 4]
    assert ulps(fr.sqrt(x * x), x.numpy()).tolist() == [4, 4, 4]


@each_float
@each_mode
def test_small_powers_are_exact(dtype, run):
    values = np.array([*range(-40, 41), 0.5, -0.0, np.inf, -np.inf, np.nan], dtype)
    powers = run(lambda x: [x**-1, x**1, x**2, fr.pow(x, 2.0), x ** np.int8(3)])
    with np.errstate(divide="ignore"):
        expected = [1 / values, values, values * values, values * values, values * values * values]
    for actual, exact in zip(powers(fr.asarray(values)), expected, strict=True):
        assert_same(actual, exact)
        zeros = exact == 0
        assert (np.signbit(actual.numpy()[zeros]) == np.signbit(exact[zeros])).all()


def test_the_compiler_makes_products_of_pow_with_a_constant_array():
    two, three = fr.asarray(2.0), fr.asarray(3.0)
    squares, cubes = fr.compile(lambda x: (x**two, x**three))(fr.asarray([19.0, -7.0]))
    assert (squares.tolist(), cubes.tolist()) == ([361, 49], [6859, -343])


@each_float
@pytest.mark.parametrize("on_cpu", [False, True])
def test_exp2_is_exact_at_every_whole_number(sloppy, dtype, on_cpu):
    whole = np.arange(-1100, 1100)
    x = np.array([*whole, -np.inf, np.inf, np.nan, 0.5], dtype)
    y = exp2(fr.asarray(x, device="cpu" if on_cpu else sloppy))
    with np.errstate(over="ignore"):
        assert_same(y[:-1], np.array([*np.ldexp(dtype(1), whole), 0, np.inf, np.nan], dtype))
    assert ulps(y[-1], np.sqrt(np.longdouble(2))) <= 4


def test_small_powers_promote_and_work_in_place():
    assert_same(fr.asarray([19, -3]) ** 2.0, np.float32([361, 9]))
    assert_same(fr.asarray([19, 1]) ** -1, np.int64([0, 1]))
    x = fr.asarray(np.float32([19, 2, 3]))
    view = x[::2]
    view **= 3
    assert_same(x, np.float32([6859, 2, 27]))


@each_float
@each_mode
def test_products_of_small_integers_are_exact(dtype, run):
    rows = np.random.default_rng(0).integers(-9, 10, (200, 7))
    rows[0] = [50, 50, 1, 1, 1, 1, 1]
    products = run(lambda x: (fr.prod(x, axis=1), fr.cumulative_prod(x, axis=1)))
    total, running = products(fr.asarray(rows.astype(dtype)))
    assert_same(total, rows.prod(1).astype(dtype))
    assert_same(running, rows.cumprod(1).astype(dtype))


@each_float
def test_products_are_exact_at_every_exponent(dtype):
    powers = np.ldexp(dtype(1), exponents_of(dtype))
    for factors in (powers[::-1], np.full_like(powers, -3), np.full_like(powers, 0.75), powers):
        with np.errstate(over="ignore"):
            assert_same(fr.prod(fr.asarray(np.stack([powers, factors])), axis=0), powers * factors)


@each_float
def test_log2_is_whole_at_powers_of_two_and_on_the_right_side_of_them(dtype):
    exponents = exponents_of(dtype)
    powers = np.ldexp(dtype(1), exponents)
    assert_same(fr.log2(fr.asarray(powers)), exponents.astype(dtype))
    assert (fr.log2(fr.asarray(np.nextafter(powers, np.inf))).numpy() >= exponents).all()
    assert (fr.log2(fr.asarray(np.nextafter(powers, 0))).numpy() <= exponents).all()


@each_float
def test_log10_is_whole_at_powers_of_ten(dtype):
    limits = np.finfo(dtype)
    exponents = range(math.ceil(math.log10(limits.tiny)), int(math.log10(limits.max)) + 1)
    powers = np.array([f"1e{n}" for n in exponents]).astype(dtype)
    assert_same(fr.log10(fr.asarray(powers)), np.array(exponents, dtype))


@each_float
@pytest.mark.parametrize(
    "name",
    ["log2", "log10", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"],
)
def test_no_formula_magnifies_the_errors_of_its_primitives(name, dtype):
    """One has up to two of them, each of up to 8 ULP of a result at the top of its binade."""
    near_one = 1 + np.outer([-1, 1], np.logspace(-15, 0, 100)).ravel()
    largest = math.log10(np.finfo(dtype).max) - 0.01
    x = np.concat([np.logspace(-largest, largest, 400), np.linspace(0, 90, 400), near_one])
    x = np.concat([x, -x, [np.inf, np.nan]]).astype(dtype)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        nearest = exact.astype(dtype)
        actual = getattr(fr, name)(fr.asarray(x))
        is_finite = np.isfinite(nearest)
        assert ulps(actual, exact)[is_finite].max() <= 18
    np.testing.assert_array_equal(actual.numpy()[~is_finite], nearest[~is_finite])


@each_float
def test_gelu_vanishes_far_below_zero(dtype):
    assert_same(fr.nn.gelu(fr.asarray(np.array([-40, -1e9, -1e30], dtype))), np.zeros(3, dtype))


@pytest.fixture
def run_model(tmp_path, sloppy):
    def run(text, opset=21, **feeds):
        model = fr.onnx.load(save_text_model(tmp_path / "m.onnx", text, opset=opset), sloppy)
        (y,) = model.run(feeds).values()
        return y

    return run


def power_model(exponent):
    return f"(int64[n] x, {exponent}[n] e) => (int64[n] y) {{ y = Pow(x, e) }}"


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_onnx_pow_of_integers_is_exact(run_model, name, dtype):
    cases = [
        (base, n, int(Fraction(base) ** n))
        for base in range(-12, 13)
        for n in range(-3 if base else 0, 64)
        if -(2**63) <= base**n < 2**63
    ]
    cases += [(k**q, p / q, k**p) for k in (0, 1, 2, 3) for q in (2, 4, 32) for p in (1, 3, 33)]
    cases += [(k * k + d, 0.5, k - (d < 0)) for k in (7, 1000, 10**6) for d in (-1, 0, 1)]
    cases += [(3_037_000_499**2, 0.5, 3_037_000_499), (2**63 - 1, 1, 2**63 - 1)]
    cases += [(1, 0.3, 1), (-1, 1e30, 1), (1, math.inf, 1), (5, -math.inf, 0), (10, 0.7, 5)]
    x, e, expected = zip(*cases, strict=True)
    y = run_model(power_model(name), x=np.int64(x), e=np.array(e, dtype))
    assert_same(y, np.int64(expected))


def test_onnx_reductions_of_integers_are_exact(run_model):
    def reduce(op, rows):
        node = f"a = Constant<value_ints = [1]>() y = {op}<keepdims = 0>(x, a)"
        return run_model(f"(int64[n, m] x) => (int64[n] y) {{ {node} }}", x=np.int64(rows))

    rows = [(a, b) for a in range(-30, 30) for b in range(30)] + [(3 * 10**7, 4 * 10**7)]
    assert_same(reduce("ReduceL2", rows), [math.isqrt(a * a + b * b) for a, b in rows])
    assert_same(reduce("ReduceLogSumExp", [[n] for n in range(-9, 9)]), range(-9, 9))
    assert_same(reduce("ReduceLogSum", [[1], [2], [3]]), [0, 0, 1])


def test_onnx_erf_of_integers_is_exact(run_model):
    x = np.int64([*range(-9, 10), -(2**63)])
    y = run_model("(int64[n] x) => (int64[n] y) { y = Erf(x) }", opset=9, x=x)
    assert_same(y, [int(math.erf(n)) for n in x])


@pytest.mark.parametrize("root", ["Sqrt(f)", "Pow(f, half)"])
def test_an_onnx_shape_from_a_square_root_is_exact(run_model, root):
    text = f"""(float[n] x) => (float[a, b] y) {{
        half = Constant<value_float = 0.5>()
        n = Shape(x) f = Cast<to = 1>(n) r = {root} side = Cast<to = 7>(r)
        shape = Concat<axis = 0>(side, side) y = Reshape(x, shape)
    }}"""
    assert run_model(text, x=np.zeros(196, np.float32)).shape == (14, 14)


@pytest.mark.parametrize("steps", [1, 2, 10])
def test_onnx_adam_does_not_magnify_the_error_of_pow(tmp_path, sloppy, steps):
    rate, zero, one = np.array(0.5, np.float32), np.float32([0]), np.float32([1])
    inputs = [rate, np.array(steps), zero, one, zero, zero]
    node = SingleNode("Adam", inputs, {"epsilon": 0.0}, "xxx", "ai.onnx.preview.training")
    proto = node.given(alpha=0.9, beta=0.999).proto()
    proto.opset_import.add(domain=node.domain, version=1)
    onnx.save(proto, tmp_path / "m.onnx")
    x, _, _ = fr.onnx.load(tmp_path / "m.onnx", sloppy).run(node.feeds()).values()
    a, b = float(np.float32(0.9)), float(np.float32(0.999))
    expected = -0.5 * math.sqrt((1 - b**steps) / (1 - b)) * (1 - a) / (1 - a**steps)
    assert ulps(x, np.array([expected])) <= 24
