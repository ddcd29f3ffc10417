"""Fuses a convolution or a matmul with its epilogue: batch norm, bias, residual, activation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrule import _core
from ferrule._array.conversion import peek
from ferrule._array.manipulation import reshape, unbroadcast
from ferrule._base.dtypes import HALF_FLOATS
from ferrule._core import Array, ops
from ferrule._decompositions.fused import ACTIVATIONS
from ferrule._graph import patterns
from ferrule._graph.patterns import Op
from ferrule._graph.rewriting import Match, MatchedNode, Rule

_ACTIVATION_CODES = {name: code for code, name in ACTIVATIONS.items()}


class Layer(NamedTuple):
    """activation(op(x, w) + bias + residual). Axis 1 of the result is always the channels."""

    op: str
    attrs: dict[str, Any]
    activation: int
    x: Array
    w: Array
    bias: Array | None = None
    residual: Array | None = None

    @classmethod
    def of(cls, node: MatchedNode) -> "Layer":
        attrs = dict(node.attrs)
        activation = attrs.pop("activation", 0)
        return cls(node.op.removeprefix("fused_"), attrs, activation, *node.inputs)

    def compute(self) -> Array:
        op, attrs, activation, *inputs = self
        if op == "matmul" or activation or self.residual is not None:
            fused: _core.Op = getattr(ops, f"fused_{op}")
            return fused(*inputs, activation=activation, **attrs)
        unfused: _core.Op = getattr(ops, op)
        return unfused(*inputs[:3], **attrs)


def _can_extend_epilogue(m: Match) -> bool:
    """Whether the epilogue can grow: it has no activation yet, and is not a batched matmul's."""
    is_batched = m.layer.op == "matmul" and len(m.layer.shape) > 2
    return not is_batched and not m.layer.attrs.get("activation")


def _addend(m: Match) -> Array | None:
    return _core.reshape_view(m.extra, m.layer.shape)


def _per_channel(m: Match) -> Array | None:
    """The addend as a vector. Strides decide, since a shape cannot tell channels from columns."""
    if (x := _addend(m)) is None:
        return None
    lengths = unbroadcast(x).shape
    if max((lengths[0], *lengths[2:])) > 1:
        return None
    return _core.as_strided(x, x.shape[1:2], x._strides[1:2], 0)


def _is_bias(m: Match) -> bool:
    if not _can_extend_epilogue(m) or _per_channel(m) is None:
        return False
    bias = Layer.of(m.layer).bias
    return bias is None or m.are_constant(bias, m.extra)


def _with_bias(m: Match) -> Array:
    layer, extra = Layer.of(m.layer), _per_channel(m)
    assert extra is not None
    return layer._replace(bias=extra if layer.bias is None else layer.bias + extra).compute()


def _is_residual(m: Match) -> bool:
    return _can_extend_epilogue(m) and Layer.of(m.layer).residual is None and _addend(m) is not None


def _with_residual(m: Match) -> Array:
    return Layer.of(m.layer)._replace(residual=_addend(m)).compute()


def _with_activation(m: Match) -> Array:
    return Layer.of(m.layer)._replace(activation=_ACTIVATION_CODES[m.activation.op]).compute()


def _can_fold_batch_norm(m: Match) -> bool:
    """Not in half precision, where scaled weights lose accuracy, nor with an infinite scale."""
    layer = Layer.of(m.layer)
    return (
        m.shape == m.layer.shape
        and m.dtype not in HALF_FLOATS
        and m.are_constant(layer.w, layer.bias, *m.norm.inputs[1:])
        and bool((peek(m.norm.inputs[2]) + m.norm.attrs["eps"] > 0).all())
    )


def _with_batch_norm(m: Match) -> Array:
    layer = Layer.of(m.layer)
    _, mean, variance, weight, shift = m.norm.inputs
    scale = (1 if weight is None else weight) / ops.sqrt(variance + m.norm.attrs["eps"])
    bias = (-mean if layer.bias is None else layer.bias - mean) * scale

    # As (groups, axis 0 of w within a group, axis 1 of w, kernel positions).
    groups, shape = layer.attrs["groups"], layer.w.shape
    w = reshape(layer.w, (groups, shape[0] // groups, shape[1], -1))
    scale = reshape(scale, (groups, -1, 1, 1) if layer.op == "conv" else (groups, 1, -1, 1))
    bias = bias if shift is None else bias + shift
    return layer._replace(w=reshape(w * scale, shape), bias=bias).compute()


def _is_quantized_bias(m: Match) -> bool:
    return m.layer.inputs[4] is None and _per_channel(m) is not None


def _with_quantized_bias(m: Match) -> Array:
    op: _core.Op[Array] = ops.quantized_matmul
    return op(*m.layer.inputs[:4], _per_channel(m), **m.layer.attrs)


def _epilogue_rules(family: str, kinds: Sequence[str]) -> list[Rule]:
    layer = Op([*kinds, *(f"fused_{kind}" for kind in kinds)], name="layer")
    added = Op("add", layer, patterns.Wildcard("extra"))
    activated = Op(list(_ACTIVATION_CODES), layer, name="activation")
    return [
        Rule(f"{family}_bias", added, _is_bias, _with_bias),
        Rule(f"{family}_residual", added, _is_residual, _with_residual),
        Rule(f"{family}_activation", activated, _can_extend_epilogue, _with_activation),
    ]


_CONVOLUTIONS = ("conv", "conv_transpose")
_CONV_BATCH_NORM = Op("batch_norm", Op(_CONVOLUTIONS, name="layer"), name="norm")
_QUANTIZED_BIAS = Op("add", Op("quantized_matmul", name="layer"), patterns.Wildcard("extra"))

RULES = [
    Rule("conv_batch_norm", _CONV_BATCH_NORM, _can_fold_batch_norm, _with_batch_norm),
    *_epilogue_rules("conv", _CONVOLUTIONS),
    *_epilogue_rules("matmul", ["matmul"]),
    Rule("matmul_bias", _QUANTIZED_BIAS, _is_quantized_bias, _with_quantized_bias),
]
