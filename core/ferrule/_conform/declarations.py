"""What a plugin says that it can do."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ferrule import _core
from ferrule._base.dtypes import to_numpy_dtype
from ferrule._base.names import op_named
from ferrule._conform.numerics import NumPyDType, is_inexact, kind_of
from ferrule._conform.specs import SPECS
from ferrule._conform.specs.making import cast_to
from ferrule._conform.specs.spec import Spec
from ferrule._core import Device, DType
from ferrule._device.settings import disable_kernels

STRIDED_INPUTS, STRIDED_OUTPUTS, IN_PLACE = _FLAGS = ("inputs", "outputs", "in place")
ANY_LAYOUT = frozenset(_FLAGS)


class Signature(NamedTuple):
    """An op in one dtype. That of a cast is a pair, such as float32-int64."""

    op: str
    label: str
    dtype: NumPyDType
    spec: Spec
    flags: frozenset[str] = ANY_LAYOUT

    @property
    def in_place_inputs(self) -> int:
        """How many of the first inputs may be the output."""
        return op_named(self.op).in_place_inputs

    @property
    def has_data_dependent_shape(self) -> bool:
        """Whether the kernel allocates its output."""
        return op_named(self.op).has_data_dependent_shape


def signatures(op: str, dtypes: Iterable[DType]) -> Iterator[Signature]:
    """Yield those of the dtypes that the op takes."""
    named = {dtype.name: to_numpy_dtype(dtype) for dtype in dtypes}
    for name, dtype in named.items():
        if op == "cast":
            specs = {f"{name}-{to}": cast_to(named[to]) for to in named if to != name}
        else:
            specs = {name: SPECS[op]}
        is_half = is_inexact(dtype) and dtype.itemsize == 2
        for label, spec in specs.items():
            if kind_of(dtype) in spec.takes and (spec.takes_half or not is_half):
                yield Signature(op, label, dtype, spec)


def declared(device: Device, *, by_engine: bool = False) -> list[Signature]:
    """Of several kernels for one signature, any one's flags count."""
    found: dict[tuple[str, str], Signature] = {}
    for op in SPECS:
        for dtypes, *accepted in _core.declarations(device._plugin, op_named(op), by_engine):
            flags = frozenset(flag for flag, is_set in zip(_FLAGS, accepted, strict=True) if is_set)
            for signature in signatures(op, dtypes):
                earlier = found.get((op, signature.label))
                union = flags | earlier.flags if earlier else flags
                found[op, signature.label] = signature._replace(flags=union)
    return list(found.values())


def one_for_each_op(candidates: Iterable[Signature]) -> list[Signature]:
    """Choose float32 where there is a choice."""
    chosen: dict[str, Signature] = {}
    for signature in candidates:
        if signature.op not in chosen or signature.label == "float32":
            chosen[signature.op] = signature
    return list(chosen.values())


@contextmanager
def only_kernels(device: Device, *ops: str) -> Iterator[None]:
    """Keep all other kernels out of a case, so that their faults are not laid on these.

    The host is what they would fall back to, so it keeps them.
    """
    others = [] if device._is_host else [op for op in SPECS if op not in ops]
    with disable_kernels(device, *others):
        yield
