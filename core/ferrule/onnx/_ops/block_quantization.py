"""onnxruntime's ops on weights that are quantized in blocks, of 4 or 8 bits."""

import math
from typing import Literal

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.arguments import checked_axis
from ferrule._array.conversion import asarray
from ferrule._array.creation import zeros
from ferrule._array.gather import as_indices, take
from ferrule._array.manipulation import flip, pad, reshape
from ferrule._array.quantization import scalar, unpack_nibbles
from ferrule._base.dtypes import float32, int64, uint8
from ferrule._core import Array, ops
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import upcast
from ferrule.onnx._ops.indexing import gather
from ferrule.onnx._ops.matmul import matmul
from ferrule.onnx._ops.quantization import dequantize_linear
from ferrule.onnx._ops.quantization_checks import (
    check_gather_block_quantized,
    check_matmul_bnb4,
    check_matmul_nbits,
)
from ferrule.onnx._registry import Output, converter

_INT8_ACCURACY = 4

# The values of the 16 codes of each of bitsandbytes' types: FP4, and NF4 from the QLoRA paper.
_FP4_MAGNITUDES = [n / 12 for n in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_CODEBOOKS = (
    [*_FP4_MAGNITUDES, *(-n for n in _FP4_MAGNITUDES)],
    [
        *(-1.0, -0.696192801, -0.525073051, -0.394917488, -0.284441382, -0.18477343),
        *(-0.0910500363, 0.0, 0.0795802996, 0.160930201, 0.246112302, 0.337915242),
        *(0.440709829, 0.562617004, 0.722956836, 1.0),
    ],
)


def _unpacked(zero_points: Array, bits: int, blocks: int) -> Array:
    return zero_points if bits == 8 else unpack_nibbles(zero_points)[..., :blocks]


@converter(
    "com.microsoft.MatMulNBits", checks=[check_matmul_nbits], outputs=[Output(shape="same rank")]
)
def matmul_nbits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: Literal[4, 8] = 4,
    weight_prepacked: Literal[0] = 0,
    _is_unpacked: bool = False,
) -> Array:
    """With `_is_unpacked`, `_weight_storage` has given each zero point a byte."""
    shape, blocks = checked_size((*a.shape[:-1], N), a.dtype), -(-K // block_size)
    if b.size == 0:
        return zeros(shape, dtype=a.dtype) + (0 if bias is None else bias)
    x, scales = reshape(a, (math.prod(shape[:-1]), K)), reshape(scales, (N, blocks))
    codes = None
    if zero_points is not None and zero_points.dtype is uint8:
        codes = reshape(zero_points, (N, -1))
        codes = codes if _is_unpacked else _unpacked(codes, bits, blocks)
    y = ops.quantized_matmul(
        x,
        reshape(b, (N, -1))[:, : -(-K * bits // 8)],
        scales,
        codes,
        bias,
        bits=bits,
        block_size=block_size,
        int8_activations=int(accuracy_level == _INT8_ACCURACY),
    )
    if zero_points is not None and codes is None:
        # A float zero point differs from the default by a constant for each block.
        shifts = ((1 << (bits - 1)) - upcast(reshape(zero_points, (N, blocks)))) * scales
        padded = pad(upcast(x), [(0, blocks * block_size - K)])
        sums = reductions.sum(reshape(padded, (x.shape[0], blocks, block_size)), axis=2)
        y = _core.cast(y + ops.matmul(sums, shifts.mT), a.dtype)
    return reshape(y, shape)


@converter(
    "com.microsoft.GatherBlockQuantized",
    checks=[check_gather_block_quantized],
    index_inputs=["indices"],
    outputs=[Output(2, shape=None)],
)
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: Literal[4, 8] = 4,
    block_size: int = 128,
    _four_bit: bool = False,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    _is_unpacked: bool = False,
) -> Array:
    """With `_four_bit`, the data was int4 or uint4 in the file, and has an element in each byte."""
    axis = checked_axis("quantize_axis", quantize_axis, data.ndim)
    if not _four_bit:
        if zero_points is not None and not _is_unpacked:
            zero_points = _unpacked(zero_points, bits, scales.shape[-1])
        if data.ndim == 2 and axis == 1 and gather_axis in (0, -2):
            columns = data.shape[1] * 8 // bits
            shape = checked_size((*indices.shape, columns), scales.dtype)
            positions = reshape(as_indices("indices", indices), indices.size)
            rows = ops.quantized_gather(
                positions,
                data,
                scales,
                zero_points,
                bits=bits,
                block_size=block_size,
                columns=columns,
            )
            return reshape(rows, shape)
        data = unpack_nibbles(data) if bits == 4 else data
        if zero_points is None:
            zero_points = scalar(1 << (bits - 1), uint8, data.device)
    table = dequantize_linear(data, scales, zero_points, axis=axis, block_size=block_size)
    return gather(table, indices, axis=gather_axis)


@converter(
    "com.microsoft.MatMulBnb4", checks=[check_matmul_bnb4], outputs=[Output(shape="same rank")]
)
def matmul_bnb4(
    a: Array,
    b: Array,
    absmax: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Literal[0, 1],
    training_mode: int = 0,
    transB: Literal[1] = 1,
) -> Array:
    """Its codes are not linear, so the weights become floats. The high nibble comes first."""
    codes = dequantize_linear(unpack_nibbles(b), scalar(1, float32, b.device))
    positions = reshape(flip(reshape(_core.cast(codes, int64), (-1, 2)), axis=1), -1)[: N * K]
    values = take(asarray(_CODEBOOKS[quant_type], dtype=float32), positions)
    blocks = reshape(pad(values, [(0, absmax.size * block_size - N * K)]), (-1, block_size))
    weights = reshape(reshape(blocks * absmax[:, None], -1)[: N * K], (N, K))
    return matmul(a, _core.cast(weights, a.dtype).mT)
