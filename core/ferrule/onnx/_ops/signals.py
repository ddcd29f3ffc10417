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
from ferrule.onnx._ops.common import check_rank, in_float32
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import DTYPES, constant_array


@converter("DFT", since=20, host_inputs=["dft_length", "axis"], precision="float32")
@in_float32
def dft(
    x: Array,
    dft_length: int | None = None,
    axis: int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    axis = checked_axis("DFT", -2 if axis is None else axis, x.ndim)
    if x.shape[-1] not in (1, 2) or axis == x.ndim - 1:
        raise ArgumentError(f"cannot transform axis {axis} of shape {x.shape}")
    checked_size(with_length(x.shape, axis, dft_length or 0), x.dtype)
    signal = _core.cast(x[..., 0], _core.complex_dtype(x.dtype))
    if x.shape[-1] == 2:
        signal = signal + x[..., 1] * 1j
    if inverse and onesided:
        return fft.irfft(signal, n=dft_length, axis=axis)[..., None]
    y = (fft.ifft if inverse else fft.fft)(signal, n=dft_length, axis=axis)
    if onesided:
        y = slice_axis(y, axis, slice(y.shape[axis] // 2 + 1))
    return stack([real(y), imag(y)], axis=-1)


converter("DFT", host_inputs=["dft_length"], precision="float32")(partial(dft, axis=1))


@converter("STFT", host_inputs=["frame_step", "frame_length"], precision="float32")
@in_float32
def stft(
    x: Array,
    frame_step: int,
    window: Array | None = None,
    frame_length: int | None = None,
    *,
    onesided: int = 1,
) -> Array:
    x = x[..., None] if x.ndim == 2 else x  # PyTorch leaves out the last axis of a real signal.
    check_rank("the signal", x, 3)
    batch, total, parts = x.shape
    frame_length = frame_length or (total if window is None else window.size)
    if frame_step < 1 or not 0 < frame_length <= total:
        raise ArgumentError(
            f"cannot cut {total} samples into frames of {frame_length}, {frame_step} apart"
        )
    shape = checked_size(
        (batch, (total - frame_length) // frame_step + 1, frame_length, parts), x.dtype
    )
    outer, along, inner = x._strides
    frames = _core.as_strided(x, shape, (outer, along * min(frame_step, total), along, inner), 0)
    return dft(frames if window is None else frames * window[:, None], onesided=onesided)


@converter(
    "MelWeightMatrix",
    host_inputs=[
        "num_mel_bins",
        "dft_length",
        "sample_rate",
        "lower_edge_hertz",
        "upper_edge_hertz",
    ],
)
def mel_weight_matrix(
    num_mel_bins: int,
    dft_length: int,
    sample_rate: int,
    lower_edge_hertz: float,
    upper_edge_hertz: float,
    *,
    output_datatype: int = 1,
) -> Array:
    """A triangle for each band, with its corners on bins that are evenly spaced in mels."""
    count, num_mel_bins = checked_size((dft_length // 2 + 1, num_mel_bins), float64)
    if sample_rate <= 0 or not 0 <= lower_edge_hertz <= upper_edge_hertz < math.inf:
        edges = f"{lower_edge_hertz} to {upper_edge_hertz} Hz"
        raise ArgumentError(f"no bands lie from {edges} at a rate of {sample_rate}")
    low, high = (np.log1p(hertz / 700) for hertz in (lower_edge_hertz, upper_edge_hertz))
    corners = 700 * np.expm1(np.linspace(low, high, num_mel_bins + 2, endpoint=False))
    corners = corners * (dft_length + 1) // sample_rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(count)[:, None]
    slopes = np.where(bins < peak, peak - left, right - peak).clip(min=1)
    return constant_array((1 - np.abs(bins - peak) / slopes).clip(min=0), DTYPES[output_datatype])
