"""Pads the named dimensions of a model's inputs to a few lengths, and slices the outputs back.

An output must get the shape that it would have without padding. Exporters leave axes unnamed and
lengths stale, so a trace finds that shape. The declared one serves only where the trace cannot.
"""

import bisect
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from ferrule import _core
from ferrule._array.arguments import Shape, checked_int
from ferrule._array.conversion import asarray
from ferrule._base import caches
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array, Device
from ferrule._device import devices
from ferrule.onnx._ir import Graph, Value
from ferrule.onnx._limits import checked_size
from ferrule.onnx._output_shapes import ExecutorFor, InputShapes, OutputShapes, Traced
from ferrule.onnx._registry import SymbolicShape

BucketsLike = Mapping[str, Iterable[SupportsIndex]]

_MAX_REMEMBERED = 1024  # Sets of input shapes.
_OPERATOR = re.compile(r"[+*/%(]|-[\s\d]")  # Tells an expression from a name such as "max-length".


def checked_buckets(buckets: BucketsLike | None) -> dict[str, tuple[int, ...]]:
    """Each dimension's buckets, in ascending order and without repeats."""
    if buckets is None:
        return {}
    if not isinstance(buckets, Mapping):
        raise DTypeError(
            "onnx.load: buckets must be a dict such as {'sequence_length': [32, 128]}, "
            f"not {type(buckets).__name__}"
        )
    return {name: _checked_lengths(name, lengths) for name, lengths in buckets.items()}


def _checked_lengths(name: object, lengths: Any) -> tuple[int, ...]:
    if not isinstance(name, str):
        raise DTypeError(f"onnx.load: a key of buckets must be a dimension's name, not {name!r}")
    if isinstance(lengths, str | bytes | Mapping) or not np.iterable(lengths):
        raise DTypeError(
            f"onnx.load: the buckets of {name!r} must be a list of integers, not {lengths!r}"
        )
    found, subject = set(), f"each bucket of {name!r}"
    for length in lengths:
        if isinstance(length, bool | np.bool_):
            raise DTypeError(f"onnx.load: {subject} must be an integer, not {length!r}")
        found.add(checked_int("onnx.load", subject, length))
    if not found:
        raise ArgumentError(f"onnx.load: {name!r} needs at least one bucket")
    if min(found) < 1:
        raise ArgumentError(f"onnx.load: {subject} must be positive, not {min(found)}")
    return tuple(sorted(found))


class Padding(NamedTuple):
    """How the inputs of one run were padded."""

    shapes: InputShapes  # Before padding.
    lengths: dict[str, int]  # The real length of each name that the inputs agree on.
    buckets: dict[str, int]  # Of the dimensions that are shorter than their bucket.

    def __str__(self) -> str:
        parts = [f"{name!r} from {self.lengths[name]} to {n}" for name, n in self.buckets.items()]
        return f"buckets padded {' and '.join(parts)}"


class Buckets:
    """`outputs` has each output's name and its shapes as inferred and as declared.

    `defaults` has the initializers of the inputs that may be left out.
    """

    def __init__(
        self,
        lengths: dict[str, tuple[int, ...]],
        graph: Graph,
        outputs: Sequence[tuple[str, SymbolicShape | None, SymbolicShape | None]],
        defaults: Mapping[str, Array],
        device: Device,
        executor_for: ExecutorFor,
    ) -> None:
        self.lengths = lengths
        self._device = device
        self._inputs = {x.name: x.shape or () for x in graph.inputs}
        names = dict.fromkeys(n for s in self._inputs.values() for n in s if isinstance(n, str))
        if unknown := [name for name in lengths if name not in names]:
            raise ArgumentError(
                f"onnx.load: buckets has the unknown dimension {unknown[0]!r}; the named "
                f"dimensions of the model's inputs are {', '.join(map(repr, names)) or 'none'}"
            )
        for name, shape in self._inputs.items():
            self._refuse_expressions(f"input {name!r}", shape)
        self.padded_inputs = {name for name, s in self._inputs.items() if lengths.keys() & set(s)}
        self._defaults = {
            name: x
            for name, x in defaults.items()
            if name in self.padded_inputs and x.ndim == len(self._inputs[name])
        }

        affected = _dependents(graph, [x for x in graph.inputs if x.name in self.padded_inputs])
        self._names = [name for name, _, _ in outputs]
        self._declared: dict[int, SymbolicShape | None] = {}  # Of the affected outputs only.
        for at, (name, inferred, declared) in enumerate(outputs):
            if graph.outputs[at] in affected:
                self._declared[at] = _merged(inferred, declared, names)
                self._refuse_expressions(f"output {name!r}", self._declared[at] or ())
        self._traced = caches.lru_cache(_MAX_REMEMBERED)(
            OutputShapes(graph, executor_for, device, {*defaults}, [*self._declared])
        )

    def _refuse_expressions(self, subject: str, shape: SymbolicShape) -> None:
        for axis, text in enumerate(shape):
            if not isinstance(text, str) or not _OPERATOR.search(text):
                continue
            for name in self.lengths:
                if name != text and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text):
                    raise ArgumentError(
                        f"onnx.load: {name!r} cannot have buckets: axis {axis} of the {subject} "
                        f"has the length {text!r}, so the padding may lie anywhere along it"
                    )

    def pad(self, given: Mapping[str, Array]) -> tuple[dict[str, Array], Padding]:
        """Those in `padded_inputs` may be on the host, and come back as new arrays on the device.

        One that fills its bucket is copied too, since other strides would take another plan.
        """
        lengths, inputs = self._named_lengths(given), dict(given)
        for name, x in self._defaults.items():
            if name not in given and self._follows(name, x, lengths):
                inputs[name] = x
        buckets = {
            name: self._bucket(name, n) for name, n in lengths.items() if name in self.lengths
        }
        shapes = tuple([(name, inputs[name].shape) for name in self._inputs if name in inputs])
        for name, shape in self._resized(shapes, buckets):
            if name in self.padded_inputs:
                inputs[name] = _padded(inputs[name], shape, self._device)
        short = {name: n for name, n in buckets.items() if n != lengths[name]}
        return inputs, Padding(shapes, lengths, short)

    def _named_lengths(self, given: Mapping[str, Array]) -> dict[str, int]:
        first: dict[str, tuple[int, int, str]] = {}
        disputed = set()
        for name, x in given.items():
            for axis, (dimension, n) in enumerate(zip(self._inputs[name], x.shape, strict=False)):
                if not isinstance(dimension, str):
                    continue
                length, first_axis, first_name = first.setdefault(dimension, (n, axis, name))
                if n != length and dimension in self.lengths:
                    raise ArgumentError(
                        f"the inputs disagree on {dimension!r}: it is {length} on axis "
                        f"{first_axis} of {first_name!r}, but {n} on axis {axis} of {name!r}"
                    )
                if n != length:
                    disputed.add(dimension)
        return {name: length for name, (length, _, _) in first.items() if name not in disputed}

    def _follows(self, name: str, default: Array, lengths: Mapping[str, int]) -> bool:
        """Whether an initializer is padded with the inputs. One that broadcasts stays as it is."""
        shared = [
            (dimension, n, lengths[dimension])
            for dimension, n in zip(self._inputs[name], default.shape, strict=True)
            if isinstance(dimension, str) and dimension in self.lengths and dimension in lengths
        ]
        for dimension, n, length in shared:
            if n not in (1, length):
                raise ArgumentError(
                    f"the inputs disagree on {dimension!r}: it is {length}, but {n} in the "
                    f"initializer of {name!r}; pass {name!r} too"
                )
        return bool(shared) and all(n == length for _, n, length in shared)

    def _bucket(self, name: str, length: int) -> int:
        buckets = self.lengths[name]
        if length > buckets[-1]:
            raise ArgumentError(
                f"{name!r} is {length}, but its largest bucket is {buckets[-1]}; shorten the "
                "input, or load the model with a larger bucket"
            )
        return buckets[bisect.bisect_left(buckets, length)]

    def _resized(self, shapes: InputShapes, lengths: Mapping[Any, int]) -> InputShapes:
        return tuple(
            (name, tuple(lengths.get(d, n) for d, n in zip_longest(self._inputs[name], shape)))
            for name, shape in shapes
        )

    def unpad(self, results: list[Array], padding: Padding) -> None:
        """Replace each result that has padding with a new array, or raise."""
        padded = padding.lengths | padding.buckets
        for at, found in self._traced(padding.shapes).items() if self._declared else ():
            if isinstance(found, Traced) and found.values is not None:
                results[at] = asarray(found.values, device=self._device, copy=True)
                continue
            fits = _evaluated(self._declared[at], padded) == results[at].shape
            shape = _evaluated(self._declared[at], padding.lengths) if fits else None
            if isinstance(found, Traced) and found.shape != shape:
                self._check_sliceable(at, found.shape, results[at].shape, padding)
                shape = found.shape
            elif shape is None:
                raise ArgumentError(
                    f"{padding}, but cannot tell which part of the output {self._names[at]!r} is "
                    f"padding: the model's dimensions do not give its shape {results[at].shape}, "
                    f"and {found}"
                )
            if shape != results[at].shape:
                results[at] = _sliced(results[at], shape)

    def _check_sliceable(self, at: int, real: Shape, padded: Shape, padding: Padding) -> None:
        """Each axis that padding changed must be one of the padded dimensions."""

        def is_dimension(axis: int, name: str) -> bool:
            bucket = padding.buckets[name]
            if (real[axis], padded[axis]) != (padding.lengths[name], bucket):
                return False
            if len(padding.buckets) == 1:
                return True
            # Twice another dimension, say, may have the same two lengths by chance.
            alone = self._traced(self._resized(padding.shapes, {name: bucket}))[at]
            return isinstance(alone, Traced) and alone.shape[axis : axis + 1] == (bucket,)

        if len(real) != len(padded) or not all(
            n == padded[axis] or any(is_dimension(axis, name) for name in padding.buckets)
            for axis, n in enumerate(real)
        ):
            raise ArgumentError(
                f"{padding}, but cannot slice the output {self._names[at]!r} back from {padded} to "
                f"{real}: it has an axis that is computed from a padded dimension, so the padding "
                "may lie anywhere along it"
            )


def _dependents(graph: Graph, inputs: Iterable[Value]) -> set[Value]:
    found = set(inputs)
    for node in graph.nodes:
        if not found.isdisjoint(node.reads):
            found.update(node.produces)
    return found


def _merged(
    inferred: SymbolicShape | None, declared: SymbolicShape | None, names: Mapping[str, None]
) -> SymbolicShape | None:
    """The inferred length where it is a number or an input's dimension, else the declared one."""
    if inferred is None or declared is None or len(inferred) != len(declared):
        return declared if inferred is None else inferred
    return tuple(
        n if isinstance(n, int) or n in names else m
        for n, m in zip(inferred, declared, strict=True)
    )


def _evaluated(shape: SymbolicShape | None, lengths: Mapping[Any, int]) -> Shape | None:
    if shape is None or not all(isinstance(n, int) or n in lengths for n in shape):
        return None
    return tuple([n if isinstance(n, int) else lengths[n] for n in shape])


def _corner(x: Array, shape: Shape) -> Array:
    return _core.as_strided(x, shape, x._strides, 0)


def _can_pad(x: Array, shape: Shape) -> bool:
    """Whether the kernels of x's device take the copies that `_padded` makes."""
    zero, result = (_core.placeholder(lengths, x.dtype, x.device) for lengths in ((), shape))
    return _core.has_copy_kernel(x, _corner(result, x.shape)) and (
        shape == x.shape or _core.has_copy_kernel(_core.broadcast_to(zero, shape), result)
    )


def _padded(x: Array, shape: Shape, device: Device) -> Array:
    """Pad on the host if a copy on x's device would be fallback."""
    checked_size(shape, x.dtype)
    x = x if _can_pad(x, shape) else x.to_device(devices.host())
    result = _core.empty(shape, x.dtype, x.device)
    if shape != x.shape:
        # A device that can copy may still have no fill kernel, which an operand does not need.
        _, zero = _core.as_arrays("pad", x, False)
        _core.ops.copy(_core.broadcast_to(zero, shape), out=result)
    if x.size:
        _core.ops.copy(x, out=_corner(result, x.shape))
    return result.to_device(device)


def _sliced(x: Array, shape: Shape) -> Array:
    corner = _corner(x, shape)
    corner = corner if _core.has_copy_kernel(corner) else corner.to_device(devices.host())
    return _core.contiguous_copy(corner).to_device(x.device)
