"""Outputs that are views of an input or of another output.

Torch makes these views itself. If they have symbolic sizes, it reads their shape, strides and
storage offset from what the graph returns, and ignores its data.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from ferrule.torch._common.tensors import TORCH_DTYPES, Layout, storage_length
from ferrule.torch._compile.as_strided import base_of

# By the output's position, the position of the input that it is a view of, if it is of one.
ViewOutputs = Mapping[int, int | None]


def view_outputs(metadata: Any) -> ViewOutputs:
    """From AOTAutograd's metadata. Effect tokens come first, then the mutated inputs' values."""
    tokens = len(metadata.tokens)
    first = tokens + metadata.num_mutated_inp_runtime_indices
    return {
        position: tokens + info.base_idx if info.output_type.name == "alias_of_input" else None
        for position, info in enumerate(metadata.output_info, start=first)
        if info.output_type.name.startswith("alias_of_")
    }


def byte_offset(node: fx.Node) -> Any:
    """How far the view begins after its base, as one of torch's sizes."""
    view, base = node.meta["val"], base_of(node).meta["val"]
    return view.storage_offset() * view.itemsize - base.storage_offset() * base.itemsize


def input_offsets(views: ViewOutputs, inputs: Sequence[Any]) -> dict[int, int]:
    """Where each view's base begins in this call, in bytes. Dynamo has no guard on that."""
    return {
        position: 0 if i is None else inputs[i].storage_offset() * inputs[i].itemsize
        for position, i in views.items()
    }


def metadata_tensor(layout: Layout, offset_bytes: int) -> Tensor:
    offset = offset_bytes // layout.dtype.itemsize
    length = offset + storage_length(layout.shape, layout.strides)
    memory = torch.empty(length, dtype=TORCH_DTYPES[layout.dtype], device="meta")
    return memory.as_strided(layout.shape, layout.strides, offset).detach()
