"""The real models and their inputs, for the rows that run them and those that load them."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from onnx_peer import models
from rows import normal


def minilm_inputs(batch: int, tokens: int) -> dict[str, Any]:
    ids = np.random.default_rng(0).integers(0, 30522, (batch, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def minilm_module() -> Any:
    from transformers import AutoModel

    return AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()


def resnet18_inputs(batch: int, side: int) -> dict[str, Any]:
    return {"image": normal(batch, 3, side, side)}


@cache
def resnet18_path(folder: Path, batch: int, side: int) -> Path:
    """Its input has a fixed shape, as it has in a plain export."""
    path: Path = models.export_resnet18(
        folder / f"resnet18_{batch}_{side}.onnx", shape=(batch, 3, side, side)
    )
    return path
