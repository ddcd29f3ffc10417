"""RMSNormalization, and the norms that onnxruntime fuses with the sums before them."""

import math
from typing import Literal

from ferrule import _core
from ferrule._array.arguments import checked_axis
from ferrule._array.creation import zeros
from ferrule._array.manipulation import broadcast_to, reshape
from ferrule._base.dtypes import float32, float64, int32, int64
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._ops.common import check_rank, check_shape, rows_at, upcast_if_supported
from ferrule.onnx._ops.normalization import layer_normalization
from ferrule.onnx._ops.reductions import sum_over
from ferrule.onnx._registry import Output, converter
from ferrule.onnx._tensors import DTYPE_CODES

_STATISTIC = Output(shape="same rank", dtype=float32)
_SKIP_OUTPUTS = [Output(), "mean", "inv_std_var", Output()]


@converter("RMSNormalization", since=23, precision="float32")
@converter(
    "SimplifiedLayerNormalization", precision="float32", outputs=[Output(like=1), "inv_std_var"]
)
def rms_normalization(
    x: Array,
    scale: Array,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1, 10, 11, 16] = 1,
) -> Array:
    """The result has the dtype of the scale. The mean is never taken in less than float32."""
    axis = checked_axis("the op", axis, x.ndim)
    features = x.shape[axis:]
    rows = reshape(x, (*x.shape[:axis], math.prod(features)))
    rows = _core.cast(rows, float64) if stash_type == DTYPE_CODES[float64] else rows
    if scale.shape == features and scale.dtype is rows.dtype:
        return reshape(ops.rms_norm(rows, reshape(scale, scale.size), eps=epsilon), x.shape)
    y = reshape(ops.rms_norm(upcast_if_supported(rows), None, eps=epsilon), x.shape)
    return _core.cast(y * broadcast_to(scale, x.shape), scale.dtype)


@converter(
    "LayerNormalization", precision="float32", outputs=[Output(like=1), _STATISTIC, _STATISTIC]
)
def early_layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Array, ...]:
    """onnxruntime's, from before ONNX had the op. Its result has the dtype of the scale."""
    wide = _core.cast(x, _core.promote(x.dtype, scale.dtype))
    y, *rest = layer_normalization(wide, scale, bias, outputs=outputs, axis=axis, epsilon=epsilon)
    return _core.cast(y, scale.dtype), *rest


def _skip_sum(x: Array, skip: Array, bias: Array | None) -> Array:
    """The sum is normalized before it is rounded to a half float."""
    if x.ndim not in (2, 3):
        raise ArgumentError(f"the input must have rank 2 or 3, but has shape {x.shape}")
    check_shape("skip", skip, x.shape, (1, *x.shape[1:]), x.shape[-2:])
    check_shape("bias", bias, x.shape[-1:])
    x = upcast_if_supported(x)
    return (x if bias is None else x + bias) + skip


def _like(x: Array, name: str, vector: Array) -> Array:
    check_shape(name, vector, x.shape[-1:])
    return _core.cast(vector, x.dtype)


@converter("com.microsoft.SkipLayerNormalization", precision="float32", outputs=_SKIP_OUTPUTS)
def skip_layer_normalization(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, None, None, Array]:
    total = _skip_sum(x, skip, bias)
    beta = None if beta is None else _like(total, "beta", beta)
    y = ops.layer_norm(total, _like(total, "gamma", gamma), beta, eps=epsilon)
    return _core.cast(y, x.dtype), None, None, _core.cast(total, x.dtype)


@converter(
    "com.microsoft.SkipSimplifiedLayerNormalization", precision="float32", outputs=_SKIP_OUTPUTS
)
def skip_simplified_layer_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, None, None, Array]:
    total = _skip_sum(x, skip, bias)
    y = ops.rms_norm(total, _like(total, "gamma", gamma), eps=epsilon)
    return _core.cast(y, x.dtype), None, None, _core.cast(total, x.dtype)


@converter(
    "com.microsoft.EmbedLayerNormalization",
    index_inputs=["input_ids", "segment_ids", "mask", "position_ids"],
    outputs=[Output(2, shape=3), Output(2, shape=1, dtype=int32), Output(2, shape=3)],
)
def embed_layer_normalization(
    input_ids: Array,
    segment_ids: Array | None,
    word_embedding: Array,
    position_embedding: Array,
    segment_embedding: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> tuple[Array, Array, Array]:
    """The second result counts the ones in each row of the mask, and is zeros with no mask."""
    check_rank("input_ids", input_ids, 2)
    check_rank("word_embedding", word_embedding, 2)
    (batch, length), dtype = input_ids.shape, word_embedding.dtype
    check_shape("segment_ids", segment_ids, input_ids.shape)
    check_shape("mask", mask, input_ids.shape)
    check_shape("position_ids", position_ids, input_ids.shape, (1, length))
    for name, table in (("position", position_embedding), ("segment", segment_embedding)):
        if table is not None:
            check_shape(f"{name}_embedding", table, (*table.shape[:1], word_embedding.shape[1]))

    total = upcast_if_supported(rows_at("input_ids", word_embedding, input_ids))
    if position_ids is not None:
        total = total + rows_at("position_ids", position_embedding, position_ids)
    elif length <= position_embedding.shape[0]:
        total = total + position_embedding[:length]
    else:
        raise ArgumentError(
            f"position_embedding has {position_embedding.shape[0]} rows, for {length} tokens"
        )
    if segment_ids is not None and segment_embedding is not None:
        total = total + rows_at("segment_ids", segment_embedding, segment_ids)
    elif segment_ids is not None or segment_embedding is not None:
        raise ArgumentError("it needs both segment_ids and segment_embedding, or neither")
    y = ops.layer_norm(total, _like(total, "gamma", gamma), _like(total, "beta", beta), eps=epsilon)
    if mask is None:
        counts = zeros(batch, dtype=int64)
    else:
        counts = reshape(sum_over(_core.cast(_core.cast(mask, int64) == 1, int64), (1,)), batch)
    return _core.cast(y, dtype), counts, _core.cast(total, dtype)
