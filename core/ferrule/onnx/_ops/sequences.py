"""Sequences and optionals. An empty optional is None."""

from ferrule._array.arguments import checked_axis
from ferrule._array.creation import full
from ferrule._array.manipulation import expand_dims, unstack
from ferrule._base.errors import ArgumentError, IndexingError
from ferrule._core import Array
from ferrule.onnx._ir import Data
from ferrule.onnx._ops.common import Ints, checked_concat
from ferrule.onnx._ops.shapes import checked_split
from ferrule.onnx._registry import converter
from ferrule.onnx._sequence import TensorSequence


def _checked_position(items: TensorSequence, position: int, *, may_be_end: bool = False) -> int:
    if not -len(items) <= position < len(items) + may_be_end:
        raise IndexingError(f"position {position} is out of range for a sequence of {len(items)}")
    return position + len(items) if position < 0 else position


@converter("SequenceConstruct", "SequenceEmpty")
def sequence_construct(*items: Array, dtype: int = 1) -> TensorSequence:
    return TensorSequence.of(items)


@converter("SequenceLength")
def sequence_length(items: TensorSequence) -> Array:
    return full((), len(items))


@converter("SequenceAt", host_inputs=["position"])
def sequence_at(items: TensorSequence, position: int) -> Array:
    return items[_checked_position(items, position)]


@converter("SequenceInsert", host_inputs=["position"])
def sequence_insert(
    items: TensorSequence, item: Array, position: int | None = None
) -> TensorSequence:
    at = len(items) if position is None else _checked_position(items, position, may_be_end=True)
    return items.inserted(at, item)


@converter("SequenceErase", host_inputs=["position"])
def sequence_erase(items: TensorSequence, position: int | None = None) -> TensorSequence:
    at = _checked_position(items, -1 if position is None else position)
    return items.erased(at)


@converter("SplitToSequence", host_inputs=["split"])
def split_to_sequence(
    x: Array, split: Ints | int | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorSequence:
    axis = checked_axis("SplitToSequence", axis, x.ndim)
    if split is None and not keepdims:
        return TensorSequence.of(unstack(x, axis=axis))
    if split is None or isinstance(split, int):
        size, total = 1 if split is None else split, x.shape[axis]
        if size < 1:
            raise ArgumentError(f"split must be positive, not {size}")
        split = [min(size, total - start) for start in range(0, total, size)]
    return TensorSequence.of(checked_split(x, split, axis))


@converter("ConcatFromSequence")
def concat_from_sequence(items: TensorSequence, *, axis: int, new_axis: int = 0) -> Array:
    return checked_concat([expand_dims(x, axis) for x in items] if new_axis else list(items), axis)


@converter("Optional")
def optional(content: Data = None, *, type: None = None) -> Data:
    return content


@converter("OptionalHasElement")
def optional_has_element(content: Data = None) -> Array:
    return full((), content is not None)


@converter("OptionalGetElement")
def optional_get_element(content: Data) -> Data:
    if content is None:
        raise ArgumentError("the optional holds nothing")
    return content
