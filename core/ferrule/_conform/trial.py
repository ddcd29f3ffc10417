"""One call of one op: its tensors on the device, and the judging of what it did to them."""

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
from ferrule._conform.declarations import Signature
from ferrule._conform.draw import Draw
from ferrule._conform.numerics import MismatchError, Values, Verdict
from ferrule._conform.placement import Placed, unwritten
from ferrule._conform.specs.spec import Call
from ferrule._conform.variants import Broadcast, Variant
from ferrule._core import Array, Device
from ferrule._device.settings import synchronize
from ferrule._profiler.records import OpRecord


class _Problem(NamedTuple):
    call: Call
    verdict: Verdict | None  # None if the kernel must refuse an index.
    accepted: set[bytes]  # Results that have been judged right.


@lru_cache(32)  # The oracle is most of a case's time, and many layouts share one sample.
def _pose(
    signature: Signature, sample: str, broadcast: Broadcast | None, twice: bool, seed: str
) -> _Problem:
    op, label, dtype, spec, _ = signature
    call = spec.samples[sample](Draw(dtype, f"{op}/{label}/{sample}{seed}"))
    for index, x in enumerate(call.inputs):
        if broadcast and x is not None and (index == 0) == (broadcast == "first"):
            axis = 0 if broadcast == "first" else -1
            call.inputs[index] = np.broadcast_to(x.take([0], axis), x.shape)
    if twice:
        call.inputs[-1] = call.inputs[-2]
    try:
        return _Problem(call, spec.consult(call), set())
    except IndexError:
        return _Problem(call, None, set())


class Trial:
    def __init__(
        self, signature: Signature, variant: Variant, device: Device, seed: str = ""
    ) -> None:
        self.signature, self.device = signature, device
        self._problem = _pose(signature, variant.sample, variant.broadcast, variant.twice, seed)
        self.call, self.verdict = self._problem.call, self._problem.verdict
        draw = Draw(signature.dtype, "guards")

        self.inputs = [
            None if x is None else Placed(f"input {index}", x, layout, device, draw.random)
            for (index, x), layout in zip(enumerate(self.call.inputs), cycle(variant.inputs))
        ]
        if variant.twice:
            self.inputs[-1] = self.inputs[-2]
        self.outputs = self._place_outputs(variant, draw)
        self._unguarded: list[Array] = []  # The results, if the runtime has allocated them.

    def __str__(self) -> str:
        tensors = dict.fromkeys(filter(None, [*self.inputs, *self.outputs]))
        attrs = ", ".join(f"{name}={value}" for name, value in self.call.attrs.items())
        return "\n".join(filter(None, [*map(str, tensors), attrs]))

    @property
    def arrays(self) -> list[Array | None]:
        return [place.array if place else None for place in self.inputs]

    @property
    def reaches_plugin(self) -> bool:
        """The runtime deals with empty tensors itself."""
        return all(place.array.size for place in (*self.inputs, *self.outputs) if place)

    def launch(self) -> None:
        op, attrs = op_named(self.signature.op), self.call.attrs
        outputs = [place.array for place in self.outputs]
        if len(outputs) == 1:
            op(*self.arrays, out=outputs[0], **attrs)
        elif not (outputs and _core.launch_into(op, self.arrays, outputs, attrs)):
            result: Array | tuple[Array, ...] = op(*self.arrays, **attrs)
            self._unguarded = list(result) if isinstance(result, tuple) else [result]

    def attempt(self, launch: Callable[[], None]) -> IndexingError | None:
        """Run and wait. Return the error, if one was due."""
        try:
            launch()
            synchronize(self.device)
        except IndexingError as error:
            if self.verdict is not None:
                raise
            return error
        return None

    def require_kernel(self, records: list[OpRecord]) -> None:
        routes = [record.route for record in records if record.op == self.signature.op]
        if self.reaches_plugin and "kernel" not in routes:
            raise DeclinedError(f"it ran as a {routes[-1]}" if routes else "nothing was launched")

    def judge(self, error: IndexingError | None = None) -> None:
        try:
            if self.verdict is None:
                self._judge_refusal(error)
            else:
                self._judge(self.verdict)
        except ConformanceError as finding:
            raise ConformanceError(finding.fault, f"{finding.detail}\n{self}") from None

    def _judge(self, verdict: Verdict) -> None:
        for place in self.inputs:
            if place and place not in self.outputs:
                place.read(is_output=False)
        outputs = [result.numpy() for result in self._unguarded]
        outputs = outputs or [place.read(is_output=True) for place in self.outputs]
        contents = b"".join(output.tobytes() for output in outputs)
        if contents not in self._problem.accepted:
            try:
                verdict.check(outputs)
            except MismatchError as mismatch:
                raise self._explained(mismatch, outputs[0]) from None
            self._problem.accepted.add(contents)

    def _judge_refusal(self, error: IndexingError | None) -> None:
        require(error, "missed error", "an index outside its axis gave no FR_INDEX_OUT_OF_RANGE")
        for place in filter(None, [*self.inputs, *self.outputs]):
            # What queued work wrote before it failed cannot be read.
            with suppress(IndexingError):
                place.read(is_output=place not in self.inputs)

    def _explained(self, mismatch: MismatchError, actual: Values) -> ConformanceError:
        wrong = actual[mismatch.wrong]
        if wrong.tobytes() == unwritten(wrong.shape, wrong.dtype).tobytes():
            return ConformanceError("unwritten output", mismatch.detail)
        given = [x for x in self.call.inputs if x is not None and x.shape == actual.shape]
        if given and len(given) == self.signature.in_place_inputs:
            values = ", ".join(str(x[mismatch.position]) for x in given)
            return ConformanceError(mismatch.fault, f"{mismatch.detail}, for {values}")
        return mismatch

    def _place_outputs(self, variant: Variant, draw: Draw) -> list[Placed]:
        if variant.overwrites is not None:
            return list(filter(None, [self.inputs[variant.overwrites]]))
        spec = self.signature.spec
        if self.signature.has_data_dependent_shape:
            return []
        # A sample with a bad index has the shapes of this one.
        verdict = self.verdict or spec.consult(spec.samples["odd"](draw))
        return [
            Placed(f"output {index}", unwritten(*layout), variant.output, self.device, draw.random)
            for index, layout in enumerate(verdict.layouts(self.signature.dtype))
        ]
