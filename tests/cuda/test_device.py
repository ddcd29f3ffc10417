"""What is particular to a GPU: staging, vectors, wide indices, TF32, sharing and sticky errors."""

import ctypes

import numpy as np
import pytest

import ferrule as fr
from ferrule import _core
from support import run_python

random = np.random.default_rng(0)


def randn(*shape):
    return random.standard_normal(shape, np.float32)


def test_a_copy_may_be_larger_than_all_the_pinned_memory():
    data = random.integers(0, 256, (40 << 20) + 3, np.uint8)
    assert np.array_equal(fr.asarray(data).numpy(), data)


@pytest.mark.parametrize("columns", [8, 64, 67, 4096])
@pytest.mark.parametrize("start", [0, 1])
def test_vector_loads_are_used_only_where_they_are_aligned(columns, start):
    a, row, column = randn(5, columns + 4), randn(columns), randn(5, 1)
    x, a = fr.asarray(a)[:, start : start + columns], a[:, start : start + columns]
    y = x * fr.asarray(row) + fr.asarray(column)
    np.testing.assert_array_equal(y.numpy(), a * row + column)
    np.testing.assert_array_equal(fr.argmax(x, axis=1).numpy(), a.argmax(1))
    for axis in (0, 1, None):
        np.testing.assert_allclose(fr.sum(x, axis=axis).numpy(), a.sum(axis, float), atol=1e-4)
    powers = np.exp(a.astype(float))
    np.testing.assert_allclose(fr.nn.softmax(x).numpy(), powers / powers.sum(1)[:, None], 1e-5)
    expected = (a - a.mean(1, float)[:, None]) / np.sqrt(a.var(1, float) + 1e-5)[
        :, None
    ] * row + row
    normalized = fr.nn.layer_norm(x, fr.asarray(row), fr.asarray(row))
    np.testing.assert_allclose(normalized.numpy(), expected, atol=1e-5)


def test_offsets_may_pass_32_bits():
    values = random.integers(0, 50, (3, 4), np.uint8)
    whole = fr.empty(2**32 + 64, dtype=fr.uint8)
    x = _core.as_strided(whole, (3, 4), (2**31 + 1, 2), 0)
    x[...] = fr.asarray(values)
    assert int(whole[2**32 + 2]) == values[2, 0]
    np.testing.assert_array_equal((x + x).numpy(), values + values)
    for axis in (0, 1):
        np.testing.assert_array_equal(fr.max(x, axis=axis).numpy(), values.max(axis))
    np.testing.assert_array_equal(fr.take(x, fr.asarray([2, 0]), axis=0).numpy(), values[[2, 0]])
    del x, whole
    fr.empty(0).device._empty_cache()


def test_a_batch_times_one_matrix_needs_no_copy(calls):
    a, b = randn(2, 3, 5, 7), randn(9, 7)
    x, y = fr.asarray(a), fr.asarray(b).T
    assert calls("cuLaunchKernel", lambda: x @ y) == 0
    np.testing.assert_allclose((x @ y).numpy(), a @ b.T, atol=1e-5)


@pytest.mark.parametrize("product", [fr.matmul, fr.nn.conv2d])
def test_tf32_is_off_unless_it_is_asked_for(product):
    x, exact = fr.full((1, 1, 1, 1), 1 + 2**-11), (1 + 2**-11) ** 2
    assert product(x, x).numpy().item() == exact
    fr.configure("cuda", tf32=True)
    assert product(x, x).numpy().item() != exact


def test_a_bad_index_is_not_lost_among_many_launches():
    x, good = fr.arange(3.0), fr.asarray([1])
    before, bad = fr.take(x, good), fr.take(x, fr.asarray([7]))
    later = [fr.take(x, good) for _ in range(5000)]
    with pytest.raises(IndexError, match="index 7 is out of range for an axis of length 3"):
        bad.numpy()
    assert fr.concat([before, *later[4090:4100]]).numpy().tolist() == [1] * 11


class Foreign:
    """Hides that an array is Ferrule's, and notes the stream that it is asked for."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream, **options):
        self.stream = stream
        return self.array.__dlpack__(stream=stream, **options)


@pytest.mark.parametrize("index", [0, 1])
def test_dlpack_shares_memory(index):
    x = fr.arange(9.0, device=f"cuda:{index}")
    assert x.__dlpack_device__() == (2, index)
    producer = Foreign(x[1:])
    y = fr.from_dlpack(producer)
    assert y.device == x.device
    assert producer.stream > 2
    y += 1
    assert x.numpy().tolist() == [0, *range(2, 10)]


@pytest.fixture
def side_stream(stand_in):
    """Another library's non-blocking stream, with its context current, as PyTorch leaves it."""
    context, stream = ctypes.c_void_p(), ctypes.c_void_p()
    fr.synchronize("cuda")
    assert stand_in.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    stand_in.cuCtxPushCurrent_v2(context)
    assert stand_in.cuStreamCreate(ctypes.byref(stream), 1) == 0
    yield stream
    stand_in.cuStreamDestroy_v2(stream)
    stand_in.cuCtxPopCurrent_v2(ctypes.byref(context))


def address_in(capsule):
    unpack = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    return unpack(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")[0]


@pytest.mark.parametrize("default", [1, 2, None])
def test_a_consumers_stream_waits_for_queued_work(default, side_stream, stand_in):
    x, stream = fr.zeros(4, dtype=fr.int32), default or side_stream.value
    fr.synchronize("cuda")
    x += 7
    address, seen = address_in(x.__dlpack__(stream=stream)), (ctypes.c_int32 * 4)()
    stand_in.cuMemcpyDtoHAsync_v2(seen, *map(ctypes.c_void_p, (address, 16, stream)))
    assert list(seen) == [7] * 4


@pytest.mark.usefixtures("side_stream")
@pytest.mark.parametrize("nines", [lambda: fr.full(4, 9), lambda: fr.asarray([9] * 4)])
def test_dropped_memory_is_not_reused_under_work_on_the_default_stream(nines, stand_in):
    legacy, pinned = 1, ctypes.c_void_p()
    stand_in.cuMemHostAlloc(ctypes.byref(pinned), ctypes.c_size_t(32), 0)
    capsule = fr.full(4, 7).__dlpack__(stream=legacy)
    address = address_in(capsule)
    assert stand_in.cuMemcpyDtoHAsync_v2(pinned, *map(ctypes.c_void_p, (address, 32, legacy))) == 0
    del capsule
    assert address_in(nines().__dlpack__()) == address
    stand_in.cuStreamSynchronize(ctypes.c_void_p(legacy))
    assert list((ctypes.c_int64 * 4).from_address(pinned.value)) == [7] * 4


@pytest.mark.parametrize("ours_alone", [True, False])
def test_our_work_spares_another_librarys_capture(ours_alone, side_stream, stand_in):
    graph, global_mode, invalidated = ctypes.c_void_p(), 0, 901
    assert stand_in.cuStreamBeginCapture_v2(side_stream, global_mode) == 0
    fr.empty(0).device._empty_cache()
    assert float(fr.sum(fr.ones(3))) == 3
    fr.empty(0).device._empty_cache()
    if not ours_alone:  # The thread is back in its own mode, in which this is forbidden.
        stand_in.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(8))
    code = stand_in.cuStreamEndCapture(side_stream, ctypes.byref(graph))
    assert code == (0 if ours_alone else invalidated)


@pytest.mark.parametrize("stream", [0, 3])
def test_a_number_that_is_no_stream_is_refused(stream):
    with pytest.raises(ValueError, match="a CUDA stream is 1"):
        fr.ones(1).__dlpack__(stream=stream)


def test_a_sticky_error_loses_only_that_device():
    run_python("""
        import ctypes, pytest
        x, other = fr.ones(4, device="cuda"), fr.ones(4, device="cuda:1")
        fr.synchronize("cuda")
        # Another library in the process frees the array's memory.
        capsule, pointer = x.__dlpack__(), ctypes.POINTER(ctypes.c_void_p)
        unpack = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)
        address = unpack(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")[0]
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        driver.cuCtxPushCurrent_v2(context)
        y = x + x
        assert driver.cuMemFree_v2(ctypes.c_void_p(address)) == 0

        with pytest.raises(fr.DeviceError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
            y.numpy()
        with pytest.raises(fr.DeviceError, match="lost"):
            fr.ones(4, device="cuda")
        assert float(fr.sum(other)) == 4
    """)


def test_the_failure_of_a_library_is_survived(monkeypatch):
    x = fr.ones((2, 2))
    with monkeypatch.context() as patch:
        patch.setenv("STAND_IN_FAIL", "cublasGemmStridedBatchedEx 14")
        with pytest.raises(fr.DeviceError, match="cuBLAS failed"):
            x @ x
    assert float(fr.sum(x @ x)) == 8


FUNCTIONS = {"conv": "cudnnConvolutionForward", "conv_transpose": "cudnnConvolutionBackwardData"}


def routes_of(profile, op):
    return {record.route for record in profile.records if record.op == op}


@pytest.mark.parametrize(
    ("op", "has_bias", "dilation", "is_widened"),
    [
        ("conv", False, 2, False),
        ("conv", True, 1, True),
        ("conv_transpose", False, 1, False),
        ("conv_transpose", True, 1, True),
        ("conv_transpose", False, 2, True),  # The stand-in has only algorithm 0 for this.
    ],
)
def test_cudnn_gets_no_float16_that_it_may_round_twice(op, has_bias, dilation, is_widened, calls):
    def convolve(device):
        x, w = (fr.ones((1, 1, n, n), dtype=fr.float16, device=device) for n in (5, 2))
        bias = fr.ones(1, dtype=fr.float16, device=device) if has_bias else None
        return getattr(fr.nn, op.replace("conv", "conv2d"))(x, w, bias, dilation=dilation).numpy()

    with fr.profile() as profile:
        assert calls(FUNCTIONS[op], lambda: convolve("cuda")) == 1
    assert routes_of(profile, op) == {"decomposition" if is_widened else "kernel"}
    np.testing.assert_array_equal(convolve("cuda"), convolve("cpu"), strict=True)


def test_a_convolution_that_cudnn_declines_is_decomposed(monkeypatch):
    monkeypatch.setenv("STAND_IN_FAIL", "cudnnGetConvolutionForwardWorkspaceSize 3002")
    with fr.profile() as profile:
        y = fr.nn.conv2d(fr.ones((1, 1, 2, 13)), fr.ones((1, 1, 2, 11)))
    assert routes_of(profile, "conv") == {"decomposition"}
    assert y.numpy().tolist() == [[[[22] * 3]]]


@pytest.mark.parametrize("length", [200, 20_000])
def test_a_running_product_stays_zero_though_later_factors_alone_would_overflow(length):
    x = fr.asarray(np.arange(length, dtype=np.float32))
    np.testing.assert_array_equal(fr.cumulative_prod(x).numpy(), np.zeros(length))
