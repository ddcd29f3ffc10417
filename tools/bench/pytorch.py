"""Rows for PyTorch on Ferrule, against PyTorch on its own CPU kernels."""

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

import ferrule as fr
from rows import FERRULE, PYTORCH, Figures, Row, Setting, check, normal, race
from workloads import minilm_inputs, minilm_module

Op = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

# On 4x4 matrices, so that the time is the cost of a call.
OPS: dict[str, Op] = {
    "a + b": lambda a, b: a + b,
    "a.mul_(-1)": lambda a, _: a.mul_(-1),
    "a.relu()": lambda a, _: a.relu(),
    "a.sum(0)": lambda a, _: a.sum(0),
    "a @ b": lambda a, b: a @ b,
    "a.view(-1)": lambda a, _: a.view(-1),
}


def eager(op: Op, setting: Setting) -> Figures:
    on_cpu = [torch.tensor(x) for x in normal(2, 4, 4)]
    on_npu = [x.to(fr.torch.use("custom:npu")) for x in on_cpu]
    expected = op(*[x.clone() for x in on_cpu])  # The op may write to its inputs.
    return race({FERRULE: partial(op, *on_npu), PYTORCH: partial(op, *on_cpu)}, expected, setting)


@torch.no_grad()
def minilm(setting: Setting) -> Figures:
    model = minilm_module()
    compiled = torch.compile(model, backend="ferrule", options={"device": "cpu"})
    inputs = {name: torch.from_numpy(x) for name, x in minilm_inputs(1, 128).items()}
    contenders = {FERRULE: lambda: compiled(**inputs)[0], PYTORCH: lambda: model(**inputs)[0]}
    return race(contenders, contenders[PYTORCH](), setting)


@torch.no_grad()
def new_length(setting: Setting) -> Figures:
    """Each round is the median of five calls, at lengths that no earlier call had."""
    torch.compiler.reset()
    model = minilm_module()
    compiled = torch.compile(model, backend="ferrule", options={"device": "cpu"}, dynamic=True)
    lengths = itertools.count(8)

    def first_calls() -> tuple[float, float]:
        inputs = {name: torch.from_numpy(x) for name, x in minilm_inputs(1, next(lengths)).items()}
        start = time.perf_counter()
        actual = compiled(**inputs)[0]
        middle = time.perf_counter()
        expected = model(**inputs)[0]
        end = time.perf_counter()
        check(FERRULE, actual, expected)
        return middle - start, end - middle

    first_calls()
    rounds: dict[str, list[float]] = {FERRULE: [], PYTORCH: []}
    for _ in range(setting.rounds):
        calls = [first_calls() for _ in range(5)]
        for figures, seconds in zip(rounds.values(), zip(*calls, strict=True), strict=True):
            figures.append(statistics.median(seconds))
    return Figures(rounds)


ROWS = [
    *(Row(f"`{name}` on the npu device", partial(eager, op), None) for name, op in OPS.items()),
    Row("torch.compile of MiniLM for cpu, 128 tokens", minilm, 1.0),
    Row("torch.compile of MiniLM for cpu, first call at a new length", new_length, None),
]
