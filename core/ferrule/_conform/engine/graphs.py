"""Whole graphs, through `compile`."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from ferrule._base.errors import EngineWarning
from ferrule._conform.case import Case, DeclinedError, reported_as, require
from ferrule._conform.contract.threads import THREADS, run_concurrently
from ferrule._conform.declarations import TypedOp, only_kernels
from ferrule._conform.engine.networks import NETWORKS
from ferrule._conform.guarded_tensor import GuardedTensor
from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, NumPyDType, Shape, Values, kind_of, widened
from ferrule._conform.specs import SPECS
from ferrule._core import Array, Device, ops
from ferrule._graph.compiled import Compiled
from ferrule._graph.selection import is_about_selection
from ferrule._profiler.profile import profile

# The tolerance for each result, in epsilons of its largest element. No network is deeper than
# ten ops, and their values stay near 1.
_ATOL = 32

_Result = TypeVar("_Result")


class Oracles:
    """A replacement for `ops` that computes each op with its oracle."""

    def __getattr__(self, op: str) -> Callable[..., Values]:
        return lambda *inputs, **attrs: np.asarray(
            cast(Expected, SPECS[op].oracle(*inputs, **attrs)).value
        )


def run_on_engine(launch: Callable[[], _Result]) -> _Result:
    """An engine may decline a graph, or fail to compile it, but its `select` must not go wrong."""
    with warnings.catch_warnings(record=True) as caught, profile() as profiled:
        warnings.simplefilter("always", EngineWarning)
        result = launch()
    for warning in caught:
        require(not is_about_selection(warning.message), "error", str(warning.message))
    if not any(record.route == "engine" for record in profiled.records):
        raise DeclinedError(str(caught[0].message) if caught else "the engine claims no node")
    return result


class _Model:
    """A network with its constants, compiled."""

    def __init__(self, name: str, dtype: NumPyDType, device: Device) -> None:
        self._network, self._device = NETWORKS[name], device
        self._gen = InputGenerator(dtype, f"{name}/{dtype}")
        self._constants = [
            self._guarded(shape, self._scale(shape)) for shape in self._network.constants
        ]
        constants = [tensor.array for tensor in self._constants]
        self._compiled = Compiled(lambda *xs: self._network.function(ops, *xs, *constants))

    def new_run(self, layout: str = "dense") -> "_Run":
        arguments = [self._guarded(shape, 1, layout) for shape in self._network.arguments]
        return _Run(self._network.function, self._compiled, arguments, self._constants)

    def _guarded(self, shape: Shape, scale: float, layout: str = "dense") -> GuardedTensor:
        values = self._gen(shape, -scale, scale)
        return GuardedTensor(
            f"an input of shape {shape}", values, layout, self._device, self._gen.rng
        )

    @staticmethod
    def _scale(shape: Shape) -> float:
        """Weights are scaled so that a layer's results are about as large as its inputs."""
        return math.sqrt(3 / math.prod(shape[1:])) if math.prod(shape[1:]) > 3 else 1


class _Run:
    def __init__(
        self,
        function: Callable[..., list[Any]],
        compiled: Callable[..., list[Array]],
        arguments: list[GuardedTensor],
        constants: list[GuardedTensor],
    ) -> None:
        self._compiled, self._arguments = compiled, arguments
        self._inputs = arguments + constants
        self._expected = function(Oracles(), *(widened(tensor.values) for tensor in self._inputs))
        self._results: list[Array] = []

    def launch(self) -> None:
        self._results = self._compiled(*(tensor.array for tensor in self._arguments))

    def verify(self) -> None:
        for tensor in self._inputs:
            tensor.read(is_output=False)
        for index, (result, expected) in enumerate(zip(self._results, self._expected, strict=True)):
            Expected(expected, 1, _ATOL * np.abs(expected).max()).check(
                [result.numpy()], f"result {index}"
            )


def _check(name: str, dtype: NumPyDType, engine_ops: list[str], device: Device) -> None:
    with only_kernels(device, *engine_ops):
        model = _Model(name, dtype, device)
        first = model.new_run()
        run_on_engine(first.launch)
        first.verify()

        # The first results must outlast the later runs, and a second executable shares the weights.
        later = [model.new_run(), model.new_run(), model.new_run("gapped"), model.new_run()]
        for run in later:
            run.launch()
        with reported_as("wrong value", "in repeated runs"):
            for run in (*later, first):
                run.verify()

        at_once = [model.new_run(layout) for layout in ("dense", "gapped") * THREADS]
        run_concurrently([run.launch] * 3 for run in at_once)
        with reported_as("race", f"on {len(at_once)} threads"):
            for run in at_once:
                run.verify()


def cases(declared: list[TypedOp]) -> Iterator[Case]:
    engine_ops = sorted({typed_op.op for typed_op in declared})
    floats = {typed_op.dtype for typed_op in declared if kind_of(typed_op.dtype) == "f"}
    for dtype in sorted(floats, key=str):
        for name in NETWORKS:
            yield Case(f"engine/graphs/{dtype}/{name}", partial(_check, name, dtype, engine_ops))
