"""gather, scatter, nonzero, sorting and searchsorted."""

from functools import partial
from typing import Any

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import (
    Expected,
    NumPyDType,
    Several,
    Shape,
    Values,
    is_inexact,
    widened,
)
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

# Each is outside an axis of length 5. The last is in range if truncated to 32 bits.
_BAD_INDICES = {"index-past-end": 5, "index-before-start": -6, "index-huge": 2**32 + 1}


def _indexing_samples(with_updates: bool) -> dict[str, Sample]:
    def sample(shape: Shape, axis: int, count: int, gen: InputGenerator) -> Call:
        picked = (*shape[:axis], count, *shape[axis + 1 :])
        updates = [gen(picked)] * with_updates
        return Call(gen(shape), gen.indices(picked, shape[axis]), *updates, axis=axis)

    def bad(index: int, gen: InputGenerator) -> Call:
        call = sample((3, 5, 7), 1, 4, gen)
        np.put(np.asarray(call.inputs[1]), -2, index)
        return call

    def special(gen: InputGenerator) -> Call:
        updates = [gen.with_nonfinite((37,))] * with_updates
        return Call(gen.with_nonfinite((37,)), gen.rng.permutation(37), *updates, axis=0)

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

    def shapes_and_dtypes(self, dtype: NumPyDType) -> list[tuple[Shape, NumPyDType]]:
        return [(self.last.shape, dtype)]

    def check(self, outputs: list[Values]) -> None:
        remained = widened(outputs[0])[self.targets] == self.updates
        expected = self.last.copy()
        expected[tuple(position[remained] for position in self.targets)] = self.updates[remained]
        Expected(expected).check(outputs)


def _scatter_add(x: Values, index: Values, updates: Values, axis: int) -> Expected:
    def accumulated(start: Values, terms: Values | int) -> Values:
        total = start.copy()
        np.add.at(total, _targets(index, axis), terms)
        return total

    if not is_inexact(x.dtype):
        return Expected(accumulated(x, updates))
    roundings = np.sqrt(accumulated(np.zeros(x.shape), 1))
    return Expected(accumulated(x, updates), 0, roundings * accumulated(abs(x), abs(updates)))


def _argsort(x: Values, axis: int, descending: int) -> Values:
    if not descending:
        return np.argsort(x, axis, kind="stable").astype(np.int64)
    from_the_end = np.argsort(np.flip(x, axis), axis, kind="stable").astype(np.int64)
    return np.asarray(x.shape[axis] - 1 - np.flip(from_the_end, axis))


def _sort(x: Values, axis: int, descending: int) -> Expected:
    return Expected(np.take_along_axis(x, _argsort(x, axis, descending), axis), signed_zeros=True)


def _with_ties(descending: int, gen: InputGenerator) -> Call:
    return Call(gen.rng.choice(gen.edge_values(), (3, 131)), axis=1, descending=descending)


_SORTS: dict[str, Sample] = {
    **along_axis(InputGenerator.full_range, descending=0),
    "descending": lambda gen: Call(gen((5, 37)), axis=1, descending=1),
    "ties": partial(_with_ties, 0),
    "descending-ties": partial(_with_ties, 1),
}


def _top_k(x: Values, axis: int, k: int, largest: int) -> Several:
    indices = _argsort(x, axis, largest).take(range(k), axis)
    values = Expected(np.take_along_axis(x, indices, axis), signed_zeros=True)
    return Several(values=values, indices=Expected(indices))


def _top_k_sample(shape: Shape, axis: int, k: int, largest: int, gen: InputGenerator) -> Call:
    return Call(gen.full_range(shape), axis=axis, k=k, largest=largest)


def _top_k_with_ties(largest: int, gen: InputGenerator) -> Call:
    """Every element is taken, so the last must be told from those that are gone."""
    return Call(gen.rng.choice(gen.edge_values(), (19, 9)), axis=1, k=9, largest=largest)


_TOP_KS: dict[str, Sample] = {
    "odd": partial(_top_k_sample, (3, 5, 7), 1, 2, 1),
    "smallest": partial(_top_k_sample, (5, 131), 1, 3, 0),
    "single": partial(_top_k_sample, (1,), 0, 1, 1),
    "ties": partial(_top_k_with_ties, 1),
    "smallest-ties": partial(_top_k_with_ties, 0),
    "long-ties": lambda gen: Call(gen.rng.choice(gen((5,)), (3, 131)), axis=1, k=7, largest=0),
    "rising": lambda gen: Call(np.sort(gen((2, 1031))), axis=1, k=4, largest=1),
    "large": partial(_top_k_sample, (67, 1031), 1, 5, 1),
    "empty": partial(_top_k_sample, (3, 5), 1, 0, 1),
}


def _searchsorted_sample(length: int, shape: Shape, after_equals: int, gen: InputGenerator) -> Call:
    pool = np.concatenate([gen.edge_values(), gen((max(length // 3, 1),))])
    sorted_sequence = gen.rng.choice(pool, length)
    in_order = sorted_sequence[np.argsort(widened(sorted_sequence))]
    return Call(in_order, np.asarray(gen.rng.choice(pool, shape)), after_equals=after_equals)


def _nonzero_sample(length: int, share: float, gen: InputGenerator) -> Call:
    return Call(gen.mask((length,), share))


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
            "odd": partial(_nonzero_sample, 131, 0.5),
            "none": partial(_nonzero_sample, 37, 0),
            "all": partial(_nonzero_sample, 37, 1),
            "single": partial(_nonzero_sample, 1, 1),
            "large": partial(_nonzero_sample, 70_001, 0.3),
            "empty": partial(_nonzero_sample, 0, 1),
        },
    ),
    "sort": Spec(ORDERED, _sort, _SORTS),
    "argsort": Spec(ORDERED, lambda x, **attrs: Expected(_argsort(x, **attrs)), _SORTS),
    "top_k": Spec(ORDERED, _top_k, _TOP_KS),
    "searchsorted": Spec(
        ORDERED,
        lambda sorted_sequence, values, after_equals: Expected(
            np.searchsorted(sorted_sequence, values, "right" if after_equals else "left").astype(
                np.int64
            )
        ),
        {
            "odd": partial(_searchsorted_sample, 37, (3, 5, 7), 0),
            "after-equals": partial(_searchsorted_sample, 37, (131,), 1),
            "0-d": partial(_searchsorted_sample, 37, (), 0),
            "single": partial(_searchsorted_sample, 1, (37,), 1),
            "large": partial(_searchsorted_sample, 70_001, (257, 63), 0),
            "empty": partial(_searchsorted_sample, 0, (3,), 0),
        },
    ),
}
