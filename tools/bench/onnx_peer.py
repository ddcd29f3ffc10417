"""onnxruntime as a contender, and the models that the tests use."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime  # type: ignore[import-untyped]

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support import models  # type: ignore[import-not-found]

__all__ = ["models", "onnxruntime_call"]


def onnxruntime_call(path: Path, inputs: dict[str, Any], threads: int) -> Callable[[], Any]:
    """Returns work that runs the model and gives its first output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)[0]
