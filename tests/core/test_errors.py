"""Bad input gets a typed error that names the cause, and the runtime stays usable."""

import re

import numpy as np
import pytest

import ferrule as fr


def ones(*shape, **options):
    return fr.ones(shape, **options)


def add_in_place(x, y):
    x += y


CASES = [
    (lambda: ones(2, device="custom:npx"), ValueError, "did you mean 'custom:npu'"),
    (lambda: ones(2, device="CPU"), ValueError, "did you mean 'cpu'"),
    (lambda: ones(2, device="gpu"), ValueError, "did you mean 'cuda'"),
    (lambda: ones(2, device="npu:2"), ValueError, "no device custom:npu:2"),
    (lambda: ones(2, device="npu:-1"), ValueError, "'npu:-1' is not a device name"),
    (lambda: ones(2, device=""), ValueError, "'' is not a device name"),
    (lambda: ones(2, device=0), TypeError, "not int"),
    (lambda: ones(2, device=fr.float32), TypeError, "ferrule.Device, not ferrule._core.DType"),
    (lambda: fr.onnx.backend.prepare("model.onnx"), TypeError, "expected a ModelProto"),
    (lambda: ones(2, 3) + ones(4), ValueError, "add: shapes (2, 3) and (4,) do not broadcast"),
    (lambda: ones(2, 3) @ ones(2, 3), ValueError, "matmul: cannot multiply shapes (2, 3) and"),
    (lambda: ones(2, 2, 2) @ ones(3, 2, 2), ValueError, "leading axes of (2, 2, 2) and (3, 2, 2)"),
    (lambda: ones(2, device="cpu") * ones(2, device="npu"), ValueError, "cpu and custom:npu:0"),
    (lambda: ones(2, device="npu") < ones(2, device="npu:1"), ValueError, "npu:0 and custom:npu:1"),
    (lambda: fr.concat([ones(1, device="cpu"), ones(0, device="npu")]), ValueError, "devices"),
    (lambda: ones(2, device="npu")[fr.arange(1, device="cpu")], ValueError, "different devices"),
    (lambda: ones(2) + np.ones(2), TypeError, "not ndarray; make one with ferrule.asarray"),
    (lambda: np.ones(2) + ones(2), TypeError, "not ndarray"),
    (lambda: ones(2) == [1, 1], TypeError, "not list"),
    (lambda: fr.add(1, 2), TypeError, "add: expected a Ferrule array"),
    (lambda: fr.exp(None), TypeError, "exp: needs an array"),
    (lambda: fr.sum([1, 2]), TypeError, "sum: expected a Ferrule array, not list"),
    (lambda: fr.mean(3), TypeError, "mean: expected a Ferrule array, not int"),
    (lambda: ones(2) & ones(2), TypeError, "bitwise_and: takes integer or bool arrays"),
    (lambda: fr.where(ones(2), 1, 2), TypeError, "the condition must be bool"),
    (lambda: ones(2, dtype="float32"), TypeError, "such as ferrule.float32"),
    (lambda: ones(2, dtype=np.float32), TypeError, "such as ferrule.float32"),
    (lambda: ones(2.0), TypeError, "must be an integer, not 2.0"),
    (lambda: ones(-1), ValueError, "negative length"),
    (lambda: ones(*[1] * 33), ValueError, "at most 32 axes"),
    (lambda: ones(2**40, 2**40), ValueError, "too large"),
    (lambda: ones(2**70), ValueError, "too large"),
    (lambda: fr.empty(2**50), MemoryError, "bytes wanted"),
    (lambda: fr.asarray([[1], [1, 2]]), ValueError, "inhomogeneous"),
    (lambda: fr.asarray(["1"], dtype=fr.float32), TypeError, "expected numbers"),
    (lambda: fr.asarray([None], dtype=fr.float32), TypeError, "expected numbers"),
    (lambda: fr.asarray([1j], dtype=fr.float32), TypeError, "imaginary"),
    (lambda: fr.asarray([300], dtype=fr.int8), OverflowError, "300"),
    (lambda: fr.asarray(2**80), OverflowError, "too large"),
    (lambda: fr.asarray(np.zeros(1, "datetime64[s]")), TypeError, "datetime64"),
    (lambda: fr.var(ones(2), correction="a"), TypeError, "correction must be a real number"),
    (lambda: fr.Array(), TypeError, "asarray"),
    (lambda: fr.sum(ones(2), axis=1), IndexError, "axis 1 is out of range"),
    (lambda: fr.sum(ones(2), axis=(0, -1)), ValueError, "twice"),
    (lambda: fr.reshape(ones(6), (4, 2)), ValueError, "6 elements of shape (6,)"),
    (lambda: fr.reshape(ones(6), (4, -1)), ValueError, "no length for -1"),
    (lambda: fr.reduce_as(ones(2, 3), ones(2)), ValueError, "(2,) does not broadcast to"),
    (lambda: bool(ones(2)), ValueError, "not a single value"),
    (lambda: add_in_place(ones(2), ones(3, 2)), ValueError, "shape (3, 2) into an array of shape"),
    (lambda: add_in_place(ones(2, dtype=fr.int8), 0.5), TypeError, "into an array of int8"),
    (lambda: add_in_place(fr.broadcast_to(ones(1), (3,)), 1), ValueError, "broadcast array"),
    (
        lambda: fr.nn.conv2d_transpose(ones(1, 3, 8, 8), ones(4, 2, 3, 3)),
        ValueError,
        "conv2d_transpose: x has 3 channels but w expects 4 (x is (1, 3, 8, 8), w is (4, 2, 3, 3))",
    ),
    (lambda: fr.nn.conv2d(ones(1, 1, 2, 2), ones(1, 1, 3, 3)), ValueError, "the window spans 3"),
    (lambda: fr.nn.conv2d(ones(1, 1, 4, 4), ones(2, 1, 3, 3), ones(3)), ValueError, "bias has"),
    (lambda: fr.nn.conv2d(ones(1, 4, 4, 4), ones(3, 2, 1, 1), groups=2), ValueError, "2 groups"),
    (lambda: fr.nn.conv2d(ones(1, 4, 4), ones(1, 1, 1, 1)), ValueError, "x must have 4 axes"),
    (lambda: fr.nn.max_pool2d(ones(1, 1, 4, 4), 2, stride=0), ValueError, "stride must be from 1"),
    (lambda: fr.nn.max_pool2d(ones(1, 1, 4, 4), 2, padding=2**40), ValueError, "padding must be"),
    (lambda: fr.nn.avg_pool2d(ones(1, 1, 4, 4), 2, padding=(1, 1, 1, 1)), ValueError, "(top, bot"),
    (
        lambda: fr.nn.conv2d_transpose(ones(1, 1, 2, 2), ones(1, 1, 2, 2), output_padding=1),
        ValueError,
        "less than the stride",
    ),
    (lambda: fr.nn.layer_norm(ones(2, 3), ones(2)), ValueError, "weight has shape (2,)"),
    (lambda: fr.fallback("never").__enter__(), ValueError, "'error', 'warn' or 'allow'"),
    (lambda: fr.configure("npu", turbo=True), ValueError, "cannot set turbo=true"),
    (lambda: fr.disable_kernels("npu", "matmull").__enter__(), ValueError, "no op named"),
    (
        lambda: fr.disable_kernels("npu", "ferrule.npu.decimate").__enter__(),
        ValueError,
        "custom op",
    ),
    (lambda: fr.checking(folder=True).__enter__(), TypeError, "folder must be a path, not bool"),
    (lambda: fr.random.normal(2, dtype=0), TypeError, "such as ferrule.float32, not 0"),
    (lambda: ones(2).to_device(None), TypeError, "needs a device, such as 'cpu' or x.device"),
    (lambda: fr.default_device(None).__enter__(), TypeError, "or x.device, not None"),
    (lambda: fr.configure("npu", memory_mb="\udc80"), ValueError, "options are UTF-8"),
    (lambda: fr.compile(fr.exp, disable_passes=None), TypeError, "list of names, not None"),
    (lambda: fr.compile(disable_passes=[["gelu"]]), TypeError, "names, not [['gelu']]"),
    (lambda: fr.Device("npu"), TypeError, "Device cannot be called; pass a name"),
    (lambda: fr.DType("float32"), TypeError, "DType cannot be called; the dtypes are"),
]


@pytest.mark.parametrize("default", ["cpu", "custom:npu"])
@pytest.mark.parametrize(("call", "built_in", "message"), CASES, ids=[case[2] for case in CASES])
def test_bad_input(default, call, built_in, message):
    with fr.default_device(default), fr.fallback("allow"):
        with pytest.raises(built_in, match=re.escape(message)) as caught:
            call()
        assert isinstance(caught.value, fr.FerruleError)
        assert (ones(2) + 1).tolist() == [2, 2]


def test_other_types_get_their_turn_at_an_operator():
    class Other:
        def __radd__(self, array):
            return "mine"

    assert ones(2) + Other() == "mine"
    assert (ones(2) == None) is False  # noqa: E711
