"""One test of one op: sets up guarded tensors, launches the op, and verifies the result."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import cycle
from typing import NamedTuple

import numpy as np

from ferrule import _core
from ferrule._base.errors import IndexingError
from ferrule._base.names import op_named
from ferrule._conform.case import ConformanceError, DeclinedError, require
from ferrule._conform.declarations import TypedOp
from ferrule._conform.guarded_tensor import GuardedTensor, unwritten
from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import MismatchError, Reference, Values
from ferrule._conform.specs.spec import Call
from ferrule._conform.variants import Broadcast, Variant
from ferrule._core import Array, Device
from ferrule._device.settings import synchronize
from ferrule._profiler.records import OpRecord


class _Prepared(NamedTuple):
    call: Call
    reference: Reference | None  # None if the kernel must report an out-of-range index.
    accepted: set[bytes]  # Outputs that have already passed the comparison.


@lru_cache(32)  # The oracle is most of a case's time, and many layouts share one sample.
def _prepare(
    typed_op: TypedOp, sample: str, broadcast: Broadcast | None, twice: bool, seed: str
) -> _Prepared:
    op, label, dtype, spec, _ = typed_op
    call = spec.samples[sample](InputGenerator(dtype, f"{op}/{label}/{sample}{seed}"))
    for index, x in enumerate(call.inputs):
        if broadcast and x is not None and x.ndim and (index == 0) == (broadcast == "first"):
            axis = 0 if broadcast == "first" else -1
            call.inputs[index] = np.broadcast_to(x.take([0], axis), x.shape)
    if twice:
        call.inputs[-1] = call.inputs[-2]
    try:
        return _Prepared(call, spec.run_oracle(call), set())
    except IndexError:
        return _Prepared(call, None, set())


class OpTest:
    def __init__(self, typed_op: TypedOp, variant: Variant, device: Device, seed: str = "") -> None:
        self.typed_op, self.device = typed_op, device
        self._prepared = _prepare(typed_op, variant.sample, variant.broadcast, variant.twice, seed)
        self.call, self.reference = self._prepared.call, self._prepared.reference
        gen = InputGenerator(typed_op.dtype, "guards")

        # An input that is also the output cannot be broadcast.
        inputs = [
            x.copy() if x is not None and index == variant.overwrites else x
            for index, x in enumerate(self.call.inputs)
        ]
        self.inputs = [
            None if x is None else GuardedTensor(f"input {index}", x, layout, device, gen.rng)
            for (index, x), layout in zip(enumerate(inputs), cycle(variant.inputs))
        ]
        if variant.twice:
            self.inputs[-1] = self.inputs[-2]
        self.outputs = self._allocate_outputs(variant, gen)
        self._unguarded: list[Array] = []  # The results, if the runtime has allocated them.

    def fresh_copy(self) -> "OpTest":
        """The same test on new allocations. That is quicker than laying its tensors out again."""
        tensors = dict.fromkeys(filter(None, [*self.inputs, *self.outputs]))
        copies = {tensor: tensor.fresh_copy() for tensor in tensors}
        other = copy.copy(self)
        other.inputs = [copies[tensor] if tensor else None for tensor in self.inputs]
        other.outputs = [copies[tensor] for tensor in self.outputs]
        other._unguarded = []
        return other

    def __str__(self) -> str:
        tensors = dict.fromkeys(filter(None, [*self.inputs, *self.outputs]))
        attrs = ", ".join(f"{name}={value}" for name, value in self.call.attrs.items())
        return "\n".join(filter(None, [*map(str, tensors), attrs]))

    @property
    def arrays(self) -> list[Array | None]:
        return [tensor.array if tensor else None for tensor in self.inputs]

    @property
    def reaches_plugin(self) -> bool:
        """The runtime deals with empty tensors itself."""
        return all(tensor.array.size for tensor in (*self.inputs, *self.outputs) if tensor)

    def launch(self) -> None:
        op, attrs = op_named(self.typed_op.op), self.call.attrs
        outputs = [tensor.array for tensor in self.outputs]
        if len(outputs) == 1:
            op(*self.arrays, out=outputs[0], **attrs)
        elif not (outputs and _core.launch_into(op, self.arrays, outputs, attrs)):
            result: Array | tuple[Array, ...] = op(*self.arrays, **attrs)
            self._unguarded = list(result) if isinstance(result, tuple) else [result]

    def run_and_synchronize(self, launch: Callable[[], None]) -> IndexingError | None:
        """Launch and synchronize. Return the IndexingError, if the sample is meant to cause one."""
        try:
            launch()
            synchronize(self.device)
        except IndexingError as error:
            if self.reference is not None:
                raise
            return error
        return None

    def require_kernel(self, records: list[OpRecord]) -> None:
        routes = [record.route for record in records if record.op == self.typed_op.op]
        if self.reaches_plugin and "kernel" not in routes:
            raise DeclinedError(f"it ran as a {routes[-1]}" if routes else "nothing was launched")

    def verify(self, error: IndexingError | None = None) -> None:
        try:
            if self.reference is None:
                self._verify_index_error(error)
            else:
                self._verify(self.reference)
        except ConformanceError as finding:
            raise ConformanceError(finding.fault, f"{finding.detail}\n{self}") from None

    def _verify(self, reference: Reference) -> None:
        for tensor in self.inputs:
            if tensor and tensor not in self.outputs:
                tensor.read(is_output=False)
        outputs = [result.numpy() for result in self._unguarded]
        outputs = outputs or [tensor.read(is_output=True) for tensor in self.outputs]
        contents = b"".join(output.tobytes() for output in outputs)
        if contents not in self._prepared.accepted:
            try:
                reference.check(outputs)
            except MismatchError as mismatch:
                raise self._explained(mismatch, outputs[0]) from None
            self._prepared.accepted.add(contents)

    def _verify_index_error(self, error: IndexingError | None) -> None:
        require(error, "missed error", "an index outside its axis gave no FR_INDEX_OUT_OF_RANGE")
        for tensor in filter(None, [*self.inputs, *self.outputs]):
            # Storage whose writer failed is poisoned, and cannot be read.
            with suppress(IndexingError):
                tensor.read(is_output=tensor not in self.inputs)

    def _explained(self, mismatch: MismatchError, actual: Values) -> ConformanceError:
        wrong = actual[mismatch.wrong]
        if wrong.tobytes() == unwritten(wrong.shape, wrong.dtype).tobytes():
            return ConformanceError("unwritten output", mismatch.detail)
        given = [x for x in self.call.inputs if x is not None and x.shape == actual.shape]
        if given and len(given) == self.typed_op.in_place_inputs:
            values = ", ".join(str(x[mismatch.position]) for x in given)
            return ConformanceError(mismatch.fault, f"{mismatch.detail}, for {values}")
        return mismatch

    def _allocate_outputs(self, variant: Variant, gen: InputGenerator) -> list[GuardedTensor]:
        if variant.overwrites is not None:
            return list(filter(None, [self.inputs[variant.overwrites]]))
        spec = self.typed_op.spec
        if self.typed_op.has_data_dependent_shape:
            return []
        # A sample with a bad index has the shapes of this one.
        reference = self.reference or spec.run_oracle(spec.samples["odd"](gen))
        return [
            GuardedTensor(
                f"output {index}", unwritten(*layout), variant.output, self.device, gen.rng
            )
            for index, layout in enumerate(reference.shapes_and_dtypes(self.typed_op.dtype))
        ]
