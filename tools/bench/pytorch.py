"""Rows for PyTorch on Ferrule, against PyTorch on its own CPU kernels."""

from collections.abc import Callable
from functools import partial

import torch

import ferrule as fr
from rows import FERRULE, PYTORCH, Figures, Row, Setting, normal, race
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


ROWS = [
    *(Row(f"`{name}` on the npu device", partial(eager, op), None) for name, op in OPS.items()),
    Row("torch.compile of MiniLM for cpu, 128 tokens", minilm, 1.0),
]
