"""Fourier transforms. ONNX holds a complex number as a last axis of length 2."""

import math
from functools import partial

import numpy as np

from ferrule import _core, fft
from ferrule._array.arguments import checked_axis, with_length
from ferrule._array.elementwise import imag, real
from ferrule._array.manipulation import slice_axis, stack
from ferrule._base.dtypes import float64
from ferrule._base.errors import ArgumentError
from ferrule._core import Array
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import check_rank, rounded_once
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import DTYPES, owned


@converter("DFT", since=20, settings=["length", "axis"], precision="float32")
@rounded_once
def dft(
    x: Array,
    length: int | None = None,
    axis: int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    axis = checked_axis("DFT", -2 if axis is None else axis, x.ndim)
    if x.shape[-1] not in (1, 2) or axis == x.ndim - 1:
        raise ArgumentError(f"cannot transform axis {axis} of shape {x.shape}")
    checked_size(with_length(x.shape, axis, length or 0), x.dtype)
    signal = _core.cast(x[..., 0], _core.complex_dtype(x.dtype))
    if x.shape[-1] == 2:
        signal = signal + x[..., 1] * 1j
    if inverse and onesided:
        return fft.irfft(signal, n=length, axis=axis)[..., None]
    y = (fft.ifft if inverse else fft.fft)(signal, n=length, axis=axis)
    if onesided:
        y = slice_axis(y, axis, slice(y.shape[axis] // 2 + 1))
    return stack([real(y), imag(y)], axis=-1)


converter("DFT", settings=["length"], precision="float32")(partial(dft, axis=1))


@converter("STFT", settings=["step", "length"], precision="float32")
@rounded_once
def stft(
    x: Array,
    step: int,
    window: Array | None = None,
    length: int | None = None,
    *,
    onesided: int = 1,
) -> Array:
    x = x[..., None] if x.ndim == 2 else x  # PyTorch leaves out the last axis of a real signal.
    check_rank("the signal", x, 3)
    batch, total, parts = x.shape
    length = length or (total if window is None else window.size)
    if step < 1 or not 0 < length <= total:
        raise ArgumentError(f"cannot cut {total} samples into frames of {length}, {step} apart")
    shape = checked_size((batch, (total - length) // step + 1, length, parts), x.dtype)
    outer, along, inner = x._strides
    frames = _core.as_strided(x, shape, (outer, along * min(step, total), along, inner), 0)
    return dft(frames if window is None else frames * window[:, None], onesided=onesided)


@converter("MelWeightMatrix", settings=["bands", "dft_length", "sample_rate", "lowest", "highest"])
def mel_weight_matrix(
    bands: int,
    dft_length: int,
    sample_rate: int,
    lowest: float,
    highest: float,
    *,
    output_datatype: int = 1,
) -> Array:
    """A triangle for each band, with its corners on bins that are evenly spaced in mels."""
    count, bands = checked_size((dft_length // 2 + 1, bands), float64)
    if sample_rate <= 0 or not 0 <= lowest <= highest < math.inf:
        raise ArgumentError(
            f"no bands lie from {lowest} to {highest} Hz at a rate of {sample_rate}"
        )
    low, high = (np.log1p(hertz / 700) for hertz in (lowest, highest))
    corners = 700 * np.expm1(np.linspace(low, high, bands + 2, endpoint=False))
    corners = corners * (dft_length + 1) // sample_rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(count)[:, None]
    slopes = np.where(bins < peak, peak - left, right - peak).clip(min=1)
    return owned((1 - np.abs(bins - peak) / slopes).clip(min=0), DTYPES[output_datatype])
