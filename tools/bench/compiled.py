"""Times compiled functions and ONNX models on the CPU against a peer, and prints a Markdown table.

Exits with 1 if a result is wrong. A missed target is only reported.
"""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
import torch

import ferrule as fr
from command_line import parse_arguments, restart_with
from interleaved import Ratio, format_time, time_interleaved

# The models are those that the tests use.
sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support import models  # type: ignore[import-not-found]

# Ferrule's work and the peer's. Each gives one array.
Rivals = tuple[Callable[[], Any], Callable[[], Any]]


@dataclass(frozen=True)
class Case:
    """One row of the table. `prepare` takes a folder for its files, and the number of threads."""

    name: str
    peer: str
    prepare: Callable[[Path, int], Rivals]
    target: float


def normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def against_onnxruntime(path: Path, inputs: dict[str, Any], threads: int) -> Rivals:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    model = fr.onnx.load(path, device="cpu")
    return (lambda: next(iter(model.run(inputs).values()))), lambda: session.run(None, inputs)[0]


def chain(_folder: Path, _threads: int) -> Rivals:
    def six_ops(relu: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
        return lambda a, b: relu((a * b + 1.5) * a - b) * 0.5

    arrays = normal(2, 4 * 1024 * 1024)
    ours, theirs = list(map(fr.asarray, arrays)), list(map(torch.from_numpy, arrays))
    compiled, eager = fr.compile(six_ops(fr.nn.relu)), six_ops(torch.relu)
    return (lambda: compiled(*ours)), lambda: eager(*theirs)


def transposed_convolution(folder: Path, threads: int) -> Rivals:
    x = normal(1, 128, 64, 64)
    nodes = [
        onnx.helper.make_node(
            "ConvTranspose", ["x", "w", "b"], ["y"], strides=[2, 2], pads=[1] * 4
        ),
        onnx.helper.make_node("Relu", ["y"], ["z"]),
    ]
    constants = {"w": normal(128, 64, 4, 4), "b": normal(64)}
    path = models.save_model(folder / "layer.onnx", nodes, {"x": x.shape}, ["z"], constants)
    return against_onnxruntime(path, {"x": x}, threads)


def minilm(_folder: Path, threads: int) -> Rivals:
    ids = np.random.default_rng(0).integers(0, 30522, (1, 128))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    return against_onnxruntime(models.minilm_path(), inputs, threads)


def resnet18(folder: Path, threads: int) -> Rivals:
    path = models.export_resnet18(folder / "resnet18.onnx")
    return against_onnxruntime(path, {"image": normal(1, 3, 224, 224)}, threads)


CASES = [
    Case("chain of 6 elementwise ops, 4M", "PyTorch eager", chain, 0.4),
    Case(
        "conv2d_transpose + bias + relu, 1x128x64x64 to 64, k4 s2 p1",
        "onnxruntime",
        transposed_convolution,
        0.8,
    ),
    Case("MiniLM, 128 tokens", "onnxruntime", minilm, 1.0),
    Case("ResNet-18, 224x224", "onnxruntime", resnet18, 1.0),
]


def table_row(case: Case, threads: int, rounds: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = case.prepare(Path(folder), threads)
        actual, expected = ours().numpy(), np.asarray(theirs())
    alike = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if not (alike and np.abs(actual - expected).max() <= 1e-5 * np.abs(expected).max()):
        sys.exit(f"{case.name}: Ferrule and {case.peer} disagree")

    times = time_interleaved({"Ferrule": ours, case.peer: theirs}, rounds)
    ratio = Ratio.of(times["Ferrule"], times[case.peer])
    columns = [format_time(times["Ferrule"]), case.peer, format_time(times[case.peer])]
    return f"| {' | '.join([case.name, *columns, str(ratio), ratio.verdict(case.target)])} |"


def main() -> None:
    arguments = parse_arguments(__doc__, [case.name for case in CASES])
    # Otherwise glibc gives PyTorch's temporaries back, and its time is mostly page faults.
    restart_with(MALLOC_MMAP_THRESHOLD_=str(32 << 20), MALLOC_TRIM_THRESHOLD_=str(1 << 30))
    fr.set_num_threads(arguments.threads)
    torch.set_num_threads(arguments.threads)
    peers = f"PyTorch {torch.__version__}, onnxruntime {onnxruntime.__version__}"
    print(f"float32, {arguments.threads} threads, {peers}\n")
    print("| Work | Ferrule | Peer | Its time | Ratio (range) | Target |")
    print("|---|--:|---|--:|---|---|")
    for case in CASES:
        if arguments.only in case.name:
            print(table_row(case, arguments.threads, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
