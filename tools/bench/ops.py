"""Times single ops on the CPU against NumPy and PyTorch, and prints a Markdown table.

Exits with 1 if a result is wrong. A missed target is only reported.
"""

import operator
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import ferrule as fr
from command_line import parse_arguments, restart_with
from interleaved import Ratio, format_time, time_interleaved


@dataclass(frozen=True)
class Case:
    """One row of the table: the same work in each library, on float32 inputs of these shapes."""

    name: str
    shapes: Sequence[tuple[int, ...]]
    ferrule: Callable[..., Any]
    numpy: Callable[..., Any] | None
    torch: Callable[..., Any]
    target: float | None = 1.3


def numpy_softmax(x: Any) -> Any:
    exponentials = np.exp(x - x.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def numpy_layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    return (
        centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * weight + bias
    )


LONG = (4 * 1024 * 1024,)
ROWS = (4096, 1024)
CASES = [
    Case("a + b, 8 elements", [(8,), (8,)], operator.add, operator.add, operator.add, target=1.5),
    Case("add, 4M", [LONG, LONG], operator.add, operator.add, operator.add),
    Case("exp, 4M", [LONG], fr.exp, np.exp, torch.exp),
    Case("sum, 4M", [LONG], fr.sum, np.sum, torch.sum),
    Case("softmax, 4096x1024", [ROWS], fr.nn.softmax, numpy_softmax, lambda x: x.softmax(-1)),
    Case(
        "layer_norm, 4096x1024",
        [ROWS, (1024,), (1024,)],
        fr.nn.layer_norm,
        numpy_layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, (1024,), weight, bias),
        target=None,
    ),
    Case(
        "transposed copy, 2048x2048",
        [(2048, 2048)],
        lambda x: fr.reshape(x.T, (-1,)),
        lambda x: x.T.reshape(-1),
        lambda x: x.T.reshape(-1),
        target=None,
    ),
    Case("matmul, 1024", [(1024, 1024)] * 2, operator.matmul, operator.matmul, operator.matmul),
    Case(
        "conv2d_transpose + bias, 1x128x64x64 to 64, k4 s2 p1",
        [(1, 128, 64, 64), (128, 64, 4, 4), (64,)],
        partial(fr.nn.conv2d_transpose, stride=2, padding=1),
        None,
        partial(functional.conv_transpose2d, stride=2, padding=1),
    ),
]


def checked_contenders(case: Case) -> dict[str, Callable[[], object]]:
    """Binds each library to the same memory, and compares its result with one in float64."""
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape, dtype=np.float32) for shape in case.shapes]
    contenders: dict[str, Callable[[], Any]] = {
        "Ferrule": partial(case.ferrule, *map(fr.asarray, inputs)),
        "PyTorch": partial(case.torch, *map(torch.from_numpy, inputs)),
    }
    if case.numpy is not None:
        contenders["NumPy"] = partial(case.numpy, *inputs)

    expected = case.torch(*(torch.from_numpy(x).double() for x in inputs)).numpy()
    for name, work in contenders.items():
        result = work()
        actual = result if name == "NumPy" else result.numpy()
        close = np.abs(actual - expected).max() <= 1e-5 * np.abs(expected).max()
        if actual.shape != expected.shape or actual.dtype != np.float32 or not close:
            sys.exit(f"{case.name}: {name} gave a wrong result")
    return contenders


def table_row(case: Case, rounds: int) -> str:
    times = time_interleaved(checked_contenders(case), rounds)
    peers = [times[name] for name in times if name != "Ferrule"]
    ratio = Ratio.of(times["Ferrule"], min(peers, key=statistics.median))
    verdict = "" if case.target is None else ratio.verdict(case.target)
    columns = [format_time(times.get(name)) for name in ("Ferrule", "NumPy", "PyTorch")]
    return f"| {' | '.join([case.name, *columns, str(ratio), verdict])} |"


def use_threads(count: int) -> None:
    # NumPy's OpenBLAS reads its thread count only as it loads, so start again with that set.
    restart_with(OPENBLAS_NUM_THREADS=str(count))
    fr.set_num_threads(count)
    torch.set_num_threads(count)


def main() -> None:
    arguments = parse_arguments(__doc__, [case.name for case in CASES])
    use_threads(arguments.threads)
    peers = f"NumPy {np.__version__}, PyTorch {torch.__version__}"
    print(f"float32, {arguments.threads} threads, {peers}\n")
    print("| Work | Ferrule | NumPy | PyTorch | Ratio to the faster (range) | Target |")
    print("|---|--:|--:|--:|---|---|")
    for case in CASES:
        if arguments.only in case.name:
            print(table_row(case, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
