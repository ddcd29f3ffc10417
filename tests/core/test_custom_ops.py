import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ferrule as fr
from support.arrays import assert_close, sample, scattered

NAME = "ferrule.npu.decimate"


@pytest.fixture
def decimate():
    return fr.custom_ops("npu")[NAME]


def expected(x, factor=2, gain=1):
    return x.astype(float).reshape(*x.shape[:-1], -1, factor).mean(-1) * gain


def test_it_is_called_with_attributes_or_their_defaults(decimate):
    x = sample((3, 12))
    assert_close(decimate(scattered(x, "npu")), expected(x), "float32")
    assert_close(
        decimate(scattered(x, "npu:1"), factor=3, gain=0.5), expected(x, 3, 0.5), "float32"
    )
    assert decimate(fr.empty((0, 4), device="npu")).shape == (0, 2)
    assert repr(decimate) == f"<custom op {NAME}(x0, factor=2, gain=1.0)>"
    assert "neighbours" in decimate.__doc__
    assert fr.custom_ops("cpu") == {}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda op, x: op(x, factor=3), fr.ArgumentError, r"multiple of factor.*float32 \(4,\)"),
        (lambda op, x: op(x, factor=0.5), fr.ArgumentError, "factor cannot be 0.5"),
        (lambda op, x: op(x, out=x), fr.DTypeError, "no attribute out; it has factor, gain"),
        (lambda op, x: op(x, x), fr.DTypeError, "takes 1 inputs, not 2"),
        (lambda op, x: op(None), fr.DTypeError, "needs an array"),
        (lambda op, x: op(x > 0), fr.DTypeError, "does not take bool"),
        (lambda op, x: op(x.to_device("cpu")), fr.ArgumentError, "another plugin's op"),
    ],
)
def test_a_mistake_names_the_op_and_the_cause(decimate, call, error, message):
    with pytest.raises(error, match=f"{NAME}.*{message}"):
        call(decimate, fr.ones(4, device="npu"))


def test_it_is_traced_folded_and_checked_around(decimate):
    x, w = sample((2, 8)), sample(8, seed=1)
    weights = fr.asarray(w, device="npu")
    f = fr.compile(lambda x: decimate(x * 2, factor=4) + decimate(weights, factor=4, gain=3))
    with fr.fallback("error"), fr.checking():
        result = f(fr.asarray(x, device="npu"))
    assert_close(result, expected(x * 2, 4) + expected(w, 4, 3), "float32")
    nodes = f.explain(fr.asarray(x, device="npu")).nodes
    assert [node.op for node in nodes] == ["multiply", NAME, "add"]
    assert "factor=4" in nodes[1].text


def test_each_plugin_has_its_own_op_of_a_name(troubled, decimate):
    x = fr.ones(4, device=troubled)
    assert fr.compile(fr.custom_ops(troubled)[NAME])(x).tolist() == [1, 1]
    with pytest.raises(fr.ArgumentError, match="another plugin's op"):
        decimate(x)


def save_model(path, **attributes):
    node = helper.make_node("decimate", ["x"], ["d"], domain="ferrule.npu", **attributes)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph([node, helper.make_node("Neg", ["d"], ["y"])], "g", [x], [y])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ferrule.npu", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), path)
    return path


def test_an_onnx_node_in_the_vendors_domain_calls_it(tmp_path):
    path, x = save_model(tmp_path / "m.onnx", factor=3, gain=2.0), sample((2, 6))
    assert_close(fr.onnx.load(path, "npu").run({"x": x})["y"], -expected(x, 3, 2), "float32")
    with pytest.raises(fr.UnsupportedError, match=f"the op {NAME}"):
        fr.onnx.load(path, "cpu")
    with pytest.raises(fr.UnsupportedError, match="the attribute stride"):
        fr.onnx.load(save_model(path, stride=3), "npu")


SPLIT = """
#include <ferrule/custom_ops.h>

typedef struct Attrs { uint32_t struct_size; int64_t lengths[2]; } Attrs;

static FrCode rule(const FrCall* call, FrOutputType* const* outputs, FrError* error) {
  for (int i = 0; i < 2; ++i) outputs[i]->shape[0] = ((const Attrs*)call->attrs)->lengths[i];
  outputs[1]->dtype = call->inputs[1]->dtype;
  return FR_OK;
}
static FrCode split(const FrCall* call, FrError* error) {
  const char* x = memory_of(call->inputs[0]->buffer) + call->inputs[0]->offset;
  for (int i = 0; i < 2; x += 4 * call->outputs[i++]->shape[0]) {
    const FrTensor* out = call->outputs[i];
    memcpy(memory_of(out->buffer) + out->offset, x, 4 * out->shape[0]);
  }
  return FR_OK;
}
static FrAttribute lengths = {FR_ATTRIBUTE_SIZE, FR_INT64, "lengths", offsetof(Attrs, lengths), 2};
static FrCustomOp op = {
    .struct_size = FR_CUSTOM_OP_SIZE, .name = "com.acme.split", .input_count = 2,
    .output_count = 2, .attrs_size = sizeof(Attrs),
    .attributes = (const FrAttribute* const[]){&lengths, NULL}, .shape_rule = rule,
    .dtypes = (const FrDType[]){FR_FLOAT32, 0}, .launch = split};
static const FrCustomOp* list[] = {&op, NULL, NULL};
static FrCustomOps ops = {FR_CUSTOM_OPS_SIZE, list};
static const void* find(const char* name, uint32_t version) {
  return strcmp(name, FR_CUSTOM_OPS_EXTENSION) == 0 ? &ops : NULL;
}
"""


def test_array_attributes_and_several_inputs_and_outputs(site):
    name = site.install_level0("table.get_extension = find", code=SPLIT)
    split, x = fr.custom_ops(name)["com.acme.split"], fr.asarray([1.0, 2.0, 3.0], device=name)
    for f in (split, fr.compile(split)):
        assert [part.tolist() for part in f(x, x, lengths=(1, 2))] == [[1], [2, 3]]
    assert split(x, fr.asarray(np.int32(0), device=name), lengths=[1, 2])[1].dtype is fr.int32
    for lengths, error in [
        ([3], fr.UnsupportedError),
        ([-1, 1], fr.ArgumentError),
        (2, ValueError),
    ]:
        with pytest.raises(error, match=r"com\.acme\.split"):
            split(x, x, lengths=lengths)
    with pytest.raises(fr.DTypeError, match="argument 2 must be an array"):
        split(x, None, lengths=[1, 2])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ('op.name = "split"', "needs a name like"),
        ("op.name = NULL", "needs a name like"),
        ("op.shape_rule = NULL", "lacks a shape rule"),
        ("op.launch = NULL", "lacks a launch function"),
        ("op.input_count = 0", "1 to 32 inputs"),
        ("op.attrs_size = 264", "more than 256 bytes"),
        ("lengths.length = 3", "not a field of the struct"),
        ("lengths.dtype = FR_FLOAT32", "not int64 or float64"),
        ("list[1] = &op", "twice"),
    ],
)
def test_a_faulty_description_refuses_the_plugin(site, fault, message):
    name = site.install_level0(f"table.get_extension = find; {fault}", code=SPLIT)
    with pytest.raises(fr.DeviceError, match=message):
        fr.custom_ops(name)
