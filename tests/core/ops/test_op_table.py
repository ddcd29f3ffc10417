"""Each row of the op table agrees with the public headers, the type stub and the op's behaviour.

generic_dims.cpp checks the rows against their inference functions.
"""

import ast
import re
import runpy

import numpy as np
import pytest

import ferrule as fr
from ferrule._conform.declarations import typed_ops
from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.specs import SPECS
from ferrule._core import all_ops, ops
from ferrule._debug.call import Call
from ferrule._debug.comparison import _sum_of_magnitudes
from ferrule._decompositions import DECOMPOSITIONS, decompose
from support import ROOT
from support.plugins import INCLUDE

HEADERS = {path.name: path.read_text() for path in (INCLUDE / "ferrule/kernels").glob("*.h")}
TEXT = "".join(HEADERS.values())


def each(candidates):
    return pytest.mark.parametrize("op", list(candidates), ids=lambda op: op.name)


def names_in(arguments):
    """From a header's "x: T, bias: T optional" or a row's "x, bias?", to ["x", "bias?"]."""
    parts = [part.strip() for part in arguments.split(",") if part.strip()]
    return [part.split(":")[0] + "?" * part.endswith(" optional") for part in parts]


def sample_call(op):
    """The inputs and attributes of the conformance suite's ordinary case."""
    typed_op = next(typed_ops(op.name, [fr.float32, fr.int64, fr.complex64, fr.bool, fr.int8]))
    call = typed_op.spec.samples["odd"](InputGenerator(typed_op.dtype, op.name))
    return [x if x is None else fr.asarray(x, device="cpu") for x in call.inputs], call.attrs


def out_shape(op, x):
    """For an op that needs `out`."""
    return {ops.reduce_as: x.shape[1:], ops.resize: (*x.shape[:-1], 3)}.get(op, x.shape)


def test_the_table_has_the_ops_and_the_primitives_of_the_headers():
    declared = re.findall(r"^FR_(OP|PRIMITIVE)\((\w+),", TEXT, re.MULTILINE)
    assert sorted((op.name, op.is_primitive) for op in all_ops) == sorted(
        (name, macro == "PRIMITIVE") for macro, name in declared
    )
    assert all(getattr(ops, op.name) is op for op in all_ops)


@each(all_ops)
def test_a_signature_is_one_that_the_ops_header_gives(op):
    (header,) = (text for text in HEADERS.values() if f"({op.name}, FR_" in text)
    documented = [
        (names_in(inputs), names_in(outputs))
        for inputs, outputs in re.findall(
            r"\(([^()]*)\) -> \(([^()]*)\)", header.replace("\n *", "")
        )
    ]
    inputs, outputs = map(names_in, op.signature.split("->"))
    assert (inputs, [name.rstrip("?") for name in outputs]) in documented
    assert (op.input_count, op.output_count) == (len(inputs), len(outputs))


@each(all_ops)
def test_the_attributes_are_the_fields_of_the_headers_struct(op):
    size = re.search(rf"\({op.name}, (FR_\w+)\)", TEXT)[1]
    expected = {}
    if size != "FR_NO_ATTRS":
        struct = re.search(rf"#define {size} FR_SIZE_THROUGH\((\w+),", TEXT)[1]
        body = re.search(rf"typedef struct {struct} {{(.*?)}}", TEXT, re.DOTALL)[1]
        for kind, name, length in re.findall(r"^  (\w+) (\w+)(?:\[(\d)\])?;", body, re.M)[1:]:
            zero = 0.0 if kind == "double" else 0
            expected[name] = (zero,) * int(length) if length else zero
    assert repr(op.defaults) == repr(expected)


def test_the_activations_have_the_headers_codes():
    codes = re.findall(r"#define FR_ACTIVATION_(\w+) ([1-9]\d*)", TEXT)
    assert {op.name: op.activation for op in all_ops if op.activation} == {
        name.lower(): int(code) for name, code in codes
    }


def test_the_type_stub_is_current():
    tool = runpy.run_path(str(ROOT / "tools/op_stubs.py"))
    stub = tool["STUB"].read_text()
    is_current = ast.dump(ast.parse(stub)) == ast.dump(ast.parse(tool["updated"](stub)))
    assert is_current, "run python tools/op_stubs.py"


@each(op for op in all_ops if op.is_elementwise and op.input_count == 2)
def test_an_op_commutes_exactly_if_its_row_says_so(op):
    gen = InputGenerator(np.dtype("float32" if "f" in SPECS[op.name].kinds else "int64"), "")
    a, b = (fr.asarray(x, device="cpu") for x in np.meshgrid(gen.edge_values(), gen.edge_values()))
    commutes = np.array_equal(op(a, b).numpy(), op(b, a).numpy(), equal_nan=True)
    assert commutes == op.is_commutative


def test_only_binary_elementwise_ops_are_commutative():
    assert {(op.is_elementwise, op.input_count) for op in all_ops if op.is_commutative} == {
        (True, 2)
    }


@each(op for op in all_ops if op.input_count)
def test_an_op_commutes_with_a_shuffle_exactly_if_it_is_elementwise(op):
    inputs, attrs = sample_call(op)
    present = [x for x in inputs if x is not None]
    shape = present[0].shape
    order = np.random.default_rng(0).permutation(present[0].size)

    def shuffled(x):
        return x if x is None else fr.asarray(x.numpy().ravel()[order].reshape(shape), device="cpu")

    def run(inputs):
        dtype = fr.bool if op is ops.cast else present[0].dtype
        out = fr.empty(out_shape(op, present[0]), dtype=dtype, device="cpu")
        return op(*inputs, **attrs, out=out if op.needs_out else None)

    result = run(inputs)
    is_elementwise = (
        op.output_count == 1
        and all(x.shape == shape for x in (*present, result))
        and np.allclose(
            run(map(shuffled, inputs)).numpy(), shuffled(result).numpy(), equal_nan=True
        )
    )
    assert is_elementwise == op.is_elementwise


@each(op for op in all_ops if op.updates_input)
def test_an_op_that_updates_its_input_gives_the_same_in_place(op):
    (x, *others), attrs = sample_call(op)
    expected = op(x, *others, **attrs).tolist()
    assert expected != x.tolist()
    op(x, *others, **attrs, out=x)
    assert x.tolist() == expected


@each(op for op in all_ops if op.sums_terms and not op.needs_out)
def test_an_op_that_sums_terms_is_bounded_by_the_sum_of_their_magnitudes(op):
    inputs, attrs = sample_call(op)
    linear = attrs | ({"activation": 0} if "activation" in attrs else {})
    out = op(*inputs, **linear)
    result, bound = np.abs(out.numpy()), _sum_of_magnitudes(Call(op.name, inputs, attrs, [out]))
    assert (result <= bound * (1 + 1e-5)).all()
    assert (result < bound * 0.9).any()


@each(op for op in all_ops if op.name in DECOMPOSITIONS and not op.is_elementwise)
def test_an_op_is_a_contraction_exactly_if_its_decomposition_has_one(op):
    inputs, attrs = sample_call(op)
    out = fr.empty(out_shape(op, inputs[0]), dtype=inputs[0].dtype, device="cpu")
    results = op(*inputs, **attrs, out=out if op.needs_out else None)
    outputs = [(x.shape, x.dtype) for x in (results if op.output_count > 1 else [results])]
    with fr.profile() as profile:
        decompose(op.name, inputs, op.defaults | attrs, outputs)
    parts = [getattr(ops, record.op) for record in profile.records]
    assert any(part.is_contraction for part in parts) == op.is_contraction


def test_float32_cannot_stand_in_for_the_nextafter_of_float16():
    x = fr.asarray(np.ones(2, np.float16), device="npu")
    with fr.fallback("allow"):
        assert fr.nextafter(x, x + 1).tolist() == [1 + 2**-10] * 2
    with (
        fr.disable_kernels("cpu", "nextafter"),
        pytest.raises(fr.UnsupportedError, match="float16"),
    ):
        fr.nextafter(x.to_device("cpu"), 2)


def test_a_custom_op_has_its_counts_and_no_traits():
    op = fr.custom_ops("npu")["ferrule.npu.decimate"]._op
    assert (op.input_count, op.output_count, op.min_output_count) == (1, 1, 1)
    assert (op.is_primitive, op.is_elementwise, op.in_place_inputs) == (False, False, 0)
