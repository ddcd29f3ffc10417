"""Decompositions: the ops that are not primitives, written in simpler ops.

The runtime traces a decomposition once per signature, on placeholders, and uses it only if every
op in it stays on the device. One that would be less accurate than a kernel returns None.
"""

from collections.abc import Sequence
from typing import Any

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._base.dtypes import HALF_FLOATS, is_complex, working_dtype
from ferrule._core import Array, DType, Op, ops
from ferrule._decompositions import (  # noqa: F401 (each registers its own)
    attention,
    cumulative,
    elementwise,
    fused,
    normalization,
    quantization,
    rearranging,
    recurrent,
    reductions,
    sliding_windows,
    sorting,
)
from ferrule._decompositions.registry import DECOMPOSITIONS

OutputTypes = Sequence[tuple[Shape, DType]]


def decompose(
    name: str, inputs: list[Array | None], attrs: dict[str, Any], outputs: OutputTypes
) -> list[Array] | None:
    """Compute an op's outputs, which have these shapes and dtypes, from other ops if possible."""
    op: Op[Any] | None = getattr(ops, name, None)
    if op is None:  # A plugin's custom op.
        return None
    dtypes = {x.dtype for x in inputs if x is not None}
    found = DECOMPOSITIONS.get(name)
    takes_half = op.is_never_widened or (found is not None and found.takes_half)
    if not dtypes.isdisjoint(HALF_FLOATS) and not takes_half:
        return _in_float32(op, inputs, attrs, outputs)

    if found is None or (any(map(is_complex, dtypes)) and not found.takes_complex):
        return None
    shape = {"shape": outputs[0][0]} if found.takes_shape else {}
    results = found.formula(*inputs, **shape, **attrs)
    return None if results is None else _unaliased(_as_list(results))


def _in_float32(
    op: Op[Any], inputs: list[Array | None], attrs: dict[str, Any], outputs: OutputTypes
) -> list[Array]:
    """Widen float16 and bfloat16 inputs, run the op itself, and round its results back."""
    wide = [x if x is None else _core.cast(x, working_dtype(x.dtype)) for x in inputs]
    out = None
    if op.needs_out:
        ((shape, dtype),) = outputs
        out = _core.empty(
            shape, working_dtype(dtype), next(x for x in wide if x is not None).device
        )
    results = _as_list(op(*wide, out=out, **attrs))
    return [_core.cast(x, dtype) for x, (_, dtype) in zip(results, outputs, strict=True)]


def _as_list(results: Array | tuple[Array, ...]) -> list[Array]:
    return [results] if isinstance(results, Array) else list(results)


def _unaliased(results: list[Array]) -> list[Array]:
    """Copy each result that shares storage with an earlier one, since a user may write to it."""
    storages = [x._storage for x in results]
    return [
        _core.contiguous_copy(x) if x._storage in storages[:index] else x
        for index, x in enumerate(results)
    ]
