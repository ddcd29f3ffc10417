"""The ops, dtypes and layout flags that a plugin's kernels or engine declare."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ferrule import _core
from ferrule._base.dtypes import to_numpy_dtype
from ferrule._base.names import op_named
from ferrule._conform.numerics import NumPyDType, is_inexact, kind_of
from ferrule._conform.specs import SPECS
from ferrule._conform.specs.spec import Spec
from ferrule._core import Device, DType
from ferrule._device.settings import disable_kernels

STRIDED_INPUTS, STRIDED_OUTPUTS, IN_PLACE = _FLAGS = ("inputs", "outputs", "in place")
ANY_LAYOUT = frozenset(_FLAGS)


class TypedOp(NamedTuple):
    """An op in one dtype. `label` names the dtype, or a pair of them, as in float32-int64."""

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


def typed_ops(op: str, dtypes: Iterable[DType]) -> Iterator[TypedOp]:
    """Yield the op in each of these dtypes, or combinations of them, that it supports."""
    available = [to_numpy_dtype(dtype) for dtype in dtypes]
    overloads = SPECS[op].overloads
    for dtype in available:
        specs = overloads(dtype, available) if overloads else {dtype.name: SPECS[op]}
        is_half = is_inexact(dtype) and dtype.itemsize == 2
        for label, spec in specs.items():
            if kind_of(dtype) in spec.kinds and (spec.supports_half or not is_half):
                yield TypedOp(op, label, dtype, spec)


def declared(device: Device, *, by_engine: bool = False) -> list[TypedOp]:
    """List the declared ops, by dtype. One with several kernels gets the union of their flags."""
    found: dict[tuple[str, str], TypedOp] = {}
    for op in SPECS:
        for dtypes, *accepted in _core.declarations(device._plugin, op_named(op), by_engine):
            flags = frozenset(flag for flag, is_set in zip(_FLAGS, accepted, strict=True) if is_set)
            for typed_op in typed_ops(op, dtypes):
                earlier = found.get((op, typed_op.label))
                union = flags | earlier.flags if earlier else flags
                found[op, typed_op.label] = typed_op._replace(flags=union)
    return list(found.values())


def one_for_each_op(candidates: Iterable[TypedOp]) -> list[TypedOp]:
    """Choose one dtype for each op, preferring float32."""
    chosen: dict[str, TypedOp] = {}
    for typed_op in candidates:
        if typed_op.op not in chosen or typed_op.label == "float32":
            chosen[typed_op.op] = typed_op
    return list(chosen.values())


@contextmanager
def only_kernels(device: Device, *ops: str) -> Iterator[None]:
    """Disable all other kernels, so that their faults are not blamed on these ops.

    The host keeps its kernels, since it is the fallback.
    """
    others = [] if device._is_host else [op for op in SPECS if op not in ops]
    with disable_kernels(device, *others):
        yield
