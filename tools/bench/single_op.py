"""Rows that time one eager op, written once for each library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch

import ferrule as fr
from onnx_peer import models, onnxruntime_call
from peak import Cost
from rows import FERRULE, NUMPY, ONNXRUNTIME, PYTORCH, Figures, Setting, race, to_numpy

Function = Callable[..., Any]


@dataclass(frozen=True)
class Op:
    """`onnx` is an op type and its attributes."""

    ferrule: Function
    numpy: Function | None
    torch: Function
    onnx: tuple[str, dict[str, Any]] | None = None

    @classmethod
    def alike(cls, function: Function) -> "Op":
        """An op that every library spells in the same way."""
        return cls(function, function, function)

    @classmethod
    def named(cls, name: str, **options: Any) -> "Op":
        return cls(getattr(fr, name), getattr(np, name), getattr(torch, name)).given(**options)

    def given(self, **options: Any) -> "Op":
        """The op with keyword arguments that every library takes."""
        numpy = None if self.numpy is None else partial(self.numpy, **options)
        return Op(partial(self.ferrule, **options), numpy, partial(self.torch, **options))


def measure(
    op: Op,
    make_inputs: Callable[[], Sequence[Any]],
    setting: Setting,
    flops: int = 0,
) -> Figures:
    """Gives each library the same memory, and checks its result against PyTorch's in float64."""
    inputs = make_inputs()
    tensors = list(map(torch.from_numpy, inputs))
    contenders: dict[str, Function] = {FERRULE: partial(op.ferrule, *map(fr.asarray, inputs))}
    if op.numpy is not None:
        contenders[NUMPY] = partial(op.numpy, *inputs)
    contenders[PYTORCH] = partial(op.torch, *tensors)
    if op.onnx is not None:
        contenders[ONNXRUNTIME] = _as_onnx_node(*op.onnx, inputs, setting)

    exact = op.torch(*(x.double() if x.is_floating_point() else x.clone() for x in tensors))
    expected = to_numpy(exact.to(contenders[PYTORCH]().dtype))
    touched = expected.nbytes + sum(x.nbytes for x in inputs)
    # In small work, a call costs more than its arithmetic or its memory does.
    cost = Cost(flops, touched) if touched >= 1 << 20 else None
    return race(contenders, expected, setting, cost)


def _as_onnx_node(
    op_type: str, attributes: dict[str, Any], inputs: Sequence[Any], setting: Setting
) -> Function:
    named = {f"x{index}": x for index, x in enumerate(inputs)}
    node = onnx.helper.make_node(op_type, list(named), ["y"], **attributes)
    shapes = {name: x.shape for name, x in named.items()}
    path = models.save_model(setting.folder / "op.onnx", [node], shapes, ["y"], {})
    return onnxruntime_call(path, named, setting.threads)
