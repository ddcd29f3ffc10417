"""Whether a device can do in float32 the work that it would otherwise do in a half float."""

from typing import Any

from ferrule import _core
from ferrule._base.dtypes import HALF_FLOATS, float32
from ferrule._core import Device, DType, Op, all_ops, ops
from ferrule._decompositions.registry import DECOMPOSITIONS


def supports(device: Device, op: Op[Any], *dtypes: DType) -> bool:
    """Whether one kernel of the device, or its engine, declares the op for all these dtypes."""
    return any(
        set(dtypes) <= set(declared)
        for by_engine in (False, True)
        for declared, *_ in _core.declarations(device._plugin, op, by_engine)
    )


def can_upcast(device: Device, dtype: DType) -> bool:
    """Whether ops other than products can move from this half float to float32 with no fallback.

    It is also true of a device with no arithmetic in `dtype`, where they fall back in any case.
    """
    if dtype not in HALF_FLOATS:
        return False
    in_half = [op for op in all_ops if not op.is_contraction and supports(device, op, dtype)]
    if all(op in (ops.copy, ops.fill) for op in in_half):
        return True
    can_decompose = all(supports(device, op) for op in all_ops if op.is_primitive)
    return supports(device, ops.cast, dtype, float32) and all(
        supports(device, op, float32) or (can_decompose and op.name in DECOMPOSITIONS)
        for op in in_half
    )


def upcasts_weights(device: Device, dtype: DType) -> bool:
    """Whether a product with no kernel reads float32 weights anyway, copied or widened in place."""
    return device._plugin.engine_name is not None and supports(device, ops.cast, dtype, float32)


def can_upcast_matmul(device: Device, dtype: DType) -> bool:
    """As `can_upcast`, for work that includes a matrix product."""
    return can_upcast(device, dtype) and (
        supports(device, ops.matmul, float32) or not supports(device, ops.matmul, dtype)
    )
