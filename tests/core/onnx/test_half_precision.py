"""float16 and bfloat16 models are right wherever their inputs and results are in range."""

import functools
import math
from collections import defaultdict

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import ferrule as fr
from ferrule.onnx import _mixed_precision
from ferrule.onnx._ops import matmul
from ferrule.onnx._registry import CONVERTERS
from support.models import save_text_model
from support.node_cases import as_numpy, node_cases

HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def assert_rounded_from(actual, exact, ulps=1):
    """Within `ulps`, and within float32's error where large terms cancel."""
    info = ml_dtypes.finfo(actual.dtype)
    with np.errstate(over="ignore"):
        rounded = exact.astype(actual.dtype).astype(np.float64)
    largest = np.abs(exact[np.isfinite(exact)]).max(initial=0)
    floor = float(info.smallest_subnormal) + 2e-6 * largest
    np.testing.assert_allclose(actual.astype(np.float64), rounded, ulps * float(info.eps), floor)


def normalized(x, axes=-1, eps=2**-10):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


CENTER = "m = ReduceMean(x, last) d = Sub(x, m)"
SPREAD = "v = ReduceMean(q, last) e = Add(v, eps) s = Sqrt(e)"

# Each has the nodes from x, of shape (2, 4, 8), to y, and the same in NumPy.
IN_PARTS = {
    "layer norm by Pow and Div": (f"{CENTER} q = Pow(d, two) {SPREAD} y = Div(d, s)", normalized),
    "layer norm by Mul and Reciprocal": (
        f"{CENTER} q = Mul(d, d) {SPREAD} r = Reciprocal(s) n = Mul(d, r) y = Mul(n, two)",
        lambda x: 2 * normalized(x),
    ),
    "layer norm from two moments": (
        """m = ReduceMean(x, last) a = Mul(x, x) b = ReduceMean(a, last) c = Mul(m, m)
        v = Sub(b, c) e = Add(v, eps) s = Sqrt(e) d = Sub(x, m) y = Div(d, s)""",
        normalized,
    ),
    "RMS norm": (
        f"q = Pow(x, two) {SPREAD} r = Div(two, s) y = Mul(x, r)",
        lambda x: 2 * x / np.sqrt((x * x).mean(-1, keepdims=True) + 2**-10),
    ),
    "instance norm with views between": (
        f"""{CENTER} a = Mul(d, d) b = Transpose(a) c = Identity(b) f = Transpose(c)
        shape = Shape(a) g = Flatten(f) q = Reshape(g, shape) {SPREAD} y = Div(d, s)""",
        normalized,
    ),
    "group norm": (
        f"""g = Reshape(x, groups) m = ReduceMean(g, last) d = Sub(g, m) q = Mul(d, d) {SPREAD}
        n = Div(d, s) shape = Shape(x) y = Reshape(n, shape)""",
        lambda x: normalized(x.reshape(2, 2, 16)).reshape(x.shape),
    ),
    "L2 norm": (
        """q = ReduceSumSquare(x, last) c = Max(q, eps) s = Sqrt(c) shape = Shape(x)
        t = Expand(s, shape) y = Div(x, t)""",
        lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True),
    ),
    "L2 norm with a shape that depends on the data": (
        """q = Mul(x, x) same = Equal(x, x) places = NonZero(same) count = Shape<start = 1>(places)
        c = Reshape(q, count) t = ReduceSum(c) y = Sqrt(t)""",
        lambda x: np.linalg.norm(x)[None],
    ),
    "standard deviation": (
        f"{CENTER} q = Mul(d, d) v = ReduceMean(q, last) y = Sqrt(v)",
        lambda x: x.std(-1, keepdims=True),
    ),
    "softmax": (
        "a = Mul(x, small) e = Exp(a) t = ReduceSum(e, last) y = Div(e, t)",
        lambda x: softmax(x / 32),
    ),
    "log-sum-exp": (
        "a = Mul(x, small) e = Exp(a) t = ReduceSum(e, last) y = Log(t)",
        lambda x: np.log(np.exp(x / 32).sum(-1, keepdims=True)),
    ),
    "softplus": (
        "a = Mul(x, small) e = Exp(a) t = Add(e, one) y = Log(t)",
        lambda x: np.logaddexp(x / 32, 0),
    ),
    "GELU by tanh": (
        """c = Pow(x, three) a = Mul(c, small) b = Add(x, a) t = Tanh(b) u = Add(t, one)
        v = Mul(x, u) y = Div(v, two)""",
        lambda x: x * (1 + np.tanh(x + x**3 / 32)) / 2,
    ),
    "the larger of two squares": (
        "a = Mul(x, x) b = Mul(a, two) more = Greater(b, a) c = Where(more, b, a) y = Sqrt(c)",
        lambda x: np.sqrt(2 * x * x),
    ),
    "a norm in a branch": (
        f"""y = If(yes) <
            then_branch = a() => (u) {{ {CENTER} q = Mul(d, d) {SPREAD} u = Div(d, s) }},
            else_branch = b() => (w) {{ w = Neg(x) }}>""",
        normalized,
    ),
    "mean-variance normalization": (
        "y = MeanVarianceNormalization<axes = [0, 2]>(x)",
        lambda x: normalized(x, (0, 2), 0),
    ),
    "layer norm with a broadcast scale": (
        "y = LayerNormalization<epsilon = 0.0009765625>(x, huge, huge)",
        lambda x: (normalized(x) + 1) * 2**15,
    ),
    "a scaled product": (
        """t = Transpose<perm = [0, 2, 1]>(x) p = MatMul(x, t) a = Mul(p, small) y = Sqrt(a)""",
        lambda x: np.sqrt(x @ x.mT / 32),
    ),
    "a sum that cancels": ("a = Neg(huge) y = Sum(huge, x, huge, a, a)", lambda x: x),
}

NUMBERS = {"one": 1, "two": 2, "three": 3, "eps": 2**-10, "small": 2**-5, "huge": 2**15}


def save_half_model(path, dtype, nodes, inputs="[2, 4, 8] x"):
    constants = "int64[1] last = {-1}, int64[3] groups = {2, 2, 16}, bool yes = {1}"
    inputs = ", ".join(dtype + one for one in inputs.split("; "))
    model = onnx.load(save_text_model(path, f"({inputs}) => (y) <{constants}> {{ {nodes} }}"))
    for name, number in NUMBERS.items():
        tensor = onnx.numpy_helper.from_array(np.array(number, HALVES[dtype]), name)
        model.graph.initializer.append(tensor)
    onnx.save(model, path)
    return path


def with_an_outlier(dtype):
    x = np.random.default_rng(0).integers(-24, 24, (2, 4, 8)) / 8
    x[..., 3] = 600
    return x.astype(HALVES[dtype])


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", IN_PARTS)
def test_an_op_in_parts_is_rounded_once(device, path, name, dtype):
    (nodes, formula), x = IN_PARTS[name], with_an_outlier(dtype)
    save_half_model(path, dtype, nodes)
    for disabled in ((), fr._graph.PASS_NAMES):
        y = fr.onnx.load(path, device, disable_passes=disabled).run({"x": x})["y"].numpy()
        assert y.dtype == x.dtype
        assert_rounded_from(y, formula(x.astype(np.float64)))


def test_a_layer_norm_in_parts_matches_onnxruntime_and_fuses(path):
    save_half_model(path, "float16", IN_PARTS["layer norm by Pow and Div"][0])
    model, inputs = fr.onnx.load(path, "cpu"), {"x": with_an_outlier("float16")}
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    assert_rounded_from(model.run(inputs)["y"].numpy(), expected)
    assert [node.op for node in model.explain(inputs).nodes] == ["cast", "layer_norm", "cast"]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("a = Mul(x, x) b = Cast<to = 10>(a) y = Sqrt(b)", np.inf),
        ("a = Mul(x, x) b = CastLike(a, x) y = Sqrt(b)", np.inf),
        ("a = Add(x, small) b = Cast<to = 10>(a) y = Sub(b, x)", 0),
        ("a = Mul(x, x) y = IsInf(a)", True),
        ("a = Mul(x, x) y = Cast<to = 1>(a)", 360_000),
        ("a = Mul(x, x) b = Cast<to = 1>(one) y = CastLike(a, b)", 360_000),
    ],
)
def test_where_a_value_is_rounded(target, path, nodes, expected):
    model = fr.onnx.load(save_half_model(path, "float16", nodes, "[1] x"))
    assert model.run({"x": [600]})["y"].item() == expected


@pytest.mark.parametrize(
    ("dtype", "nodes", "expected"),
    [
        ("float16", "a = MatMul(x, x) b = Add(a, one) c = Relu(b) y = Gemm(c, x)", []),
        ("float16", "a = Mul(x, two) b = Transpose(a) y = MatMul(b, x)", []),
        ("bfloat16", "a = MatMul(x, x) b = Div(a, two) c = Softmax(b) y = MatMul(c, x)", []),
        (
            "float16",
            "a = MatMul(x, x) b = Add(a, one) c = Sigmoid(b) d = Mul(b, c) y = MatMul(d, x)",
            ["cast", "cast"],
        ),
    ],
)
def test_a_device_with_half_products_keeps_them(path, monkeypatch, dtype, nodes, expected):
    monkeypatch.setattr(_mixed_precision, "supports", lambda *_: True)
    save_half_model(path, dtype, nodes, "[8, 8] x")
    model = fr.onnx.load(path, "cpu", disable_passes=["decompositions"])
    inputs = {"x": np.ones((8, 8), HALVES[dtype])}
    assert [node.op for node in model.explain(inputs).nodes if node.op == "cast"] == expected


def test_a_product_reads_an_input_that_is_out_of_range(path):
    save_half_model(path, "float16", "a = Mul(x, x) y = MatMul(a, w)", "[1, 1] x; [1, 1] w")
    y = fr.onnx.load(path, "cpu").run({"x": [[600]], "w": [[0.125]]})["y"]
    assert y.item() == np.float16(45_000)


def test_a_gemm_of_no_terms_gives_its_bias(target, path):
    save_half_model(path, "float16", "y = Gemm(a, b, c)", "[1, 0] a; [0, 2] b; [2] c")
    inputs = {"a": np.ones((1, 0), np.float16), "b": np.ones((0, 2), np.float16), "c": [3, 4]}
    assert fr.onnx.load(path).run(inputs)["y"].tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("b = Cast<to = 10>(u) a = Mul(b, b) y = Sqrt(a)", 600),
        ("b = CastLike(u, x) a = Mul(x, x) c = Add(b, a) y = Relu(c)", 604),
    ],
)
def test_values_after_a_custom_op_of_unknown_type_keep_their_dtype(path, nodes, expected):
    text = f"""<ir_version: 10, opset_import: ["": 21, "ferrule.npu": 1]>
        test (float[1] f, float16[1] x) => (y)
        {{ u = ferrule.npu.decimate<factor = 1>(f) {nodes} }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    with fr.fallback("allow"):
        y = fr.onnx.load(path, "npu").run({"f": [600], "x": [2]})["y"]
    assert (y.dtype, y.item()) == (fr.float16, expected)


def test_weights_are_not_copied_to_float32_for_a_device_that_would_not(path):
    model = onnx.load(save_half_model(path, "float16", "a = MatMul(x, w) y = Exp(a)", "[1, 64] x"))
    weights = np.zeros((64, 1024), np.float16)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    with fr.default_device("npu"), fr.fallback("allow"):
        before = fr.memory_stats().live
        prepared = fr.onnx.backend.prepare(model)
        assert (prepared.run(np.ones((1, 64), np.float16))["y"] == 1).all()
        assert fr.memory_stats().live - before < 1.5 * weights.nbytes


def gemm(path, attributes, a, b, c):
    save_half_model(path, "float16", f"y = Gemm{attributes}(a, b, c)", "[1, k] a; [k, 1] b; [1] c")
    inputs = {"a": [[a] * 1024], "b": [[b]] * 1024, "c": [c]}
    return [
        fr.onnx.load(path, disable_passes=disabled).run(inputs)["y"].item()
        for disabled in ((), fr._graph.PASS_NAMES)
    ]


@pytest.mark.parametrize(
    ("attributes", "a", "b", "c", "expected"),
    [
        ("<alpha = 0.001>", 10, 10, 0, 102.4),
        ("<beta = 2.0>", 10, 10, -50_016, 2368),
        ("<alpha = 1048576.0>", 2**-20, 2**-20, 0, 2**-10),
    ],
)
def test_gemm_rounds_only_its_result(target, path, attributes, a, b, c, expected):
    assert gemm(path, attributes, a, b, c) == [np.float16(expected)] * 2


def test_gemm_adds_its_bias_before_it_rounds(target, path):
    assert gemm(path, "", 10, 10, -60_000) == [np.float16(42_400)] * 2


def test_gemm_scales_first_on_a_device_with_no_float32_product(path, monkeypatch):
    monkeypatch.setattr(matmul, "can_upcast_matmul", lambda *_: False)
    assert gemm(path, "<alpha = 0.001>", 10, 10, 0) == pytest.approx([102.4] * 2, rel=2e-3)


FLOAT16_KERNELS = """
#include <ferrule/kernels/arithmetic_kernel.h>

static uint16_t* bits(const FrTensor* x) { return (uint16_t*)(memory_of(x->buffer) + x->offset); }

/* For positive powers of two, whose exponents add. */
FrCode fr_multiply_kernel(const FrCall* call, FrError* error) {
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    bits(call->outputs[0])[i] = bits(call->inputs[0])[i] + bits(call->inputs[1])[i] - 0x3C00;
  }
  return FR_OK;
}

static void register_kernels(FrRegistry* registry) {
  static const FrDType halves[] = {FR_FLOAT16, 0};
  FR_ADD_KERNEL(registry, multiply, halves, 0);
}
"""


def test_a_device_without_float32_does_not_fall_back(site, path):
    name = site.install_level0("table.register_kernels = register_kernels", code=FLOAT16_KERNELS)
    save_half_model(path, "float16", "a = Mul(x, x) y = Mul(a, x)", "[2] x")
    with fr.fallback("error"):
        assert fr.onnx.load(path, name).run({"x": [2, 4]})["y"].tolist() == [8, 64]


# The sweep takes its nodes from ONNX's node cases, and its results from ONNX's reference.

NOT_SWEPT = {
    *("Bernoulli", "Dropout", "Multinomial", "RandomNormalLike", "RandomUniformLike"),  # Random.
    *("BitCast", "Cast", "CastLike", "QuantizeLinear"),  # Their results depend on the dtype.
    "Scatter",  # The reference lacks it. It shares ScatterElements' converter.
}

CASES_FOR_EACH_OP = 3


def takes_half(node, opset, position, dtype):
    schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    return f"tensor({dtype})" in schema.inputs[min(position, len(schema.inputs) - 1)].types


@functools.cache
def swept_cases(dtype):
    """Cases of one node, with the names of the float inputs that may have this dtype."""
    by_op = defaultdict(list)
    for case in node_cases():
        node, *others = case.model.graph.node
        if others or node.op_type in NOT_SWEPT or not fr.onnx.backend.is_compatible(case.model):
            continue
        if "expanded" in case.name or any(attribute.HasField("g") for attribute in node.attribute):
            continue
        names = [x.name for x in case.model.graph.input]
        inputs = dict(zip(names, map(as_numpy, case.data_sets[0][0]), strict=True))
        opset = next(x.version for x in case.model.opset_import if x.domain == node.domain)
        halves = [
            name
            for position, name in enumerate(node.input)
            if name in inputs
            and inputs[name].dtype in (np.float32, np.float64)
            and takes_half(node, opset, position, dtype)
        ]
        if halves and all(0 < x.size < 12_000 for x in inputs.values()):
            by_op[node.op_type].append((case, inputs, halves))
    spread = [cases[:: math.ceil(len(cases) / CASES_FOR_EACH_OP)] for cases in by_op.values()]
    return [one for cases in spread for one in cases]


def retyped(model, halves, dtype):
    result = onnx.ModelProto()
    result.CopyFrom(model)
    for x in result.graph.input:
        if x.name in halves:
            x.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(HALVES[dtype]))
    for y in result.graph.output:
        y.ClearField("type")
    return result


# All their float inputs are made large. Of the others only the first is, as the rest are settings.
ALL_INPUTS_LARGE = {"Attention", "Einsum", "Gemm", "MatMul", "Mean", "Sum", "Conv", "ConvTranspose"}


@pytest.mark.parametrize(
    ("dtype", "largest"), [("float16", 600), ("float16", 50_000), ("bfloat16", 600)]
)
def test_every_op_with_large_values(target, dtype, largest):
    failures = {}
    for case, given, halves in swept_cases(dtype):
        op = case.model.graph.node[0].op_type
        inputs = dict(given)
        for name in halves:
            x = given[name]
            if name == halves[0] or op in ALL_INPUTS_LARGE:
                x = x * np.float32(largest / np.abs(x[np.isfinite(x)]).max(initial=1e-3))
            with np.errstate(over="ignore"):
                inputs[name] = np.asarray(x).astype(HALVES[dtype])
        try:
            with np.errstate(all="ignore"):
                wide = inputs | {name: inputs[name].astype(given[name].dtype) for name in halves}
                expected = ReferenceEvaluator(case.model).run(None, wide)
            results = fr.onnx.backend.prepare(retyped(case.model, halves, dtype)).run(inputs)
            for actual, exact in zip(results, expected, strict=True):
                if actual.dtype == HALVES[dtype]:
                    assert_rounded_from(actual, np.asarray(exact))
                else:
                    np.testing.assert_allclose(actual, exact, 1e-4)
        except (AssertionError, fr.FerruleError) as error:
            failures[case.name] = str(error)
    assert failures == {}


def test_the_sweep_has_every_converter_that_takes_float16():
    swept = {case.model.graph.node[0].op_type for case, *_ in swept_cases("float16")}
    taking = {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if schema.name in CONVERTERS
        and schema.inputs
        and "tensor(float16)" in schema.inputs[0].types
    }
    # No case of one node gives these a float tensor, and they do no arithmetic on one.
    lacking = "Equal EyeLike NonZero Optional OptionalHasElement Scan SequenceConstruct Trilu"
    assert taking - swept - NOT_SWEPT == {*lacking.split(), "SplitToSequence"}
