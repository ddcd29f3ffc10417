"""Keeps `F.interpolate` as one op. Torch would trace it as indexing, before any decomposition."""

from typing import Any, cast

import torch
from torch import Tensor, fx
from torch.nn import functional

from ferrule.torch._aten.library import can_use_library

_MODES = {"nearest": False, "linear": True, "bilinear": True, "trilinear": True}  # Is it linear?


def keep_interpolation(module: fx.GraphModule) -> None:
    nodes = module.graph.find_nodes(op="call_function", target=functional.interpolate)
    for node in nodes:
        node.target = _interpolate
    if nodes:
        module.recompile()


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Torch's function checks the arguments and finds the shape. Its own nodes are then dead."""
    result: Tensor = functional.interpolate(
        input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    scales = None if recompute_scale_factor else scale_factor
    scales = scales if isinstance(scales, list | tuple) else [scales or 0] * (input.ndim - 2)
    is_plain = result.dtype == input.dtype and all(type(x) in (int, float) for x in scales)
    if mode not in _MODES or antialias or not is_plain or not can_use_library(input):
        return result
    settings = result.shape, result.stride(), scales, _MODES[mode], bool(align_corners)
    return cast(Tensor, torch.ops.ferrule.interpolate(input, *settings))
