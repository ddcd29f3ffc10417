"""The cases and the oracle of every op. An oracle uses NumPy, and nothing of Ferrule's."""

from ferrule._conform.specs import (
    elementwise,
    fourier,
    indexing,
    linalg,
    making,
    normalization,
    products,
    reductions,
    windows,
)
from ferrule._conform.specs.spec import Spec

_FAMILIES = (
    making,
    elementwise,
    reductions,
    indexing,
    products,
    normalization,
    windows,
    linalg,
    fourier,
)

SPECS: dict[str, Spec] = {op: spec for family in _FAMILIES for op, spec in family.SPECS.items()}
