"""Quantized nodes in the forms that the tools seldom write, and with wrong operands."""

import pickle
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import ferrule as fr
from support.quantized_models import reference
from support.single_nodes import assert_all_close

rng = np.random.default_rng(0)
u8, i8, f32, INT4, UINT4 = np.uint8, np.int8, np.float32, ml_dtypes.int4, ml_dtypes.uint4


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, int(limits.max) + 1, shape)).astype(dtype)


def scales(*shape):
    return np.asarray(rng.uniform(0.01, 0.03, shape), f32)


def floats(*shape):
    return rng.standard_normal(shape, f32)


@dataclass(frozen=True)
class Case:
    """One node. The inputs at `fed` are the model's, and the others are initializers."""

    op: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    fed: tuple = (0,)
    outputs: int = 1

    def with_input(self, position, x):
        inputs = [*self.inputs, *[None] * (position + 1 - len(self.inputs))]
        inputs[position] = x
        return replace(self, inputs=inputs)

    def given(self, **attributes):
        return replace(self, attributes=self.attributes | attributes)

    @property
    def feeds(self):
        return {f"in{at}": self.inputs[at] for at in self.fed}

    def save(self, path, *more):
        """Any further nodes follow it, and the last gives the outputs."""
        names = ["" if x is None else f"in{at}" for at, x in enumerate(self.inputs)]
        domain = "" if onnx.defs.has(self.op) else "com.microsoft"
        outputs = [f"out{n}" for n in range(self.outputs)]
        node = helper.make_node(self.op, names, outputs, "it", domain=domain, **self.attributes)
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        constants = [
            numpy_helper.from_array(np.asarray(x), name)
            for name, x in zip(names, self.inputs, strict=True)
            if name and name not in self.feeds
        ]
        results = map(helper.make_empty_tensor_value_info, [node, *more][-1].output)
        graph = helper.make_graph([node, *more], "test", inputs, list(results), constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        return path


def run(model, case):
    return [x.numpy() for x in model.run(case.feeds).values()]


def nbits(bits=4, depth=40, block_size=16):
    blocks = -(-depth // block_size)
    inputs = [floats(2, 3, depth), codes(u8, 5, blocks, block_size * bits // 8), scales(5, blocks)]
    return Case("MatMulNBits", inputs, {"K": depth, "N": 5, "bits": bits, "block_size": block_size})


def gather(data, *parameters, **attributes):
    inputs = [data, np.array([[3, 0], [-1, 3]]), *parameters]
    return Case("GatherBlockQuantized", inputs, {"block_size": 16} | attributes, fed=(1,))


def lstm(length):
    inputs = [floats(length, 2, 6), codes(i8, 1, 6, 16), codes(i8, 1, 4, 16), floats(1, 32), None]
    inputs += [floats(1, 2, 4), floats(1, 2, 4), floats(1, 12)]
    inputs += [scales(1, 16) / 4, np.zeros((1, 16), i8), scales(1) / 4, np.zeros(1, i8)]
    return Case(
        "DynamicQuantizeLSTM", inputs, {"hidden_size": 4, "direction": "reverse"}, outputs=3
    )


NBITS = nbits()
GATHER = gather(codes(u8, 6, 24), scales(6, 3), codes(u8, 6, 2))
DYNAMIC = Case(
    "DynamicQuantizeMatMul", [floats(2, 3, 9), codes(u8, 9, 5), scales(5), codes(u8, 5), floats(5)]
)
LSTM = lstm(3)

FLOAT_CASES = {
    "4 bits": NBITS,
    "odd depth": nbits(depth=33),
    "flat scales and zero points": NBITS.with_input(2, scales(15)).with_input(3, codes(u8, 10)),
    "zero points of one block": nbits(block_size=64).with_input(3, codes(u8, 5, 1)),
    "float zero points, bias": NBITS.with_input(3, floats(5, 3) + 8).with_input(5, floats(5)),
    "8 bits, zero points": nbits(8).with_input(3, codes(u8, 5, 3)),
    "a vector": NBITS.with_input(0, floats(40)),
    "no rows": NBITS.with_input(0, floats(0, 40)),
    "packed rows": GATHER,
    "packed rows, symmetric": gather(codes(u8, 6, 16), scales(6, 2)),
    "8-bit rows": gather(codes(u8, 6, 32), scales(6, 2), codes(u8, 6, 2), bits=8),
    "packed slabs": gather(codes(u8, 6, 2, 16), scales(6, 2, 2), quantize_axis=2),
    "int4 rows": gather(codes(INT4, 6, 35), scales(6, 3), codes(INT4, 6, 3)),
    "uint4 columns": gather(codes(UINT4, 32, 5), scales(2, 5), gather_axis=1, quantize_axis=0),
    "int4 blocks across rows": gather(codes(INT4, 32, 5), scales(2, 5), quantize_axis=0),
    "dynamic": DYNAMIC,
    "dynamic stacks": Case(
        "DynamicQuantizeMatMul",
        [floats(2, 3, 9), codes(u8, 2, 9, 5), scales(2, 1, 5), codes(u8, 2, 1, 5)],
    ),
    "lstm": LSTM,
    "long lstm": lstm(18),
}


@pytest.mark.parametrize("name", FLOAT_CASES)
def test_nodes_between_floats_need_no_fallback(name, strict_device, path):
    case = FLOAT_CASES[name]
    model = fr.onnx.load(case.save(path), device=strict_device)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_all_close(run(each, case), reference(path, case.feeds))


def test_float16_activations_with_4_bit_weights(path):
    exact = reference(NBITS.save(path), NBITS.feeds)
    half = replace(
        NBITS, inputs=[x.astype(np.float16) if x.dtype == f32 else x for x in NBITS.inputs]
    )
    assert_all_close(run(fr.onnx.load(half.save(path)), half), [exact[0].astype(np.float16)], 2**-9)


def operand(dtype, *shape, channels=()):
    return [codes(dtype, *shape), scales(*channels), codes(dtype, *channels)]


GEMM = Case(
    "QGemm", [*operand(u8, 3, 9), *operand(u8, 9, 4, channels=(4,)), np.int32(floats(4) * 999)]
)
CONV = Case(
    "QLinearConv",
    [*operand(u8, 1, 4, 9), *operand(u8, 6, 2, 3), f32(0.1), u8(99), np.int32(floats(6) * 999)],
    {"group": 2, "auto_pad": "SAME_LOWER", "strides": [2]},
)
MATMUL = Case("MatMulInteger", [codes(u8, 2, 3, 9), codes(u8, 9, 4), u8(7), codes(u8, 4)])
ADD = Case("QLinearAdd", [*operand(i8, 2, 1, 5), *operand(i8, 3, 1), f32(0.037), i8(3)])
DEQUANTIZE = Case(
    "DequantizeLinear", [codes(i8, 3, 7), scales(3, 3), codes(i8, 3, 3)], {"block_size": 3}
)
QUANTIZE = Case("QuantizeLinear", [floats(3, 7), scales(7), codes(np.int16, 7)])
POOL = [*operand(u8, 1, 5, 5, 3), f32(0.017), u8(120)]

INTEGER_CASES = {
    "gemm to floats": GEMM,
    "gemm with a full C": GEMM.with_input(6, np.int32(floats(3, 4) * 999)).given(alpha=0.5),
    "gemm transposed": Case(
        "QGemm",
        [*operand(u8, 9, 3), *operand(u8, 4, 9), None, f32(0.3), u8(99)],
        {"transA": 1, "transB": 1},
    ),
    "conv": CONV,
    "matmul": MATMUL,
    "matmul of a vector": MATMUL.with_input(0, codes(u8, 9)),
    "matmul of stacks": MATMUL.with_input(1, codes(u8, 2, 9, 4)).with_input(3, codes(u8, 2, 1, 4)),
    "matmul to floats": Case(
        "MatMulIntegerToFloat",
        [*MATMUL.inputs[:2], scales(), scales(4), *MATMUL.inputs[2:], floats(4)],
    ),
    "add": ADD,
    "add with no last zero point": replace(ADD, inputs=ADD.inputs[:7]),
    "channels last": Case("QLinearGlobalAveragePool", POOL, {"channels_last": 1}),
    "padded pool": Case("QLinearAveragePool", POOL, {"kernel_shape": [3, 3], "pads": [1] * 4}),
    "max pool": Case("MaxPool", [codes(i8, 1, 2, 7)], {"kernel_shape": [2], "pads": [1, 1]}),
    "ragged blocks": DEQUANTIZE,
    "quantize to 16 bits": QUANTIZE,
}


@pytest.mark.parametrize("name", INTEGER_CASES)
def test_nodes_on_integers(name, device, path):
    case = INTEGER_CASES[name]
    results = run(fr.onnx.load(case.save(path), device=device), case)
    expected = reference(path, case.feeds)
    assert_all_close(results, expected, 1e-6 if expected[0].dtype == f32 else 0)


def test_a_zero_point_for_each_row(path):
    """onnxruntime has no kernel for it."""
    case = MATMUL.with_input(2, codes(u8, 3))
    a, b, a_zero, b_zero = (x.astype(int) for x in case.inputs)
    (result,) = run(fr.onnx.load(case.save(path)), case)
    assert result.tolist() == ((a - a_zero[:, None]) @ (b - b_zero)).tolist()


@pytest.mark.parametrize(
    "x",
    [
        floats(40, 50),
        abs(floats(9)),
        -abs(floats(9)),
        np.zeros(3, f32),
        f32([-127.5, 0.5, 1.5, 127.5]),
    ],
)
def test_dynamic_quantization_is_exactly_onnxruntimes(x, device, path):
    case = Case("DynamicQuantizeLinear", [x], outputs=3)
    results = run(fr.onnx.load(case.save(path), device=device), case)
    assert_all_close(results, reference(path, case.feeds), 0)


@pytest.mark.parametrize("dtype", [INT4, UINT4])
def test_a_pair_in_4_bits_clamps_to_4_bits(dtype, strict_device, path):
    case = Case("QuantizeLinear", [floats(5, 6), scales(6) * 9, codes(dtype, 6)])
    case.save(path, helper.make_node("DequantizeLinear", ["out0", "in1", "in2"], ["y"]))
    results = run(fr.onnx.load(path, device=strict_device), case)
    assert_all_close(results, reference(path, case.feeds), 0)


def test_zero_points_for_each_row_and_column_of_a_stack(device, path):
    inputs = [codes(i8, 2, 3, 9), codes(u8, 2, 9, 4), codes(i8, 2, 3, 1), codes(u8, 2, 1, 4)]
    case = Case("MatMulInteger", inputs)
    a, b, a_zero, b_zero = (x.astype(int) for x in inputs)
    (result,) = run(fr.onnx.load(case.save(path), device=device), case)
    assert result.tolist() == ((a - a_zero) @ (b - b_zero)).tolist()


def test_an_integer_product_of_no_terms_is_zero(device, path):
    case = Case("MatMulInteger", [codes(u8, 2, 0), codes(u8, 0, 3), u8(7), u8(9)])
    (result,) = run(fr.onnx.load(case.save(path), device=device), case)
    np.testing.assert_array_equal(result, np.zeros((2, 3), np.int32), strict=True)


def save_with_branches(path, other_branch):
    """Both branches can read w and z, which are in int4. One rounds x, and multiplies it by w."""
    proto = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
    test (bool c, float[2, 6] x) => (y) <float s = {{0.125}}> {{
        y = If(c) <
            then_branch = first () => (float[2, 6] a) {{
                q = QuantizeLinear(x, s, z)
                rounded = DequantizeLinear(q, s, z)
                weights = DequantizeLinear(w, s, z)
                a = MatMul(rounded, weights)
            }},
            else_branch = second () => (float[2, 6] b) {{ {other_branch} }}
        >
    }}""")
    for name, x in (("w", codes(INT4, 6, 6)), ("z", codes(INT4))):
        proto.graph.initializer.append(numpy_helper.from_array(x, name))
    onnx.save(proto, path)
    return path


def test_branches_read_int4_initializers_of_their_graph(device, path):
    save_with_branches(path, "v = DequantizeLinear(w, s) b = MatMul(x, v)")
    model = fr.onnx.load(path, device=device)
    for each in (model, pickle.loads(pickle.dumps(model))):
        for condition in (True, False):
            feeds = {"c": np.array(condition), "x": floats(2, 6) * 3}
            assert_all_close([each.run(feeds)["y"].numpy()], reference(path, feeds))


def test_a_branch_that_moves_int4_elements_is_refused(path):
    save_with_branches(path, "t = Transpose(w) v = DequantizeLinear(t, s) b = MatMul(x, v)")
    with pytest.raises(fr.UnsupportedError, match="the dtype INT4"):
        fr.onnx.load(path)


def test_a_cast_of_an_int4_constant(path):
    case = Case("Cast", [codes(INT4, 3, 5)], {"to": onnx.TensorProto.FLOAT}, fed=())
    assert (
        run(fr.onnx.load(case.save(path)), case)[0].tolist() == case.inputs[0].astype(f32).tolist()
    )


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (NBITS.with_input(1, codes(u8, 5, 3, 4)), r"B must have shape \(5, 3, 8\)"),
        (NBITS.with_input(1, codes(u8, 0)), "B must have shape"),
        (NBITS.with_input(1, codes(i8, 5, 3, 8)), "B must be uint8, not int8"),
        (NBITS.with_input(2, scales(5, 2)), r"the scales must have shape \(5, 3\)"),
        (NBITS.with_input(2, np.float16(scales(5, 3))), "the scales must be float32"),
        (NBITS.with_input(3, codes(u8, 5, 3)), r"the zero points must have shape \(5, 2\)"),
        (NBITS.with_input(3, codes(i8, 5, 2)), "the zero points must be uint8 or float32"),
        (NBITS.with_input(5, floats(4)), r"the bias must have shape \(5,\)"),
        (NBITS.given(K=41), r"A must have shape \(2, 3, 41\)"),
        (NBITS.given(block_size=0), "must be positive"),
        (GATHER.with_input(2, scales(6, 2)), r"the scales must have shape \(6, 3\)"),
        (GATHER.with_input(3, codes(u8, 6, 3)), r"the zero points must have shape \(6, 2\)"),
        (GATHER.with_input(3, codes(UINT4, 6, 3)), "must have one dtype"),
        (GATHER.given(quantize_axis=2), "no axis 2"),
        (DEQUANTIZE.with_input(1, scales(3, 2)), r"the scale must have shape \(3, 3\)"),
        (DEQUANTIZE.with_input(1, scales(1, 1)), r"the scale must have shape \(3, 3\)"),
        (DEQUANTIZE.with_input(2, codes(i8, 3)), r"the zero point must have shape \(3, 3\)"),
        (DEQUANTIZE.with_input(2, codes(u8, 3, 3)), "the zero point must be int8, not uint8"),
        (QUANTIZE.with_input(1, scales(3)), r"the scale must have shape \(\) or \(7,\)"),
        (QUANTIZE.with_input(2, floats(7)), "the zero point must be int8 or"),
        (CONV.with_input(1, scales(4)), r"the scale of x must have shape \(\)"),
        (CONV.with_input(4, scales(5)), r"the scale of w must have shape \(\) or \(6,\)"),
        (CONV.with_input(8, floats(6)), "the bias must be int32"),
        (MATMUL.with_input(3, codes(u8, 9)), "the zero point of B must have shape"),
        (GEMM.given(transB=1), r"the scale of B must have shape \(\) or \(9,\)"),
        (ADD.with_input(7, u8(3)), "the zero point of C must be int8"),
        (ADD.with_input(4, i8(1)), "the scale of B must be a float"),
        (DYNAMIC.with_input(2, scales(9)), "the scale of B must have shape"),
        (LSTM.with_input(10, scales(1, 4)), "the scale of R must have shape"),
    ],
    ids=lambda x: x.op if isinstance(x, Case) else "",
)
def test_a_wrong_operand_is_an_error_at_load(case, cause, path):
    with pytest.raises(fr.ModelError, match=f"{case.op} node 'it': .*{cause}"):
        fr.onnx.load(case.save(path))


def test_a_length_that_is_free_at_load_is_checked_in_the_run(path):
    proto = onnx.load(QUANTIZE.save(path))
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "columns"
    onnx.save(proto, path)
    with pytest.raises(fr.ModelError, match=r"node 'it': the scale must have shape \(\) or \(1,\)"):
        fr.onnx.load(path).run({"in0": floats(3, 1)})


@pytest.mark.parametrize(
    ("case", "form"),
    [
        (NBITS.given(bits=2), "bits=2"),
        (NBITS.given(weight_prepacked=1), "weight_prepacked=1"),
        (NBITS.with_input(4, np.zeros(40, np.int32)), "the input g_idx"),
        (GATHER.given(bits=2), "bits=2"),
        (NBITS.given(_is_unpacked=1), "the attribute _is_unpacked"),
        (GATHER.given(_four_bit=1), "the attribute _four_bit"),
    ],
)
def test_other_forms_are_refused_by_name(case, form, path):
    with pytest.raises(fr.UnsupportedError, match=f"{case.op} with {form}"):
        fr.onnx.load(case.save(path))
