"""The CPU reads float16 and bfloat16 weights as they are, against NumPy and PyTorch in float64.

Most inputs are small whole numbers, so sums are exact in any order.
"""

import gc

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

import ferrule as fr
from ferrule import nn
from ferrule._core import ops
from support.models import save_text_model


@pytest.fixture(params=[np.float16, ml_dtypes.bfloat16], ids=["float16", "bfloat16"])
def half(request):
    return request.param


@pytest.fixture(params=["portable", "avx2", "avx512"])
def simd(request):
    try:
        fr.configure("cpu", simd=request.param, threads=3)
    except ValueError:
        pytest.skip(f"this machine lacks {request.param}")
    yield
    fr.configure("cpu", simd="auto", threads=torch.get_num_threads())


@pytest.fixture
def draw():
    rng = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: rng.integers(-3, 4, shape).astype(dtype)


def own(x):
    return fr.asarray(x, copy=True)


def wide(x):
    return fr.astype(x, fr.float32)


def exact(x):
    return (x.numpy() if isinstance(x, fr.Array) else x).astype(np.float64)


def ops_of(compiled, *arguments):
    return [node.op for node in compiled.explain(*arguments).nodes]


def live_bytes():
    gc.collect()
    return fr.memory_stats("cpu").live


def bytes_held_after(call):
    before = live_bytes()
    call()
    return live_bytes() - before


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 1, 8),
        (1, 500, 333),
        (2, 35, 4211),
        (7, 67, 599),
        (25, 3, 49),
        (17, 1, 17),
        (29, 385, 131),
        (33, 801, 401),
        (150, 9, 290),
    ],
)
def test_products(simd, half, draw, rows, depth, columns):
    x, skip, bias = own(draw(depth, rows)).T, own(draw(rows, columns)), own(draw(columns))
    for w in (
        own(draw(depth, columns, dtype=half)),
        own(draw(columns, depth, dtype=half)).T,
        own(draw(depth, columns + 3, dtype=half))[::-1, 1:-2],
        own(draw(2 * depth, 2 * columns, dtype=half))[::2, ::2],
    ):
        compiled = fr.compile(lambda x, skip, w=w: nn.relu(x @ wide(w) + bias + skip))
        expected = np.maximum(exact(x) @ exact(w) + exact(bias) + exact(skip), 0)
        assert_array_equal(compiled(x, skip).numpy(), expected)
        assert ops_of(compiled, x, skip) == ["fused_matmul"]


@pytest.mark.parametrize("rows", [1, 25])
@pytest.mark.parametrize("order", ["C", "F"])
def test_every_weight_is_widened_exactly(simd, half, rows, order):
    """Each column has one of the 65,536 values, with subnormals, infinities and NaN among them."""
    values = np.arange(2**16, dtype=np.uint16).view(half)
    weights = np.zeros((19, values.size), half, order)
    weights[np.arange(values.size) % 19, np.arange(values.size)] = values
    w = own(weights) if order == "C" else own(weights.T).T
    actual = fr.compile(lambda x: x @ wide(w))(fr.ones((rows, 19), dtype=fr.float32))
    with np.errstate(invalid="ignore"):
        assert_array_equal(exact(actual), np.broadcast_to(exact(values), actual.shape))


@pytest.mark.parametrize("rows", [1, 40])
def test_sums_are_in_float32(simd, half, rows):
    rng = np.random.default_rng(0)
    x, w = own(rng.random((rows, 1001), np.float32)), own(rng.random((1001, 77)).astype(half))
    actual = fr.compile(lambda x: x @ wide(w))(x)
    np.testing.assert_allclose(actual.numpy(), exact(x) @ exact(w), rtol=2e-6)


def test_views_of_a_cast(half, draw):
    w, x = own(draw(3, 24, 40, dtype=half)), own(draw(2, 5, 24))

    def products(x, cast):
        return (
            x @ cast(w)[1, :, 3:30],
            x @ cast(w[2])[::-1],
            x @ cast(w[0, :, :24].T).T,
            x @ cast(w[0, :, :24].T)[:, 4:20],
            x[:, None] @ cast(w),
            x @ cast(w)[0, :, :3],
        )

    actual = fr.compile(lambda x: products(x, wide))(x)
    for found, expected in zip(actual, products(exact(x), exact), strict=True):
        assert_array_equal(found.numpy(), expected)


@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "groups"),
    [(3, 8, 3, 1), (33, 35, 3, 1), (40, 48, 1, 1), (32, 32, 3, 32), (24, 40, 5, 1)],
)
def test_convolutions(simd, half, draw, inputs, outputs, size, groups):
    image = draw(1, inputs, 14, 15)
    image[0, 0, 5, 5] = np.inf  # Winograd's algorithm then reads the original weights.
    x, w = own(image), own(draw(outputs, inputs // groups, size, size, dtype=half))
    for weights in (w, w.mT):
        compiled = fr.compile(lambda x, w=weights: nn.conv2d(x, wide(w), groups=groups))
        operands = (torch.from_numpy(exact(y).copy()) for y in (x, weights))
        assert_array_equal(compiled(x).numpy(), functional.conv2d(*operands, groups=groups))


def test_a_convolution_holds_only_its_packed_weights(half, draw):
    x, w = own(draw(1, 256, 3, 3, dtype=half)), own(draw(256, 256, 3, 3, dtype=half))
    compiled = fr.compile(lambda x: nn.conv2d(x, w))
    assert bytes_held_after(lambda: compiled(x)) < 1.25 * 4 * w.size


@pytest.mark.parametrize("dynamic", [None, {"ids": [0]}], ids=["fixed", "symbolic"])
def test_a_compiled_function_holds_no_copy(half, draw, dynamic):
    table, w = own(draw(1000, 256, dtype=half)), own(draw(256, 256, dtype=half))

    def network(ids):
        x = fr.astype(fr.take(wide(table), ids, axis=0), w.dtype)
        return wide(fr.stack([x, -x]) @ w) @ wide(table).T

    compiled, before = fr.compile(network, dynamic=dynamic), live_bytes()
    for ids in ([7], [1, 999, 3], list(range(40))):
        x = exact(table)[ids]
        expected = exact((np.stack([x, -x]) @ exact(w)).astype(half)) @ exact(table).T
        assert_array_equal(compiled(fr.asarray(ids)).numpy(), expected)
    assert live_bytes() - before < w.size


def test_written_weights_are_read_again(half, draw):
    x, w = own(draw(3, 40)), own(draw(40, 40, dtype=half))
    compiled = fr.compile(lambda x: x @ wide(w))
    compiled(x)
    w[3:] = 2
    assert_array_equal(compiled(x).numpy(), exact(x) @ exact(w))


def test_kernels_promote_the_weights(half, draw):
    """They run these nodes if the engine fails to compile."""
    x, w = own(draw(3, 40)), own(draw(40, 40, dtype=half))
    product = ops.fused_matmul(x, w, None, None, activation=0)
    assert_array_equal(product.numpy(), np.float32(exact(x) @ exact(w)), strict=True)
    image = nn.conv2d(x[:, :, None, None], w.T[:, :, None, None])
    assert_array_equal(image.numpy()[:, :, 0, 0], product.numpy(), strict=True)


def test_another_device_still_casts_its_weights_once(draw):
    x, w = draw(3, 256), draw(256, 256, dtype=np.float16)
    on_npu, weights = (fr.asarray(y, device="custom:npu") for y in (x, w))
    compiled = fr.compile(lambda x: nn.relu(x @ wide(weights)))
    with fr.fallback("allow"):  # The NPU has no cast from float16.
        assert_array_equal(compiled(on_npu).numpy(), np.maximum(exact(x) @ exact(w), 0))
    with fr.profile() as profile:
        compiled(on_npu)
    assert "cast" not in [record.op for record in profile.records]


def test_an_onnx_model_holds_no_copy(half, draw, tmp_path):
    table, w = draw(1000, 256, dtype=half), draw(256, 256, dtype=half)
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["x"]),
        helper.make_node("MatMul", ["x", "w"], ["h"]),
        helper.make_node("Relu", ["h"], ["r"]),
        helper.make_node("Gemm", ["r", "w"], ["g"], transB=1, alpha=0.125),
        helper.make_node("Transpose", ["table"], ["head"]),
        helper.make_node("MatMul", ["g", "head"], ["logits"]),
        helper.make_node("Cast", ["logits"], ["y"], to=TensorProto.FLOAT),
    ]
    graph = helper.make_graph(
        nodes,
        "tied",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, ["length"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["length", 1000])],
        [numpy_helper.from_array(table, "table"), numpy_helper.from_array(w, "w")],
    )
    path = tmp_path / "tied.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    model = fr.onnx.load(path, device="cpu")
    before = live_bytes()
    for ids in ([7], [1, 999, 3], list(range(40))):
        hidden = np.maximum(exact(table)[ids] @ exact(w), 0) @ exact(w).T / 8
        assert_array_equal(model.run({"ids": np.array(ids)})["y"].numpy(), hidden @ exact(table).T)
    assert live_bytes() - before < w.size


def test_a_model_with_state_holds_no_copy(draw, tmp_path):
    graph = """(float16[b, 1, n, 256] x, float16[b, 1, t, 256] past_k, float16[b, 1, t, 256] past_v)
        => (y, present_k, present_v) <float16[1] w = {0}> {
        v = MatMul(x, w)
        present_k = Concat<axis = 2>(past_k, x)
        present_v = Concat<axis = 2>(past_v, v)
        k = Transpose<perm = [0, 1, 3, 2]>(present_k)
        scores = MatMul(x, k)
        weights = Softmax(scores)
        mixed = MatMul(weights, present_v)
        y = MatMul(mixed, w)
    }"""
    path, w = save_text_model(tmp_path / "m.onnx", graph), draw(256, 256, dtype=np.float16)
    proto = onnx.load(path)
    proto.graph.initializer[0].CopyFrom(numpy_helper.from_array(w, "w"))
    onnx.save(proto, path)
    state = fr.onnx.load(path, device="cpu").with_state(max_length=4)
    before, x = live_bytes(), draw(1, 1, 4, 256, dtype=np.float16)
    for at in range(4):
        # A token's score with itself is so much the largest that it attends to nothing else.
        token = x[:, :, at : at + 1]
        expected = (exact(token) @ exact(w) @ exact(w)).astype(np.float16)
        assert_array_equal(state.run({"x": token})["y"].numpy(), expected)
    assert live_bytes() - before < w.size


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_torchs_backend_holds_no_wider_copy(draw, dtype):
    network = torch.nn.Sequential(torch.nn.Embedding(500, 256), torch.nn.Linear(256, 512)).to(dtype)
    compiled = torch.compile(network, backend="ferrule", dynamic=True, options={"device": "cpu"})
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.copy_(torch.from_numpy(draw(*parameter.shape)))
        table, w, bias = (parameter.double() for parameter in network.parameters())
        before = live_bytes()
        for ids in (torch.arange(6).view(2, 3), torch.arange(60).view(3, 20)):
            assert torch.equal(compiled(ids), (table[ids] @ w.T + bias).to(dtype))
    # The back end keeps its own copy of each parameter, whatever its dtype.
    assert live_bytes() - before < 1.5 * sum(x.nbytes for x in network.parameters())
