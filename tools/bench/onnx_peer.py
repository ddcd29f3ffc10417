"""onnxruntime as a contender, and the models that the tests use."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime  # type: ignore[import-untyped]

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support import (  # type: ignore[import-not-found]
    builder_decoders,
    decoders,
    models,
    quantized_models,
)

__all__ = [
    "builder_decoders",
    "decoders",
    "models",
    "onnxruntime_call",
    "onnxruntime_session",
    "quantized_models",
]


def onnxruntime_session(path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def onnxruntime_call(path: Path, inputs: dict[str, Any], threads: int) -> Callable[[], Any]:
    """Returns work that runs the model and gives its first output."""
    session = onnxruntime_session(path, threads)
    return lambda: session.run(None, inputs)[0]
