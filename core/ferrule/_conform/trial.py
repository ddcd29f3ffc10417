"""One call of one op: its tensors on the device, and the judging of what it did to them."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ferrule._conform.case import ConformanceError, DeclinedError, require
from ferrule._conform.declarations import Signature
from ferrule._conform.draw import Draw
from ferrule._conform.numerics import MismatchError, Values, Verdict
from ferrule._conform.placement import Placed, unwritten
from ferrule._conform.specs.spec import Call
from ferrule._core import Array, Device
from ferrule._errors import IndexingError
from ferrule._names import op_named
from ferrule._profile import OpRecord
from ferrule._settings import synchronize


class Variant(NamedTuple):
    """A sample, and how its tensors lie in memory."""

    sample: str = "odd"
    inputs: tuple[str, ...] = ("dense",)  # Their layouts, repeated as needed.
    output: str = "dense"
    broadcast: tuple[slice, int] | None = None  # Which inputs, and along which axis.
    overwrites: int | None = None  # The input that is also the output.
    twice: bool = False  # The last two inputs are one tensor.


class Trial:
    def __init__(
        self, signature: Signature, variant: Variant, device: Device, seed: str = ""
    ) -> None:
        self.signature, self.device = signature, device
        op, label, dtype, spec, _ = signature
        draw = Draw(dtype, f"{op}/{label}/{variant.sample}{seed}")
        self.call = _arranged(spec.samples[variant.sample](draw), variant)
        self.verdict = self._consult_oracle(self.call)

        self.inputs: list[Placed | None] = []
        for index, values in enumerate(self.call.inputs):
            layout = variant.inputs[index % len(variant.inputs)]
            place = (
                None
                if values is None
                else Placed(f"input {index}", values, layout, device, draw.random)
            )
            self.inputs.append(place)
        if variant.twice:
            self.inputs[-1] = self.inputs[-2]
        self.outputs = self._place_outputs(variant, draw)
        self.results: list[Array] = []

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
        out = self.outputs[0].array if len(self.outputs) == 1 else None
        self.keep(op_named(self.signature.op)(*self.arrays, out=out, **self.call.attrs))

    def keep(self, result: Array | tuple[Array, ...]) -> None:
        self.results = list(result) if isinstance(result, tuple) else [result]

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

    def require_route(self, records: list[OpRecord], route: str) -> None:
        ours = [record for record in records if record.route != "transfer"]
        if route == "kernel":
            ours = [record for record in ours if record.op == self.signature.op]
        if self.reaches_plugin and not any(record.route == route for record in ours):
            raise DeclinedError(f"it ran as a {ours[-1].route}" if ours else "nothing was launched")

    def judge(self, error: IndexingError | None = None) -> None:
        try:
            self._judge_refusal(error) if self.verdict is None else self._judge(self.verdict)
        except ConformanceError as finding:
            raise ConformanceError(finding.fault, f"{finding.detail}\n{self}") from None

    def _judge(self, verdict: Verdict) -> None:
        for place in self.inputs:
            if place and place not in self.outputs:
                place.read(is_output=False)
        if len(self.outputs) == 1:
            outputs = [self.outputs[0].read(is_output=True)]
        else:
            outputs = [result.numpy() for result in self.results]
        try:
            verdict.check(outputs)
        except MismatchError as mismatch:
            raise self._explained(mismatch, outputs[0]) from None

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
        if given and len(given) == len(self.signature.spec.in_place):
            values = ", ".join(str(x[mismatch.position]) for x in given)
            return ConformanceError(mismatch.fault, f"{mismatch.detail}, for {values}")
        return mismatch

    def _consult_oracle(self, call: Call) -> Verdict | None:
        try:
            return self.signature.spec.consult(call)
        except IndexError:
            return None

    def _place_outputs(self, variant: Variant, draw: Draw) -> list[Placed]:
        if variant.overwrites is not None:
            return list(filter(None, [self.inputs[variant.overwrites]]))
        if self.verdict is None or self.signature.spec.sizes_output:
            return []
        return [
            Placed(f"output {index}", unwritten(*layout), variant.output, self.device, draw.random)
            for index, layout in enumerate(self.verdict.layouts(self.signature.dtype))
        ]


def _arranged(call: Call, variant: Variant) -> Call:
    if variant.broadcast:
        which, axis = variant.broadcast
        call.inputs[which] = [
            x if x is None else np.broadcast_to(x.take([0], axis), x.shape)
            for x in call.inputs[which]
        ]
    if variant.twice:
        call.inputs[-1] = call.inputs[-2]
    return call
