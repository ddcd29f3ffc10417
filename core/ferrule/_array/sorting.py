"""Sorting, searching and sets. NaN sorts last, and is distinct from every value, itself too."""

from functools import cached_property
from typing import Literal, NamedTuple

from ferrule import _core
from ferrule._array.arguments import checked_array, checked_axis
from ferrule._array.creation import full, ones
from ferrule._array.elementwise import Operand, imag, real
from ferrule._array.gather import flat_nonzero, take
from ferrule._array.manipulation import concat, reshape, slice_axis
from ferrule._base.dtypes import bool_, int64, is_complex
from ferrule._base.errors import ArgumentError
from ferrule._base.sizes import is_symbolic
from ferrule._core import Array, Op, ops


class UniqueAll(NamedTuple):
    values: Array
    indices: Array  # Of each value's first occurrence in the flattened array.
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Sort along an axis. Equal elements always keep their order."""
    return _along(ops.sort, x, axis, descending)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The positions that would sort x along an axis. Equal elements always keep their order."""
    return _along(ops.argsort, x, axis, descending)


def top_k(x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    """The first k of `sort` and of `argsort`. A symbolic k cannot be the op's attribute."""
    if is_symbolic(k):
        return top_k_by_sorting(x, k, axis, largest)
    return ops.top_k(x, axis=axis, k=int(k), largest=int(largest))


def top_k_by_sorting(x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    positions = slice_axis(ops.argsort(x, axis=axis, descending=int(largest)), axis, slice(k))
    return ops.gather(x, positions, axis=axis), positions


def searchsorted(
    x1: Array,
    x2: Array | int | float,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Array | None = None,
) -> Array:
    """Where each of x2 belongs in x1, which is in ascending order, or is so in that of `sorter`."""
    if side not in ("left", "right"):
        raise ArgumentError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    checked_array("searchsorted", x1)
    if sorter is not None:
        if checked_array("searchsorted", sorter).shape != x1.shape:
            raise ArgumentError(f"searchsorted: sorter is {sorter.shape} but x1 is {x1.shape}")
        x1 = take(x1, sorter)
    return ops.searchsorted(x1, x2, after_equals=int(side == "right"))  # type: ignore[arg-type]


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Array:
    """Whether each element of x1 equals some element of x2."""
    values, members = _core.as_arrays("isin", x1, x2)
    if members.size == 0:
        return full(values.shape, bool(invert), device=values.device)
    if is_complex(values.dtype) or is_complex(members.dtype):
        # Complex numbers have no order to search by, so search by their index among the unique.
        runs = _Runs("isin", concat([values, members], axis=None)).inverse_indices()
        values, members = reshape(runs[: values.size], values.shape), runs[values.size :]
    members = sort(reshape(members, members.size))
    nearest = take(members, ops.minimum(searchsorted(members, values), members.size - 1))
    return nearest != values if invert else nearest == values


def unique_all(x: Array, /) -> UniqueAll:
    """The distinct values in ascending order, with where and how often they occur."""
    runs = _Runs("unique_all", x)
    return UniqueAll(runs.values(), runs.indices, runs.inverse_indices(), runs.counts())


def unique_counts(x: Array, /) -> UniqueCounts:
    """The distinct values in ascending order, and how often each occurs."""
    runs = _Runs("unique_counts", x)
    return UniqueCounts(runs.values(), runs.counts())


def unique_inverse(x: Array, /) -> UniqueInverse:
    """The distinct values in ascending order, and for each element which of them it is."""
    runs = _Runs("unique_inverse", x)
    return UniqueInverse(runs.values(), runs.inverse_indices())


def unique_values(x: Array, /) -> Array:
    """The distinct values in ascending order."""
    return _Runs("unique_values", x).values()


def _along(op: Op, x: Array, axis: int, descending: bool) -> Array:
    axis = checked_axis(op.name, axis, checked_array(op.name, x).ndim)
    return op(x, axis=axis, descending=int(bool(descending)))


class _Runs:
    """The runs of equal elements in a flattened and sorted array."""

    def __init__(self, caller: str, x: Array) -> None:
        self._shape = checked_array(caller, x).shape
        self._flat = flat = reshape(x, x.size)
        if is_complex(x.dtype):
            by_imag = argsort(imag(flat))
            self._order = take(by_imag, argsort(take(real(flat), by_imag)))
        else:
            self._order = argsort(flat)
        ordered = take(flat, self._order)
        first = ones(min(x.size, 1), dtype=bool_, device=x.device)
        self._is_start = concat([first, ordered[1:] != ordered[:-1]])

    @cached_property
    def _starts(self) -> Array:
        return flat_nonzero(self._is_start)

    @cached_property
    def indices(self) -> Array:
        return take(self._order, self._starts)

    def values(self) -> Array:
        return take(self._flat, self.indices)

    def counts(self) -> Array:
        bounds = concat([self._starts, full(1, self._flat.size, device=self._flat.device)])
        return bounds[1:] - bounds[:-1]

    def inverse_indices(self) -> Array:
        runs = ops.cumulative_sum(_core.cast(self._is_start, int64), axis=0) - 1
        return reshape(ops.scatter(runs, self._order, runs, axis=0), self._shape)
