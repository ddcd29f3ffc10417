"""Runs a graph as compiled segments, with the steps that no plan can hold between them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

from ferrule._base.errors import ModelError
from ferrule._core import Array
from ferrule._graph import Compiled, Explanation, labelled, untraced
from ferrule.onnx._evaluation import Known, Values, evaluate, fetch
from ferrule.onnx._ir import Data, Graph, Step, Value
from ferrule.onnx._ops.control import Body
from ferrule.onnx._placement import Placement

# While a model is explained, what each stage had to say when it first ran.
account: ContextVar[dict[object, Explanation | str] | None] = ContextVar("account", default=None)


class _Segment:
    """Steps that become one plan for each set of shapes."""

    def __init__(self, steps: list[Step], wanted: set[Value], program: "Program") -> None:
        placement = program.placement
        made = [value for step in steps for value in step.gives]
        read = dict.fromkeys(value for step in steps for value in step.reads)
        for value in made:
            read.pop(value, None)
        self.reads = [value for value in read if value not in placement.fixed]
        self.gives = [value for value in made if value in wanted]
        names = _distinct([value.name for value in self.reads])
        self._keywords = list(zip(names, self.reads, strict=True))
        known = {value for step in steps if step in placement.on_host for value in step.gives}
        self._known = known
        reads, gives = self.reads, self.gives  # So that the plans do not hold on to themselves.

        def trace(**arguments: Array | Known) -> list[Any]:
            values: Values = dict(zip(reads, arguments.values(), strict=True))
            for step in steps:
                with (
                    labelled(step.label),
                    untraced() if step in placement.on_host else nullcontext(),
                ):
                    evaluate(step, values, placement)
            with untraced():
                return [Known.of(values[x]) if x in known else values[x] for x in gives]

        trace.__name__ = program.name
        self._compiled = Compiled(trace, program.disable_passes)

    def run(self, values: Values) -> None:
        results = self._compiled(**self._arguments(values))
        values.update(zip(self.gives, results, strict=True))

    def as_whole(self, graph: Graph) -> Callable[[Sequence[Any]], list[Any]] | None:
        """A quicker way from the graph's inputs to its outputs, if this is all that is between."""
        given = {value: at for at, value in enumerate(graph.inputs)}
        made = {value: at for at, value in enumerate(self.gives) if value not in self._known}
        if not (given.keys() >= set(self.reads) and made.keys() >= set(graph.outputs)):
            return None
        keywords = [(name, given[value]) for name, value in self._keywords]
        order, call = [made[value] for value in graph.outputs], self._compiled.__call__

        def run(inputs: Sequence[Any]) -> list[Any]:
            results = call(**{name: inputs[at] for name, at in keywords})
            return [results[at] for at in order]

        return run

    def explain(self, values: Values) -> Explanation:
        return self._compiled.explain(**self._arguments(values))

    def _arguments(self, values: Values) -> dict[str, Any]:
        return {name: values[value] for name, value in self._keywords}


def _distinct(names: Sequence[str]) -> list[str]:
    """As keywords, which the call's own `self` must not meet."""
    result = {"self": None}
    for position, name in enumerate(names):
        while name in result:
            name = f"{name}_{position}"
        result[name] = None
    return list(result)[1:]


class _Outside:
    """A step that runs op by op."""

    def __init__(self, step: Step, program: "Program") -> None:
        self.reads, self.gives = step.reads, step.gives
        self._step = step
        self._placement = program.placement
        self._bodies = {
            name: Program(f"{name} of {step.label}", body, self._placement, program.disable_passes)
            for name, body in step.bodies.items()
        }

    def run(self, values: Values) -> None:
        bodies = {
            name: Body(partial(body.run, values), body.graph.outputs)
            for name, body in self._bodies.items()
        }
        evaluate(self._step, values, self._placement, bodies)

    def explain(self, values: Values) -> str:
        return f"{self._step.label} runs outside the plans: {self._placement.outside[self._step]}."


class Program:
    def __init__(
        self, name: str, graph: Graph, placement: Placement, disable_passes: Sequence[str]
    ) -> None:
        self.name = name
        self.graph = graph
        self.placement = placement
        self.disable_passes = disable_passes
        self._captures = [value for value in graph.captures if value not in placement.fixed]
        self._stages: list[_Segment | _Outside] = []

        # Backwards, so that each stage knows which of its values the later ones read.
        wanted = set(graph.outputs)
        self._last_uses: list[list[Value]] = []
        for steps in reversed(_rounds(graph.steps, placement.outside)):
            is_outside = steps[0] in placement.outside
            stage = _Outside(steps[0], self) if is_outside else _Segment(steps, wanted, self)
            self._stages.append(stage)
            self._last_uses.append([x for x in (*stage.reads, *stage.gives) if x not in wanted])
            wanted.update(stage.reads)
        self._stages.reverse()
        self._last_uses.reverse()
        only = self._stages[0] if len(self._stages) == 1 else None
        self._shortcut = only.as_whole(graph) if isinstance(only, _Segment) else None

    def run(self, outer: Mapping[Value, Any], *inputs: Data) -> list[Any]:
        """`outer` has the values of the graphs around this one. The results are on the device."""
        if len(inputs) != len(self.graph.inputs):
            raise ModelError(f"its body takes {len(self.graph.inputs)} inputs, not {len(inputs)}")
        told = account.get()
        if self._shortcut and told is None:
            return self._shortcut(inputs)
        values: Values = {value: outer[value] for value in self._captures}
        values.update(zip(self.graph.inputs, inputs, strict=True))
        for stage, last_uses in zip(self._stages, self._last_uses, strict=True):
            if told is not None and stage not in told:
                told[stage] = stage.explain(values)
            stage.run(values)
            for value in last_uses:
                values.pop(value, None)
        device = self.placement.device
        return [fetch(value, values, self.placement, device) for value in self.graph.outputs]


def _rounds(steps: Iterable[Step], outside: Mapping[Step, str]) -> list[list[Step]]:
    """Segments, and outside steps each by itself. A step joins the first segment that it can."""
    ready: dict[Value, int] = {}
    segments, singles = defaultdict[int, list[Step]](list), defaultdict[int, list[list[Step]]](list)
    for step in steps:
        level = max((ready.get(value, 0) for value in step.reads), default=0)
        if step in outside:
            singles[level].append([step])
        else:
            segments[level].append(step)
        ready.update(dict.fromkeys(step.gives, level + (step in outside)))
    levels = sorted({*segments, *singles})
    return [group for level in levels for group in (segments[level], *singles[level]) if group]
