"""onnxruntime's attention, embedding and LSTM with 8-bit weights."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ferrule import _core
from ferrule._array.manipulation import reshape
from ferrule._array.quantization import per_channel, scalar
from ferrule._base.dtypes import float32, int32, int64, uint8
from ferrule._core import Array, ops
from ferrule.onnx._capabilities import supports
from ferrule.onnx._ops import recurrent
from ferrule.onnx._ops.common import Floats, check_rank
from ferrule.onnx._ops.fused_norms import embed_layer_normalization
from ferrule.onnx._ops.integer_products import matmul_integer_to_float
from ferrule.onnx._ops.multi_head_attention import packed_attention
from ferrule.onnx._ops.quantization import dequantize_linear, dynamic_quantize_linear
from ferrule.onnx._ops.quantization_checks import Bias, Linear, check_quantized_lstm
from ferrule.onnx._registry import Output, converter


@converter(
    "com.microsoft.QAttention",
    checks=[Linear("the input", 0, 3, 6), Linear("the weights", 1, 4, 7, 1), Bias(2, 1, -1)],
    index_inputs=["mask_index"],
    outputs=[Output(3, shape=3), Output(3, shape=5)],
    caches={8: 1},
)
def quantized_attention(
    x: Array,
    weights: Array,
    bias: Array,
    input_scale: Array,
    weight_scale: Array,
    mask_index: Array | None = None,
    input_zero_point: Array | None = None,
    weight_zero_point: Array | None = None,
    past: Array | None = None,
    *,
    outputs: int,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    scale: float = 0.0,
    unidirectional: Literal[0, 1] = 0,
) -> tuple[Array, Array | None]:
    check_rank("the input", x, 3)
    check_rank("weights", weights, 2)
    packed = matmul_integer_to_float(
        x, weights, input_scale, weight_scale, input_zero_point, weight_zero_point, bias
    )
    masks = mask_index, mask_filter_value, None
    return packed_attention(
        packed, None, num_heads, past, outputs > 1, masks, scale, unidirectional
    )


@converter(
    "com.microsoft.QEmbedLayerNormalization",
    checks=[
        Linear(name, 2 + n, 8 + n, 13 + n)
        for n, name in enumerate(("the words", "the positions", "the segments", "gamma", "beta"))
    ],
    index_inputs=["input_ids", "segment_ids", "mask"],
    outputs=[Output(8, shape=3), Output(8, shape=1, dtype=int32)],
)
def quantized_embed_layer_normalization(
    input_ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None,
    word_scale: Array,
    position_scale: Array,
    segment_scale: Array | None,
    gamma_scale: Array,
    beta_scale: Array,
    word_zero_point: Array,
    position_zero_point: Array,
    segment_zero_point: Array | None,
    gamma_zero_point: Array,
    beta_zero_point: Array,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, Array]:
    """The compiler turns each gather from a dequantized table into one from the codes."""
    check_rank("input_ids", input_ids, 2)
    segment_table = None
    if segments is not None and segment_scale is not None:
        segment_table = dequantize_linear(segments, segment_scale, segment_zero_point)
    y, counts, _ = embed_layer_normalization(
        input_ids,
        segment_ids,
        dequantize_linear(words, word_scale, word_zero_point),
        dequantize_linear(positions[: input_ids.shape[1]], position_scale, position_zero_point),
        segment_table,
        dequantize_linear(gamma, gamma_scale, gamma_zero_point),
        dequantize_linear(beta, beta_scale, beta_zero_point),
        mask,
        epsilon=epsilon,
    )
    return y, counts


class _DynamicWeights(NamedTuple):
    """A matrix whose left operand is quantized as a whole, at each product.

    The steps of a long sequence take it as an argument, which the compiler cannot widen. So for a
    device with no 8-bit product, `codes` are in int64 already, with the zero point taken off.
    """

    codes: Array
    scale: Array
    zero_point: Array | None

    @classmethod
    def of(cls, codes: Array, scale: Array, zero_point: Array) -> "_DynamicWeights":
        scale, zero_point = (per_channel(x, codes.shape[1]) for x in (scale, zero_point))
        if supports(codes.device, ops.qlinear_matmul, uint8, codes.dtype):
            return cls(codes, scale, zero_point)
        return cls(_centred(codes, zero_point), scale, None)

    def product(self, x: Array) -> Array:
        codes, scale, zero_point = dynamic_quantize_linear(x)
        if self.zero_point is None:
            sums = _centred(codes, zero_point) @ self.codes
            return _core.cast(sums, float32) * (scale * self.scale)
        return matmul_integer_to_float(
            codes, self.codes, scale, self.scale, zero_point, self.zero_point
        )


def _centred(codes: Array, zero_point: Array) -> Array:
    return _core.cast(ops.dequantize(codes, scalar(1, float32, codes.device), zero_point), int64)


@converter(
    "com.microsoft.DynamicQuantizeLSTM",
    checks=[check_quantized_lstm],
    index_inputs=["lengths"],
    outputs=[Output(shape=4), Output(shape=3), Output(shape=3)],
)
def dynamic_quantize_lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: Array | None,
    hidden: Array | None,
    cell_state: Array | None,
    peepholes: Array | None,
    w_scale: Array,
    w_zero_point: Array,
    r_scale: Array,
    r_zero_point: Array,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: recurrent.Direction = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
) -> tuple[Array, ...]:
    """W and R are the transposes of LSTM's."""
    matrices = [
        tuple(
            _DynamicWeights.of(codes[n], reshape(scale[n], -1), reshape(zero_point[n], -1))
            for codes, scale, zero_point in ((w, w_scale, w_zero_point), (r, r_scale, r_zero_point))
        )
        for n in range(w.shape[0])
    ]
    return recurrent.run_layer(
        recurrent.KINDS["LSTM"],
        matrices,
        x,
        w.mT,
        r.mT,
        bias,
        lengths,
        hidden,
        cell_state,
        peepholes,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )
