import numpy as np
import pytest

import ferrule as fr
from ferrule import fft
from support.arrays import assert_close, assert_same, sample, scattered

ONE_AXIS = [{}, {"n": 3, "norm": "ortho"}, {"n": 8, "axis": 0, "norm": "forward"}, {"axis": -2}]
SEVERAL_AXES = [
    {},
    {"axes": (2, 0), "norm": "ortho"},
    {"s": (2, 7), "axes": (0, 1), "norm": "forward"},
    {"s": (6, -1), "axes": (1, 2)},
]


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(
    "name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fftn", "ifftn", "rfftn", "irfftn"]
)
def test_transforms_keep_their_precision(device, name, precision):
    complex_dtype = np.promote_types(precision, np.complex64).name
    takes_real = name in ("rfft", "rfftn", "ihfft")
    gives = precision if name in ("irfft", "irfftn", "hfft") else complex_dtype
    a = sample((3, 4, 5), precision if takes_real else complex_dtype)
    for options in SEVERAL_AXES if name.endswith("n") else ONE_AXIS:
        expected = getattr(np.fft, name)(a.astype(float if takes_real else complex), **options)
        assert_close(getattr(fft, name)(scattered(a, device), **options), expected, gives)


def test_fft_is_the_sum_that_defines_it(device):
    a, positions = sample(7), np.arange(7)
    expected = np.exp(-2j * np.pi * np.outer(positions, positions) / 7) @ a
    assert_close(fft.fft(fr.asarray(a, device=device)), expected, "complex64")


def test_empty_batches_and_signals(device):
    assert fft.rfft(fr.zeros((0, 6), device=device)).shape == (0, 4)
    assert fft.fft(fr.zeros(0, device=device), n=2).tolist() == [0, 0]
    assert fft.fftn(fr.asarray(2, device=device)).item() == 2 + 0j


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
def test_shifts_stay_on_the_device(device, policy, name):
    a = sample((3, 4, 1))
    for axes in [None, 0, (1, -1), ()]:
        with policy("float32"):
            result = getattr(fft, name)(scattered(a, device), axes=axes)
        assert_same(result, getattr(np.fft, name)(a, axes) if axes != () else a)


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies(device, name):
    for n in [1, 4, 7]:
        result = getattr(fft, name)(n, d=0.3, dtype=fr.float32, device=device)
        assert result.device is device
        assert_same(result, getattr(np.fft, name)(n, 0.3).astype(np.float32))


def test_a_transform_is_fallback_only_off_the_cpu():
    with fr.fallback("error"):
        assert fft.rfft(fr.ones(2, device="cpu")).tolist() == [2, 0]
        with pytest.raises(fr.FallbackError, match="rfft: custom:npu:0 has no kernel"):
            fft.rfft(fr.ones(2, device="npu"))


@pytest.mark.parametrize(
    ("name", "shape", "options", "message"),
    [
        ("fft", (4,), {"n": -1}, "n must be at least 1"),
        ("fft", (), {}, "axis -1 is out of range"),
        ("ifft", (0,), {}, "lengths must be at least 1"),
        ("irfft", (1,), {}, "lengths must be at least 1"),
        ("hfft", (4,), {"norm": None}, "norm must be"),
        ("fftn", (4, 4), {"s": (2,), "axes": (0, 1)}, "there are 2 axes"),
        ("fftn", (4, 4), {"axes": (0, 0)}, "names an axis twice"),
        ("rfftn", (), {}, "needs an axis"),
    ],
)
def test_a_bad_argument_is_named(name, shape, options, message):
    with pytest.raises(ValueError, match=f"^{name}: .*{message}"):
        getattr(fft, name)(fr.ones(shape), **options)


def test_a_bad_dtype_is_named():
    with pytest.raises(TypeError, match="rfft: takes real arrays"):
        fft.rfft(fr.asarray([1j]))
    with pytest.raises(TypeError, match="fftfreq: dtype must be a real float"):
        fft.fftfreq(4, dtype=fr.int64)


def test_a_scaled_transform_overflows_only_if_its_result_does(device):
    x = fr.full(1024, 1e36, dtype=fr.float32, device=device)
    for spectrum in (fft.ifft(x), fft.fft(x, norm="forward")):
        assert spectrum[0].item() == pytest.approx(1e36, rel=1e-6)
