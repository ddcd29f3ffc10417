"""A model with state, such as a decoder's KV cache, that stays on the device between runs."""

import threading
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ferrule import _core
from ferrule._array.arguments import Shape, checked_int, with_length
from ferrule._array.creation import zeros
from ferrule._array.manipulation import slice_axis
from ferrule._base.errors import ArgumentError, FerruleError, ModelError, StateError
from ferrule._core import Array, Device
from ferrule._graph import Explanation
from ferrule._graph.dynamic import Size
from ferrule.onnx._executor import explained
from ferrule.onnx._ir import TensorInfo, Value, fits
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.kv_cache import CacheMismatchError
from ferrule.onnx._runner import Runner
from ferrule.onnx._stateful_graph import CacheInfo, Caches, StatefulGraph

STEP = 256  # Attention reads a multiple of this many positions, so one plan serves as many tokens.

# A buffer is this much longer than max_length. The positions in use, those that attention reads and
# the whole buffer then always differ in length, and one trace serves them all.
_HEADROOM = 2
_TOKEN_INPUTS = ("input_ids", "inputs_embeds", "decoder_input_ids")


@dataclass
class Shared:
    """What all the states of one model share."""

    device: Device
    graph: StatefulGraph
    runner: Runner
    # By batch size. A model need not declare the caches' shapes, so its first run finds them.
    cache_shapes: dict[int, list[Shape]] = field(default_factory=dict)


class StatefulModel:
    """The result of `Model.with_state`: one sequence, or one batch of them, in progress.

    Each has its own caches, and shares the weights and the plans. Its calls take turns.
    """

    def __init__(self, shared: Shared, max_length: int) -> None:
        self._max_length = checked_int("with_state", "max_length", max_length)
        if self._max_length < 1:
            raise ArgumentError(f"with_state: max_length must be positive, not {max_length}")
        self._shared = shared
        self._caches = shared.graph.caches
        self._capacities = [_capacity(cache, self._max_length) for cache in self._caches]
        self._lock = threading.RLock()
        self._buffers: tuple[Array, ...] = ()
        self._carried: list[Array] = []
        self._length = 0
        self._batch = 1
        self._last_added = 1
        self._failure: str | None = None

    @property
    def device(self) -> Device:
        """Where its state is, and where it runs."""
        return self._shared.device

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that `run` needs: the model's, without the state."""
        return self._shared.runner.required

    @property
    def output_names(self) -> list[str]:
        """The names of the results: the model's, without the state."""
        return list(self._shared.graph.outputs)

    @property
    def length(self) -> int:
        """How many positions the state holds."""
        return self._length

    @property
    def max_length(self) -> int:
        """How many positions it has room for."""
        return self._max_length

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array | Any]:
        """As `Model.run`, for the next positions. An attention mask covers the earlier ones too.

        A run that would pass `max_length`, or whose inputs are refused, changes nothing. After any
        other failure, each call raises StateError until `reset`.
        """
        with self._lock:
            self._check_usable()
            given = self._shared.runner.checked(inputs)
            arrays = {name: x for name, x in given.items() if isinstance(x, Array)}
            batch, added = self._token_shape(arrays)
            self._check_fit(arrays, batch, added)
            corrected: set[int] = set()
            while True:
                if self._length == 0:
                    self._allocate(arrays, batch)
                try:
                    with self._changing():
                        return self._step(given, added)
                except CacheMismatchError as mismatch:
                    added = self._correct(mismatch, batch, added, corrected)
                    self._check_room(added)

    def explain(self, inputs: Mapping[str, object]) -> Explanation:
        """As `Model.explain`. It runs the model, so the state advances."""
        return explained(lambda: self.run(inputs))

    def reset(self) -> None:
        """Start a new sequence, which may have another batch size. This also ends a failure."""
        with self._lock:
            try:
                self._check_usable()
                with self._changing():
                    self._zero_from(0)
            except FerruleError:
                self._buffers = ()
            self._carried, self._length, self._failure = [], 0, None

    def truncate(self, length: int) -> None:
        """Forget every position from `length` on, as when a draft or a reply is taken back."""
        length = checked_int("truncate", "length", length)
        with self._lock:
            self._check_usable()
            if not 0 <= length <= self._length:
                raise ArgumentError(f"truncate: length must be 0 to {self._length}, not {length}")
            fixed = [*self._shared.graph.carried, *(x.past for x in self._caches if x.is_circular)]
            if fixed and 0 < length < self._length:
                raise ArgumentError(
                    f"truncate: the model overwrites {fixed[0].name!r}, so it can go back only to 0"
                )
            if length == 0:
                self.reset()
            elif length < self._length:
                with self._changing():
                    self._zero_from(length)
                    self._length = length

    def __repr__(self) -> str:
        return f"<StatefulModel on {self.device}, at {self._length} of {self._max_length}>"

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """A change that stops part of the way leaves some caches changed, and others not."""
        try:
            yield
        except CacheMismatchError:  # It comes before the write.
            raise
        except BaseException as error:
            self._failure = f"{type(error).__name__}: {error}".rstrip(": ")
            raise

    def _check_usable(self) -> None:
        """A device with streams reports a failed run only now, at the wait for what it wrote."""
        if self._failure is None:
            try:
                for x in (*self._buffers, *self._carried):
                    _core.wait_until_written(x)
            except FerruleError as error:
                self._failure = f"{type(error).__name__}: {error}"
        if self._failure is not None:
            raise StateError(f"call reset(), since an earlier call failed with {self._failure}")

    def _token_shape(self, given: Mapping[str, Array]) -> tuple[int, int]:
        """The batch size and the number of new positions. The trace corrects a wrong guess."""
        for name in _TOKEN_INPUTS:
            if name in given and len(shape := given[name].shape) >= 2:
                return shape[0], shape[1]
        batch = next((x.shape[0] for x in given.values() if x.ndim), 1)
        return batch, max(min(self._last_added, self._max_length - self._length), 1)

    def _check_fit(self, given: Mapping[str, Array], batch: int, added: int) -> None:
        """Refuse the usual mistakes before the model meets them, which would count as a failure."""
        self._check_room(added)
        if given.keys().isdisjoint(_TOKEN_INPUTS):
            return
        if batch == 0 or added == 0:
            raise ArgumentError(
                f"a run needs a token, but has a batch of {batch} with {added} each"
            )
        if self._length > 0 and batch != self._batch:
            raise ArgumentError(
                f"the state holds a batch of {self._batch}, and this run has {batch}; reset it"
            )
        mask, total = given.get("attention_mask"), self._length + added
        grows = any(not cache.is_scattered for cache in self._caches)
        if grows and mask is not None and mask.ndim == 2 and mask.shape[1] != total:
            raise ArgumentError(
                f"input 'attention_mask' must cover the {self._length} positions of the state and "
                f"the {added} new ones, so its length must be {total}, not {mask.shape[1]}"
            )

    def _check_room(self, added: int) -> None:
        if self._length + added > self._max_length:
            raise ArgumentError(
                f"the state holds {self._length} positions, so {added} more would pass its "
                f"max_length of {self._max_length}; truncate or reset it, or make a longer one"
            )

    def _allocate(self, given: Mapping[str, Array], batch: int) -> None:
        self._batch = batch
        graph, device = self._shared.graph, self.device
        named = {
            name: length
            for value in graph.inputs
            if value.name in given and value.shape
            for name, length in zip(value.shape, given[value.name].shape, strict=True)
            if isinstance(name, str)
        }
        batch_names = {x.shape[0] for x in graph.inputs if x.shape} & named.keys()
        initial_shape = partial(_initial_shape, named, batch_names, batch)
        guesses = [initial_shape(cache.past, 1) for cache in self._caches]
        found = self._shared.cache_shapes.setdefault(batch, guesses)
        shapes = [
            checked_size(with_length(shape, cache.axis, capacity), _dtype_of(cache.past))
            for shape, cache, capacity in zip(found, self._caches, self._capacities, strict=True)
        ]
        if [x.shape for x in self._buffers] != shapes:
            self._buffers = ()  # So that the old and the new are never both held.
            self._buffers = tuple(
                zeros(shape, dtype=cache.past.dtype, device=device)
                for shape, cache in zip(shapes, self._caches, strict=True)
            )
        self._carried = [
            zeros(initial_shape(x, 0), dtype=x.dtype, device=device) for x in graph.carried
        ]

    def _step(self, given: Mapping[str, Any], added: int) -> dict[str, Array | Any]:
        total = self._length + added
        visible = min((total // STEP + 1) * STEP, self._max_length + _HEADROOM - 1)
        caches = Caches(self._buffers, Size(self._length), Size(added), Size(visible))
        results = self._shared.runner.run(given, *self._carried, caches)
        self._shared.runner.unshare(results, [*given.values(), *self._buffers])
        names = self._shared.graph.outputs
        self._carried, self._length, self._last_added = results[len(names) :], total, added
        return dict(zip(names, results, strict=False))

    def _correct(
        self, mismatch: CacheMismatchError, batch: int, added: int, corrected: set[int]
    ) -> int:
        """Learn a cache's shape from its new keys, and return the number of new positions."""
        at, shape = mismatch.position, mismatch.shape
        cache, held = self._caches[at], self._buffers[at].shape
        declared = [
            None if axis == cache.axis else n for axis, n in enumerate(cache.past.shape or ())
        ]
        if not fits(shape, tuple(declared)) or at in corrected:
            raise ModelError(
                f"the model adds a part of shape {shape} to its cache {cache.past.name!r}, of "
                f"shape {cache.past.shape}, in a run of {added} positions"
            ) from None
        corrected.add(at)
        if with_length(held, cache.axis, shape[cache.axis]) != shape:
            if self._length > 0:
                raise ArgumentError(
                    f"this run adds a part of shape {shape} to the cache {cache.past.name!r}, of "
                    f"shape {with_length(held, cache.axis, self._length)}; reset the state before "
                    "you change the batch size"
                ) from None
            shapes = self._shared.cache_shapes[batch]
            for later in range(at, len(shapes)):  # The layers of most models are alike.
                if self._caches[later].past.shape == cache.past.shape:
                    shapes[later] = shape
        return shape[cache.axis]

    def _zero_from(self, length: int) -> None:
        """Attention may read past the end, where even a masked NaN would spread."""
        for buffer, cache in zip(self._buffers, self._caches, strict=False):
            end = None if cache.is_scattered else self._length
            _core.fill(slice_axis(buffer, cache.axis, slice(length, end)), 0)


def _dtype_of(value: Value) -> _core.DType:
    assert value.dtype is not None
    return value.dtype


def _capacity(cache: CacheInfo, max_length: int) -> int:
    declared = (cache.past.shape or ())[cache.axis]
    if not cache.is_scattered:
        return max_length + _HEADROOM
    if not isinstance(declared, int):
        return max_length
    if declared < max_length and not cache.is_circular:
        raise ArgumentError(
            f"with_state: max_length is {max_length}, but the model's cache {cache.past.name!r} "
            f"has room for only {declared}"
        )
    return declared


def _initial_shape(
    named: Mapping[str, int], batch_names: Set[object], batch: int, value: Value, other: int
) -> Shape:
    """A free axis is as long as an input's axis of that name.

    Failing that, axis 0 is the batch, unless a name shows that a later one is.
    """
    shape = value.shape or ()
    first = batch if batch_names.isdisjoint(shape[1:]) else other
    return tuple(
        n if isinstance(n, int) else named.get(n or "", other if axis else first)
        for axis, n in enumerate(shape)
    )
