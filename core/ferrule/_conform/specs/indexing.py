"""Ops that read, write, find or sort elements by position."""

from functools import partial
from typing import Any

import numpy as np

from ferrule._conform.draw import Draw
from ferrule._conform.numerics import Expected, NumPyDType, Shape, Values, is_inexact, widened
from ferrule._conform.specs.reductions import along_axis
from ferrule._conform.specs.spec import ANY, NUMBER, ORDERED, Call, Sample, Spec

# The shape of x, the axis, and the number of indices along it.
_INDEXINGS: dict[str, tuple[Shape, int, int]] = {
    "odd": ((3, 5, 7), 1, 4),
    "first-axis": ((37, 19), 0, 11),
    "last-axis": ((5, 131), 1, 67),
    "single": ((1,), 0, 1),
    "repeats": ((3,), 0, 1009),
    "large": ((257, 263), 0, 259),
    "long": ((70_001,), 0, 1009),
    "empty": ((3, 5), 1, 0),
}

# Each is outside an axis of length 5. The last is inside it if it is cut to 32 bits.
_BAD_INDICES = {"index-past-end": 5, "index-before-start": -6, "index-huge": 2**32 + 1}


def _indexing_samples(with_updates: bool) -> dict[str, Sample]:
    def sample(shape: Shape, axis: int, count: int, draw: Draw) -> Call:
        picked = (*shape[:axis], count, *shape[axis + 1 :])
        updates = [draw(picked)] * with_updates
        return Call(draw(shape), draw.indices(picked, shape[axis]), *updates, axis=axis)

    def bad(index: int, draw: Draw) -> Call:
        call = sample((3, 5, 7), 1, 4, draw)
        np.put(np.asarray(call.inputs[1]), -2, index)
        return call

    def special(draw: Draw) -> Call:
        updates = [draw.spoiled((37,))] * with_updates
        return Call(draw.spoiled((37,)), draw.random.permutation(37), *updates, axis=0)

    samples: dict[str, Sample] = {name: partial(sample, *row) for name, row in _INDEXINGS.items()}
    samples["special"] = special
    return samples | {name: partial(bad, index) for name, index in _BAD_INDICES.items()}


def _targets(index: Values, axis: int) -> tuple[Values, ...]:
    positions: list[Any] = list(np.indices(index.shape))
    positions[axis] = index
    return tuple(positions)


class AnyUpdate:
    """Where an index repeats, the result may be any one of its updates."""

    def __init__(self, x: Values, index: Values, updates: Values, axis: int) -> None:
        self.targets, self.updates = _targets(index, axis), updates
        self.last = x.copy()
        self.last[self.targets] = updates

    def layouts(self, dtype: NumPyDType) -> list[tuple[Shape, NumPyDType]]:
        return [(self.last.shape, dtype)]

    def check(self, outputs: list[Values]) -> None:
        remained = widened(outputs[0])[self.targets] == self.updates
        due = self.last.copy()
        due[tuple(position[remained] for position in self.targets)] = self.updates[remained]
        Expected(due).check(outputs)


def _scatter_add(x: Values, index: Values, updates: Values, axis: int) -> Expected:
    def accumulated(start: Values, terms: Values | int) -> Values:
        total = start.copy()
        np.add.at(total, _targets(index, axis), terms)
        return total

    if not is_inexact(x.dtype):
        return Expected(accumulated(x, updates))
    roundings = np.sqrt(accumulated(np.zeros(x.shape), 1))
    return Expected(accumulated(x, updates), 0, roundings * accumulated(abs(x), abs(updates)))


def _order(x: Values, axis: int, descending: int) -> Values:
    if not descending:
        return np.argsort(x, axis, kind="stable").astype(np.int64)
    from_the_end = np.argsort(np.flip(x, axis), axis, kind="stable").astype(np.int64)
    return np.asarray(x.shape[axis] - 1 - np.flip(from_the_end, axis))


def _sort(x: Values, axis: int, descending: int) -> Expected:
    return Expected(np.take_along_axis(x, _order(x, axis, descending), axis), signed_zeros=True)


def _with_ties(descending: int, draw: Draw) -> Call:
    return Call(draw.random.choice(draw.edges(), (3, 131)), axis=1, descending=descending)


_SORTS: dict[str, Sample] = {
    **along_axis(Draw.anything, descending=0),
    "descending": lambda draw: Call(draw((5, 37)), axis=1, descending=1),
    "ties": partial(_with_ties, 0),
    "descending-ties": partial(_with_ties, 1),
}


def _searching(length: int, shape: Shape, after_equals: int, draw: Draw) -> Call:
    pool = np.concatenate([draw.edges(), draw((max(length // 3, 1),))])
    haystack = draw.random.choice(pool, length)
    in_order = haystack[np.argsort(widened(haystack))]
    return Call(in_order, np.asarray(draw.random.choice(pool, shape)), after_equals=after_equals)


def _masking(length: int, share: float, draw: Draw) -> Call:
    return Call(draw.mask((length,), share))


SPECS = {
    "gather": Spec(
        ANY,
        lambda x, index, axis: Expected(x[_targets(index, axis)], signed_zeros=True),
        _indexing_samples(with_updates=False),
    ),
    "scatter": Spec(ANY, AnyUpdate, _indexing_samples(with_updates=True)),
    "scatter_add": Spec(NUMBER, _scatter_add, _indexing_samples(with_updates=True)),
    "nonzero": Spec(
        "b",
        lambda mask: Expected(np.flatnonzero(mask).astype(np.int64)),
        {
            "odd": partial(_masking, 131, 0.5),
            "none": partial(_masking, 37, 0),
            "all": partial(_masking, 37, 1),
            "single": partial(_masking, 1, 1),
            "large": partial(_masking, 70_001, 0.3),
            "empty": partial(_masking, 0, 1),
        },
    ),
    "sort": Spec(ORDERED, _sort, _SORTS),
    "argsort": Spec(ORDERED, lambda x, **attrs: Expected(_order(x, **attrs)), _SORTS),
    "searchsorted": Spec(
        ORDERED,
        lambda haystack, values, after_equals: Expected(
            np.searchsorted(haystack, values, "right" if after_equals else "left").astype(np.int64)
        ),
        {
            "odd": partial(_searching, 37, (3, 5, 7), 0),
            "after-equals": partial(_searching, 37, (131,), 1),
            "0-d": partial(_searching, 37, (), 0),
            "single": partial(_searching, 1, (37,), 1),
            "large": partial(_searching, 70_001, (257, 63), 0),
            "empty": partial(_searching, 0, (3,), 0),
        },
    ),
}
