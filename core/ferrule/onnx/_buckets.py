"""Pads the named dimensions of a model's inputs to a few lengths, and slices the outputs back.

An output must get the shape that it would have without padding. Its declared shape tells that at no
cost, but exporters leave axes unnamed and lengths stale. So the model is also traced at the real
lengths, which compiles nothing: once for each bucket if that confirms the declaration, and
otherwise once for each length.
"""

import bisect
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._array.arguments import Shape, checked_int
from ferrule._array.conversion import asarray, peek
from ferrule._array.creation import zeros
from ferrule._base import caches, tracing
from ferrule._base.errors import ArgumentError, DTypeError, FerruleError, TraceError
from ferrule._core import Array, Device
from ferrule._device import devices
from ferrule._graph.traced_call import trace_call
from ferrule.onnx._executor import GraphExecutor, explanations
from ferrule.onnx._ir import Graph, Value
from ferrule.onnx._limits import checked_size
from ferrule.onnx._registry import SymbolicShape

BucketsLike = Mapping[str, Iterable[SupportsIndex]]
_Shapes = tuple[tuple[str, Shape], ...]  # Of the inputs, by name.
_ExecutorFor = Callable[[frozenset[Value]], GraphExecutor]

_MAX_TRACES = 1024
_LARGEST_KEPT = 1024  # Elements of an output that the shapes alone determine.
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

    shapes: _Shapes  # Before padding.
    lengths: dict[str, int]  # The real length of each name that the inputs agree on.
    buckets: dict[str, int]  # Of the dimensions that are shorter than their bucket.

    def __str__(self) -> str:
        parts = [f"{name!r} from {self.lengths[name]} to {n}" for name, n in self.buckets.items()]
        return f"buckets padded {' and '.join(parts)}"


class _Traced(NamedTuple):
    shape: Shape
    values: NDArray[Any] | None  # If the shapes of the inputs alone determine them.


class _Untraceable(NamedTuple):
    reason: str
    needs_data: bool  # Otherwise the model does not take these lengths.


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
        executor_for: _ExecutorFor,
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
        required = [x for x in graph.inputs if x.name not in defaults]
        from_data = _dependents(graph, required, through_shapes=False)
        self._names = [name for name, _, _ in outputs]
        self._declared: dict[int, SymbolicShape | None] = {}  # Of the affected outputs only.
        for at, (name, inferred, declared) in enumerate(outputs):
            if graph.outputs[at] in affected:
                self._declared[at] = _merged(inferred, declared, names)
                self._refuse_expressions(f"output {name!r}", self._declared[at] or ())
        self._from_shapes = {at for at in self._declared if graph.outputs[at] not in from_data}
        self._confirmed: set[tuple[int, frozenset[tuple[str, int]]]] = set()
        self._trace = caches.lru_cache(_MAX_TRACES)(
            functools.partial(_trace, graph, executor_for, set(defaults), self._from_shapes, device)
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

    def _resized(self, shapes: _Shapes, lengths: Mapping[Any, int]) -> _Shapes:
        return tuple(
            (name, tuple(lengths.get(d, n) for d, n in zip_longest(self._inputs[name], shape)))
            for name, shape in shapes
        )

    def unpad(self, results: list[Array], padding: Padding) -> None:
        """Replace each result that has padding with a new array, or raise."""
        key, padded = frozenset(padding.buckets.items()), padding.lengths | padding.buckets
        expected = {
            at: _evaluated(declared, padding.lengths)
            for at, declared in self._declared.items()
            if _evaluated(declared, padded) == results[at].shape
        }
        in_doubt = tuple(
            at for at in self._declared if at not in expected or (at, key) not in self._confirmed
        )
        traced = self._trace(padding.shapes, in_doubt) if in_doubt else {}
        for at in self._declared:
            shape, found = expected.get(at), traced.get(at)
            if isinstance(found, _Traced) and found.values is not None:
                results[at] = asarray(found.values, device=self._device, copy=True)
                continue
            if isinstance(found, _Traced) and found.shape != shape:
                self._check_sliceable(at, found.shape, results[at].shape, padding)
                shape = found.shape
            elif shape is None:
                reason = found.reason if isinstance(found, _Untraceable) else ""
                raise ArgumentError(
                    f"{padding}, but cannot tell which part of the output {self._names[at]!r} is "
                    f"padding: the model's dimensions do not give its shape {results[at].shape}, "
                    f"and {reason}"
                )
            elif found and at not in self._from_shapes and _confirms(found, padding):
                self._confirmed.add((at, key))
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
            alone = self._trace(self._resized(padding.shapes, {name: bucket}), (at,))[at]
            return isinstance(alone, _Traced) and alone.shape[axis : axis + 1] == (bucket,)

        if len(real) != len(padded) or not all(
            n == padded[axis] or any(is_dimension(axis, name) for name in padding.buckets)
            for axis, n in enumerate(real)
        ):
            raise ArgumentError(
                f"{padding}, but cannot slice the output {self._names[at]!r} back from {padded} to "
                f"{real}: it has an axis that is computed from a padded dimension, so the padding "
                "may lie anywhere along it"
            )


def _confirms(found: _Traced | _Untraceable, padding: Padding) -> bool:
    """Whether a trace that does not contradict a declaration settles it for other lengths too."""
    if isinstance(found, _Untraceable):
        return found.needs_data
    # Length 0 hides a factor, and two dimensions that are padded alike hide which is which.
    pairs = {(padding.lengths[name], bucket) for name, bucket in padding.buckets.items()}
    return len(pairs) == len(padding.buckets) and all(length for length, _ in pairs)


def _dependents(graph: Graph, inputs: Iterable[Value], through_shapes: bool = True) -> set[Value]:
    found = set(inputs)
    for node in graph.nodes:
        counts = through_shapes or not node.converter.reads_shape_only
        if counts and not found.isdisjoint(node.reads):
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


def _trace(
    graph: Graph,
    executor_for: _ExecutorFor,
    optional: set[str],
    from_shapes: set[int],
    device: Device,
    shapes: _Shapes,
    positions: tuple[int, ...],
) -> dict[int, _Traced | _Untraceable]:
    """Find these outputs' shapes by running the model on placeholders."""
    given = dict(shapes)
    overridden = frozenset(x for x in graph.inputs if x.name in optional and x.name in given)
    placement = executor_for(overridden).placement
    inputs = [
        _core.placeholder(given[x.name], x.dtype, device) if x.dtype and x.name in given else None
        for x in graph.inputs
    ]
    found: dict[int, _Traced | _Untraceable] = {}

    def run(wanted: Sequence[int], placeholders: Sequence[Array | None]) -> None:
        part = Graph(graph.inputs, graph.nodes, [graph.outputs[at] for at in wanted])
        results = GraphExecutor("model", part, placement, ()).run({}, *placeholders)
        trace = tracing.state.trace
        for at, x in zip(wanted, results, strict=True):
            is_kept = at in from_shapes and x.size <= _LARGEST_KEPT and trace and trace.is_known(x)
            found[at] = _Traced(x.shape, np.array(peek(x), order="C") if is_kept else None)

    pending, token = [positions], explanations.set(None)  # Explaining would compile.
    try:
        for wanted in pending:
            try:
                trace_call(functools.partial(run, wanted), (inputs,), {}).close()
            except FerruleError as error:
                if len(wanted) > 1:
                    pending.extend((at,) for at in wanted)
                elif isinstance(error, TraceError):
                    found[wanted[0]] = _Untraceable("that shape may depend on the data", True)
                else:
                    found[wanted[0]] = _Untraceable(f"without padding it fails: {error}", False)
    finally:
        explanations.reset(token)
    return found


def _corner(x: Array, shape: Shape) -> Array:
    return _core.as_strided(x, shape, x._strides, 0)


def _for_copying(x: Array) -> Array:
    """Move x to the host if a strided copy on its device would be fallback."""
    return x if _core.has_strided_copy(x.device, x.dtype) else x.to_device(devices.host())


def _padded(x: Array, shape: Shape, device: Device) -> Array:
    checked_size(shape, x.dtype)
    x = _for_copying(x)
    result = _core.empty(shape, x.dtype, x.device)
    if shape != x.shape:
        # A device that can copy may still have no fill kernel.
        zero = zeros((), dtype=x.dtype, device=devices.host()).to_device(x.device)
        _core.ops.copy(_core.broadcast_to(zero, shape), out=result)
    if x.size:
        _core.ops.copy(x, out=_corner(result, x.shape))
    return result.to_device(device)


def _sliced(x: Array, shape: Shape) -> Array:
    return _core.contiguous_copy(_for_copying(_corner(x, shape))).to_device(x.device)
