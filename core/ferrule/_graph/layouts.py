"""Reshapes and composes views, so that a rule can read what a copy was made from.

Sizes are compared as expressions. So nothing here records a guard, and an answer that is not None
holds for every value of a symbolic size.
"""

from collections.abc import Sequence

from ferrule._array.arguments import Shape
from ferrule._base.sizes import canonical, example
from ferrule._graph.ir import View

# A length and a stride. An axis that no one stride describes is several of these, outermost first.
_Run = tuple[int, int]


def are_equal(first: Sequence[int], second: Sequence[int]) -> bool:
    return canonical(first) == canonical(second)


def exact_quotient(size: int, divisor: int) -> int | None:
    if are_equal([size], [divisor]):
        return 1
    if example(divisor) == 0 or example(size) % example(divisor):
        return None
    quotient = size // divisor
    return quotient if are_equal([quotient * divisor], [size]) else None


def reshaped(view: View, shape: Shape) -> View | None:
    """The same elements in another shape, or None if that would take a copy."""
    axes = _runs_by_axis(view, shape)
    if axes is None or any(len(runs) > 1 for runs in axes):
        return None
    return view._replace(shape=shape, strides=tuple([runs[0][1] if runs else 0 for runs in axes]))


def composed(view: View, source: View) -> View | None:
    """What the view would read, as a view of the source, if its value were a copy of that source.

    The view may reshape, transpose and broadcast, but not slice. The result has its elements in the
    same order, and may split its axes, as it must for heads that are each repeated.
    """
    if view.dtype is not view.value.buffer.dtype:
        return None
    order = [axis for axis, stride in enumerate(view.strides) if example(stride)]
    order.sort(key=lambda axis: example(view.strides[axis]), reverse=True)
    step = 1
    for axis in reversed(order):
        if not are_equal([view.strides[axis]], [step]):
            return None
        step *= view.shape[axis]
    axes = _runs_by_axis(source, [view.shape[axis] for axis in order])
    if axes is None:
        return None
    by_axis = dict(zip(order, axes, strict=True))
    runs = [run for axis, n in enumerate(view.shape) for run in by_axis.get(axis, [(n, 0)])]
    return source._replace(
        shape=tuple([length for length, _ in runs]), strides=tuple([stride for _, stride in runs])
    )


def _runs_by_axis(view: View, shape: Sequence[int]) -> list[list[_Run]] | None:
    """Deal the view's runs out to the axes of a shape, which must use them up."""
    left = [run for run in zip(view.shape, view.strides, strict=True) if not _is_one(run[0])]
    axes: list[list[_Run]] = []
    for length in reversed(shape):
        runs: list[_Run] = []
        wanted = length
        while not _is_one(wanted):
            if not left:
                return None
            size, stride = left.pop()
            if (rest := exact_quotient(wanted, size)) is not None:
                taken, wanted = size, rest
            elif (rest := exact_quotient(size, wanted)) is not None:
                left.append((rest, stride * wanted))
                taken, wanted = wanted, 1
            elif left and (merged := _merged(left.pop(), (size, stride))):
                left.append(merged)
                continue
            else:
                return None
            if runs and (merged := _merged((taken, stride), runs[0])):
                runs[0] = merged
            else:
                runs.insert(0, (taken, stride))
        axes.insert(0, runs)
    return None if left else axes


def _merged(outer: _Run, inner: _Run) -> _Run | None:
    return (outer[0] * inner[0], inner[1]) if are_equal(outer[1:], [inner[0] * inner[1]]) else None


def _is_one(size: int) -> bool:
    return are_equal([size], [1])
