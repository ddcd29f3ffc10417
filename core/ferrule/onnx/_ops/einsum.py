"""Einsum, as views, sums and matrix products."""

import math
import re
from collections import Counter
from typing import NamedTuple

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.manipulation import broadcast_shapes, broadcast_to, permute_dims, reshape
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import in_float32
from ferrule.onnx._registry import converter


class _Operand(NamedTuple):
    array: Array
    labels: list[str]  # A letter for each axis or, inside an ellipsis, its distance from the end.

    def lengths(self, labels: list[str]) -> list[int]:
        return [self.array.shape[self.labels.index(label)] for label in labels]

    def arranged(self, *groups: list[str]) -> Array:
        """Permute the axes into the order of the groups, and flatten each group into one axis."""
        order = [self.labels.index(label) for group in groups for label in group]
        shape = [math.prod(self.lengths(group)) for group in groups]
        return reshape(permute_dims(self.array, order), shape)

    def summed_down_to(self, kept: set[str]) -> "_Operand":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        x = reductions.sum(self.array, axis=axes, dtype=self.array.dtype) if axes else self.array
        return _Operand(x, [label for label in self.labels if label in kept])


@converter("Einsum", precision="float32")
@in_float32
def einsum(*arrays: Array, equation: str) -> Array:
    """Contract the operands from left to right, each pair as one matrix product."""
    terms, arrow, wanted = equation.replace(" ", "").partition("->")
    if terms.count(",") + 1 != len(arrays):
        raise ArgumentError(f"{equation!r} is not an equation for {len(arrays)} inputs")
    labels = [_labels(term, x.ndim) for term, x in zip(terms.split(","), arrays, strict=True)]
    counts = Counter(label for term in labels for label in term)
    spread = sum(label.isdigit() for label in counts)
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in counts if x.isalpha() and counts[x] == 1))
    result = _labels(wanted, len(wanted.replace("...", "")) + spread * ("..." in wanted))
    if len(set(result)) < len(result) or not set(result) <= counts.keys():
        raise ArgumentError(f"the result of {equation!r} repeats a letter, or has a new one")

    operands = _aligned(arrays, labels)
    left = operands[0]
    for position, right in enumerate(operands[1:], start=2):
        later = {label for operand in operands[position:] for label in operand.labels}
        left = _contracted(left, right, {*result, *later})
    return left.summed_down_to(set(result)).arranged(*[[label] for label in result])


def _labels(term: str, ndim: int) -> list[str]:
    before, ellipsis, after = term.partition("...")
    spread = ndim - len(before + after)
    if not re.fullmatch("[a-zA-Z]*", before + after) or spread < 0 or (spread and not ellipsis):
        raise ArgumentError(f"{term!r} does not describe {ndim} axes")
    return [*before, *map(str, range(spread, 0, -1)), *after]


def _aligned(arrays: tuple[Array, ...], labels: list[list[str]]) -> list[_Operand]:
    """Broadcast each label to one length, and take the diagonal where an operand repeats one."""
    lengths: dict[str, int] = {}
    for x, term in zip(arrays, labels, strict=True):
        for label, length in zip(term, x.shape, strict=True):
            (lengths[label],) = broadcast_shapes((lengths.get(label, 1),), (length,))
    operands = []
    for x, term in zip(arrays, labels, strict=True):
        x = broadcast_to(x, [lengths[label] for label in term])
        strides = dict.fromkeys(term, 0)
        for label, stride in zip(term, x._strides, strict=True):
            strides[label] += stride
        shape = tuple(lengths[label] for label in strides)
        operands.append(
            _Operand(_core.as_strided(x, shape, tuple(strides.values()), 0), [*strides])
        )
    return operands


def _contracted(a: _Operand, b: _Operand, kept: set[str]) -> _Operand:
    a, b = a.summed_down_to(kept | {*b.labels}), b.summed_down_to(kept | {*a.labels})
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label in b.labels and label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    shape = checked_size(a.lengths(batch + rows) + b.lengths(columns), a.array.dtype)
    product = ops.matmul(a.arranged(batch, rows, inner), b.arranged(batch, inner, columns))
    return _Operand(reshape(product, shape), batch + rows + columns)
