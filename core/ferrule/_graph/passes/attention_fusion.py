"""Recognises attention from its parts, as `sdpa` or as the plainer `attention` of ABI 1.0."""

import itertools
import math
from typing import NamedTuple

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.inspection import finfo
from ferrule._array.manipulation import unbroadcast
from ferrule._base.dtypes import working_dtype
from ferrule._base.sizes import example
from ferrule._core import Array, ops
from ferrule._graph.constants import constant_scalar
from ferrule._graph.ir import Node, View, producers
from ferrule._graph.layouts import are_equal, composed, exact_quotient, reshaped
from ferrule._graph.patterns import Either, Number, Op, Pattern, PerRow, Wildcard, scaled
from ferrule._graph.rewriting import Match, Rule

_MASKS = ("bias", "keep", "drop")
_CACHE_WRITES = ("concat", "scatter", "update")
_MAX_STEPS_BACK = 6  # Exporters take up to four: a cast, a repeat, a transpose and a scale.
# A factor beyond this, or below its inverse, may be what keeps q k^T in range, so it stays put.
_MAX_MOVED_FACTOR = 256


def _or_cast(x: Pattern) -> Pattern:
    return Either(Op("cast", x), x)


def _weights(scores: Pattern) -> Pattern:
    """The scores may be masked, then biased. Half floats may take the softmax in float32."""
    masked = Either(
        Op("where", Wildcard("keep"), scores, Number(-math.inf)),
        Op("where", Wildcard("drop"), Number(-math.inf), scores),
        scores,
    )
    biased = Either(Op("add", masked, Wildcard("bias")), masked)
    return _or_cast(Op("softmax", Wildcard("logits", _or_cast(biased)), name="softmax"))


_SCORES = Op("matmul", Wildcard("q"), Wildcard("keys"), name="scores")
_SCALED = Either(scaled(_SCORES, "scale"), _SCORES)
_RESCALED = Either(scaled(scaled(_SCORES, "scale"), "rescale"), _SCALED)
_WEIGHTS = _weights(Either(scaled(Op("tanh", _RESCALED), "softcap"), _RESCALED))
_WITHOUT_NAN = Op("where", Op("not_equal", _WEIGHTS, _WEIGHTS), Number(0), _WEIGHTS, name="zeroed")
_IS_ROW_MASKED = Op("equal", Op("max", Wildcard("logits"), name="largest"), Number(-math.inf))
_SAFE = Op("where", PerRow(_IS_ROW_MASKED), Number(0), _WEIGHTS, name="safe")  # Torch's softmax.

_PLAIN = Op("matmul", _weights(_SCALED), Wildcard("v"), name="output")
_GENERAL = Op("matmul", Either(_WITHOUT_NAN, _SAFE, _WEIGHTS), Wildcard("v"), name="output")


def _is_over_keys(m: Match) -> bool:
    """Whether the softmax is over the keys, and no cast rounds to less than the result's dtype."""
    shape, softmax = m.scores.shape, m.softmax
    return (
        m.output.inputs[0].shape == shape
        and (softmax.attrs["axis"], softmax.shape[-1]) == (len(softmax.shape) - 1, shape[-1])
        and m.q.dtype is m.dtype
        and softmax.inputs[0].dtype in (m.dtype, working_dtype(m.dtype))
    )


def _scale(m: Match) -> float:
    """What multiplies q k^T. c tanh(x) is the soft cap c applied to c x."""
    return math.prod([factor for factor in (m.scale, m.rescale, m.softcap) if factor is not None])


def _inverted(drop: Array) -> Array:
    return _core.broadcast_to(~unbroadcast(drop), drop.shape)


def _is_attention(m: Match) -> bool:
    return (
        _is_over_keys(m)
        and abs(_scale(m)) <= finfo(m.dtype).max
        and all(x is None or _per_score(m, x) is not None for x in (m.keep, m.drop, m.bias))
    )


def _per_score(m: Match, x: Array | None) -> Array | None:
    return None if x is None else _core.reshape_view(x, m.scores.shape)


def _attention(m: Match) -> Array:
    drop = _per_score(m, m.drop)
    keep = _per_score(m, m.keep) if drop is None else _inverted(drop)
    return ops.attention(m.q, m.keys.mT, m.v, _per_score(m, m.bias), keep, scale=_scale(m))


class _Source(NamedTuple):
    """An operand's elements are this view's, in order, times the factor."""

    view: View
    factor: float = 1


def _step_back(node: Node, *, through_scales: bool) -> _Source | None:
    """The node's input, if the node only copies, widens or scales it."""
    dtype = node.outputs[0].buffer.dtype
    if node.op == "copy" or (node.op == "cast" and working_dtype(node.operand(0).dtype) is dtype):
        return _Source(node.operand(0))
    if through_scales and node.op in ("multiply", "divide"):
        operands = node.operand(0), node.operand(1)
        for x, y in itertools.permutations(operands) if node.op == "multiply" else [operands]:
            number = constant_scalar(y)
            if number is not None and 1 / _MAX_MOVED_FACTOR <= abs(number) <= _MAX_MOVED_FACTOR:
                return _Source(x, number if node.op == "multiply" else 1 / number)
    return None


def _sources(view: View, *, through_scales: bool = False) -> list[_Source]:
    """The ways to read an operand, from the earliest value that has its elements to itself."""
    found = [_Source(view)]
    while len(found) <= _MAX_STEPS_BACK and (node := view.value.producer):
        step = _step_back(node, through_scales=through_scales)
        if step is None or (earlier := composed(view, step.view)) is None:
            break
        view = earlier
        found.insert(0, _Source(view, found[0].factor * step.factor))
    return found


def _in_shape(sources: list[_Source], shape: Shape) -> _Source | None:
    views = ((reshaped(view, shape), factor) for view, factor in sources)
    return next((_Source(view, factor) for view, factor in views if view), None)


def _one_per_group(view: View, shape: Shape, repeats: int) -> View | None:
    """The view in this shape, without the heads that repeat the first of their group."""
    groups = exact_quotient(shape[1], repeats)
    split = None if groups is None else reshaped(view, (shape[0], groups, repeats, *shape[2:]))
    if split is None or not are_equal(split.strides[2:3], [0]):
        return None
    return split._replace(
        shape=split.shape[:2] + split.shape[3:], strides=split.strides[:2] + split.strides[3:]
    )


def _unrepeated(
    ks: list[_Source], vs: list[_Source], k_shape: Shape, v_shape: Shape
) -> tuple[_Source, View] | None:
    """The earliest keys and values that are repeated alike, with one head for each group."""
    for k, v in itertools.product(ks, vs):
        layout = zip(k.view.shape, k.view.strides, strict=True)
        broadcast = [n for n, stride in layout if example(n) > 1 and not example(stride)]
        for repeats in (k_shape[1], *broadcast, 1):
            k_view = _one_per_group(k.view, k_shape, repeats)
            if k_view and (v_view := _one_per_group(v.view, v_shape, repeats)):
                return k._replace(view=k_view), v_view
    return None


class _Operands(NamedTuple):
    q: View
    keys: View  # Transposed.
    v: View
    masks: dict[str, View]
    scale: float


def _operands(m: Match) -> _Operands | None:
    """The inputs of `sdpa`, each read from the earliest value that strides can describe."""
    *leading, length, keys = m.scores.shape
    size, v_size, matrices = m.q.shape[-1], m.shape[-1], math.prod(leading)
    qs, ks = (_sources(m.views[name], through_scales=True) for name in ("q", "keys"))
    vs = _sources(m.views["v"])
    masks = {name: _sources(m.views[name]) for name in _MASKS if name in m.views}

    # A product of rank 3 has merged the batch with the heads, but its neighbours may tell them.
    hints = m.scores.shape, m.softmax.shape, ks[0].view.value.buffer.shape
    for batch in (*[shape[0] for shape in hints if len(shape) >= 4], 1, matrices):
        if (heads := exact_quotient(matrices, batch)) is None:
            continue
        q = _in_shape(qs, (batch, heads, length, size))
        fitted = {name: _in_shape(x, (batch, heads, length, keys)) for name, x in masks.items()}
        if q is None or None in fitted.values():
            continue
        if pair := _unrepeated(ks, vs, (batch, heads, size, keys), (batch, heads, keys, v_size)):
            k, v = pair
            mask_views = {name: x.view for name, x in fitted.items() if x}
            return _Operands(q.view, k.view, v, mask_views, _scale(m) * q.factor * k.factor)
    return None


def _checked_operands(m: Match) -> _Operands | None:
    if not _is_over_keys(m) or not (m.softcap is None or 0 < m.softcap < math.inf):
        return None
    if m.safe is not None and not (
        m.largest.attrs["axes"] == 1 << m.softmax.attrs["axis"]
        and are_equal(m.safe.shape, m.softmax.shape)
    ):
        return None
    found = _operands(m)
    return found if found and abs(found.scale) <= finfo(m.dtype).max else None


def _has_groups_or_cache(m: Match) -> bool:
    if (found := _checked_operands(m)) is None:
        return False
    return not are_equal(found.q.shape[1:2], found.v.shape[1:2]) or any(
        node.op in _CACHE_WRITES for node in producers([found.keys.value, found.v.value])
    )


def _widened(m: Match, x: Array) -> Array:
    return _core.broadcast_to(_core.cast(unbroadcast(x), m.dtype), x.shape)


def _sdpa(m: Match) -> Array:
    found = _operands(m)
    assert found is not None
    q, keys, v = map(m.array, (found.q, found.keys, found.v))
    bias, keep, drop = (
        m.array(found.masks[name]) if name in found.masks else None for name in _MASKS
    )
    return ops.sdpa(
        _widened(m, q),
        _widened(m, keys.mT),
        _widened(m, v),
        None if bias is None else _widened(m, bias),
        keep if drop is None else _inverted(drop),
        None,
        scale=found.scale,
        softcap=m.softcap or 0.0,
        causal=0,
        window=0,
        zero_nan_weights=int(m.zeroed is not None),
        zero_masked_rows=int(m.safe is not None),
    )


# Models repeat the heads themselves even when they then call an op that could group them.
_CALL = Op("sdpa", Wildcard("q"), Wildcard("k"), Wildcard("v"), name="call")


def _fewer_heads(m: Match) -> tuple[View, View] | None:
    k, v = m.views["k"], m.views["v"]
    pair = _unrepeated(_sources(k), _sources(v), k.shape, v.shape)
    return None if not pair or are_equal(pair[1].shape, v.shape) else (pair[0].view, pair[1])


def _with_fewer_heads(m: Match) -> Array:
    inputs = m.call.inputs
    inputs[1:3] = [_widened(m, m.array(view)) for view in _fewer_heads(m) or ()]
    return ops.sdpa(*inputs, **m.call.attrs)


RULES = [
    # Even its decomposition repeats no head, and a KV cache is kept in place only for `sdpa`.
    Rule("attention", _GENERAL, _has_groups_or_cache, _sdpa, may_decompose=True),
    Rule("attention", _PLAIN, _is_attention, _attention),
    Rule("attention", _GENERAL, lambda m: _checked_operands(m) is not None, _sdpa),
    Rule(
        "attention",
        _CALL,
        lambda m: _fewer_heads(m) is not None,
        _with_fewer_heads,
        may_decompose=True,
    ),
]
