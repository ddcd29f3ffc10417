"""Ops that the op layer cannot express. They run in NumPy, which is fallback on a device."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ferrule._array.conversion import peek
from ferrule._base.dtypes import float32, to_numpy_dtype
from ferrule._base.errors import ArgumentError
from ferrule._core import Array
from ferrule._device.fallback import fall_back
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import Floats, Ints
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import DTYPES, constant_array

_Values = NDArray[Any]
_Function = Callable[..., _Values | tuple[_Values, ...]]

_IN_NUMPY = "it runs in NumPy, on the host"


def _in_numpy(name: str, host_inputs: Sequence[str] = ()) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        @converter(name, host_inputs=host_inputs, eager_reason=_IN_NUMPY)
        @functools.wraps(function)
        def run(x: Array, *others: object, **attributes: object) -> tuple[Array, ...]:
            def work() -> tuple[Array, ...]:
                values = [peek(y) if isinstance(y, Array) else y for y in (x, *others)]
                results = function(*values, **attributes)
                return tuple(
                    map(constant_array, results if isinstance(results, tuple) else [results])
                )

            return work() if x.device._is_host else fall_back(name, x.dtype, x.device, work)

        return function

    return register


@_in_numpy("BitCast")
def bit_cast(x: _Values, *, to: int) -> _Values:
    if DTYPES[to].itemsize != x.itemsize:
        raise ArgumentError(f"{x.dtype} and {DTYPES[to]} differ in width")
    return x.view(to_numpy_dtype(DTYPES[to]))


@_in_numpy("Unique")
def unique(x: _Values, *, axis: int | None = None, sorted: int = 1) -> tuple[_Values, ...]:
    keys = x.astype(np.float32) if x.dtype.name == "bfloat16" else x
    _, firsts, inverse, counts = np.unique(keys, True, True, True, axis)
    order = np.arange(firsts.size) if sorted else np.argsort(firsts)
    places = np.argsort(order)[inverse.ravel()]
    return np.take(x, firsts[order], axis), firsts[order], places, counts[order]


@_in_numpy(
    "NonMaxSuppression",
    host_inputs=["max_output_boxes_per_class", "iou_threshold", "score_threshold"],
)
def non_max_suppression(
    boxes: _Values,
    scores: _Values,
    max_output_boxes_per_class: int | None = None,
    iou_threshold: float | None = None,
    score_threshold: float | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> _Values:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ArgumentError(f"boxes of shape {boxes.shape} do not fit scores of {scores.shape}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    chosen = []
    for image, kind in np.ndindex(scores.shape[:2]):
        ranked = np.argsort(-scores[image, kind], kind="stable")
        if score_threshold is not None:
            ranked = ranked[scores[image, kind, ranked] > score_threshold]
        kept = _unsuppressed(low[image], high[image], ranked, iou_threshold or 0)
        chosen += [
            (image, kind, box)
            for box in itertools.islice(kept, max(max_output_boxes_per_class or 0, 0))
        ]
    return np.array(chosen, np.int64).reshape(-1, 3)


def _unsuppressed(low: _Values, high: _Values, ranked: _Values, threshold: float) -> Iterator[int]:
    """Each box in turn that overlaps no earlier kept box by more than the threshold."""
    areas = (high - low).prod(axis=1)
    while ranked.size:
        best, ranked = ranked[0], ranked[1:]
        yield best
        sides = np.minimum(high[best], high[ranked]) - np.maximum(low[best], low[ranked])
        shared = sides.clip(min=0).prod(axis=1)
        with np.errstate(all="ignore"):  # Boxes without area overlap nothing.
            ranked = ranked[~(shared / (areas[best] + areas[ranked] - shared) > threshold)]


@_in_numpy("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: _Values,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: Floats = (),
) -> _Values:
    if x.ndim > 2:
        raise ArgumentError(f"the input must have rank 1 or 2, but has shape {x.shape}")
    # The pool holds the 1-grams, then the 2-grams, and so on.
    if not all(0 <= start <= len(pool_int64s) for start in ngram_counts):
        raise ArgumentError(f"ngram_counts {ngram_counts} must lie within the pool")
    runs = enumerate(itertools.pairwise([*ngram_counts, len(pool_int64s)]), start=1)
    grams = [tuple(pool_int64s[i : i + n]) for n, run in runs for i in range(*run, n)]
    columns = dict(zip(grams, ngram_indexes, strict=True))
    rows = np.atleast_2d(x)
    counts = np.zeros(checked_size((len(rows), max(ngram_indexes) + 1), float32), np.float32)
    for size in range(max(min_gram_length, 1), min(max_gram_length, len(ngram_counts)) + 1):
        gaps = range(1, 2 if size == 1 else min(max_skip_count + 1, rows.shape[1]) + 1)
        for (number, row), gap in itertools.product(enumerate(rows.tolist()), gaps):
            found = zip(*[row[place * gap :] for place in range(size)], strict=False)
            np.add.at(counts[number], [columns[gram] for gram in found if gram in columns], 1)
    if mode == "IDF":
        counts = counts.clip(max=1)
    if mode != "TF" and weights:
        counts *= np.array(weights, np.float32)
    return counts.reshape(*x.shape[:-1], counts.shape[1])
