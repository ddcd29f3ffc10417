"""Each op that is not a primitive, written in simpler ops.

The runtime traces a decomposition once per signature, on placeholders, and uses it only if every
op in it stays on the device. One that would be less accurate than a kernel returns None.
"""

from typing import Any

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._base.dtypes import HALF_FLOATS, is_complex, working_dtype
from ferrule._core import Array, DType, ops
from ferrule._decompositions import (  # noqa: F401 (each registers its own)
    cumulative,
    elementwise,
    fused,
    normalization,
    reductions,
    sorting,
    windows,
)
from ferrule._decompositions.registry import DECOMPOSITIONS

# These make, move or step through the values of a dtype, which another dtype cannot do for them.
_NEVER_WIDENED = {"arange", "cast", "copy", "fill", "nextafter"}

# The formulas of the others hold for real numbers only.
_FOR_COMPLEX_TOO = {"not_equal", "reduce_as"}


def decompose(
    op: str, inputs: list[Array | None], attrs: dict[str, Any], shape: Shape, dtype: DType
) -> Array | None:
    """Compute the op, whose result has this shape and dtype, from other ops if that is possible."""
    present = [x for x in inputs if x is not None]
    if any(x.dtype in HALF_FLOATS for x in present) and op not in _NEVER_WIDENED:
        wide = [x if x is None else _core.cast(x, working_dtype(x.dtype)) for x in inputs]
        result = _core.empty(shape, working_dtype(dtype), present[0].device)
        return _core.cast(getattr(ops, op)(*wide, out=result, **attrs), dtype)

    if op not in DECOMPOSITIONS or (is_complex(present[0].dtype) and op not in _FOR_COMPLEX_TOO):
        return None
    return DECOMPOSITIONS[op](shape, inputs, attrs)
