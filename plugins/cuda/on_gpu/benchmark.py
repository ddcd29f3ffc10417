"""Times Ferrule beside PyTorch and CuPy on the first GPU, and prints a Markdown table.

Exits with 1 if a result is wrong. A missed target is only reported.
"""

import argparse
import importlib
import operator
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import ferrule as fr

Work = Callable[[], Any]


@dataclass(frozen=True)
class Machine:
    """Where the peers run, and how much work each row is."""

    device: str = "cuda"
    array_module: str = "cupy"
    side: int = 8192
    layers: int = 6
    tokens: int = 128
    calls: int = 50
    rounds: int = 7

    def wait(self) -> None:
        fr.synchronize("cuda")
        if self.device == "cuda":
            torch.cuda.synchronize()  # For the whole context, and so for CuPy too.


REHEARSAL = Machine("cpu", "numpy", side=32, layers=1, tokens=2, calls=1, rounds=1)


@dataclass(frozen=True)
class Row:
    name: str
    contenders: dict[str, Work]
    max_ratio: float | None = None  # The target for Ferrule's time over PyTorch's.
    bytes_moved: int = 0  # If it is given, the target is 85% of the bandwidth of a copy.
    tolerance: float = 1e-4


class Encoder(torch.nn.Module):
    """The layers and sizes of MiniLM-L6, with seeded weights in place of its own."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(30522, 384)
        sizes = [(384, 384)] * 4 + [(384, 1536), (1536, 384)]
        self.layers = torch.nn.ModuleList(
            torch.nn.ModuleList(
                [*(torch.nn.Linear(*s) for s in sizes), *(torch.nn.LayerNorm(384) for _ in "12")]
            )
            for _ in range(layers)
        )

    def forward(self, ids: torch.Tensor) -> Any:
        x = self.embedding(ids)
        layer: Any
        for layer in self.layers:
            *projections, mix, up, down, first_norm, second_norm = layer
            q, k, v = (p(x).view(1, -1, 12, 32).transpose(1, 2) for p in projections)
            attended = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2)
            x = first_norm(x + mix(attended.reshape(1, -1, 384)))
            x = second_norm(x + down(functional.gelu(up(x))))
        return x


def encoder_row(machine: Machine) -> Row:
    network, ids = Encoder(machine.layers).eval(), torch.randint(30522, (1, machine.tokens))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "encoder.onnx")
        torch.onnx.export(network, (ids,), path, input_names=["ids"], dynamo=False)
        model = fr.onnx.load(path, device="cuda")
    feed = {"ids": fr.asarray(ids.numpy(), device="cuda")}
    contenders: dict[str, Work] = {
        "Ferrule": lambda: next(iter(model.run(feed).values())),
        "PyTorch": partial(network.to(machine.device), ids.to(machine.device)),
    }
    return Row(f"MiniLM-L6's shape, {machine.tokens} tokens", contenders, max_ratio=0.5)


def rows(machine: Machine) -> Iterator[Row]:
    xp, n = importlib.import_module(machine.array_module), machine.side

    def each(shape: tuple[int, ...], arity: int, *ops: Any, dtype: str = "float32") -> Any:
        data = [torch.rand(shape).to(getattr(torch, dtype)) for _ in range(arity)]
        operands: dict[str, list[Any]] = {
            "Ferrule": [fr.asarray(x.numpy(), device="cuda") for x in data],
            "PyTorch": [x.to(machine.device) for x in data],
            "CuPy": [xp.asarray(x.numpy()) for x in data],
        }
        return {name: partial(op, *operands[name]) for name, op in zip(operands, ops, strict=False)}

    square, size = (n, n), 4 * n * n
    add, matmul = [operator.add] * 3, [operator.matmul] * 3
    yield Row("a + b, 8 elements", each((8,), 2, *add), max_ratio=1)
    yield Row(f"add, {n}x{n}", each(square, 2, *add), bytes_moved=3 * size)
    yield Row(f"exp, {n}x{n}", each(square, 1, fr.exp, torch.exp, xp.exp), bytes_moved=2 * size)
    for axis in (None, 0, 1):
        sums = [partial(module.sum, axis=axis) for module in (fr, torch, xp)]
        yield Row(f"sum, {n}x{n}, axis {axis}", each(square, 1, *sums), bytes_moved=size)
    yield Row(f"softmax, {n}x{n}", each(square, 1, fr.nn.softmax, partial(torch.softmax, dim=-1)))
    theirs = partial(functional.layer_norm, normalized_shape=(n,))
    yield Row(f"layer_norm, {n}x{n}", each(square, 1, fr.nn.layer_norm, theirs))
    for dtype, tolerance in (("float32", 1e-4), ("float16", 4e-3)):
        contenders = each((n // 2, n // 2), 2, *matmul, dtype=dtype)
        yield Row(f"matmul, {n // 2}, {dtype}", contenders, max_ratio=1.05, tolerance=tolerance)
    yield encoder_row(machine)


def seconds_per_call(machine: Machine, contenders: dict[str, Work]) -> dict[str, float]:
    """The median of several turns each, after one that compiles and captures."""
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(machine.rounds + 1):
        for name, work in contenders.items():
            machine.wait()
            start = time.perf_counter()
            for _ in range(machine.calls):
                work()
            machine.wait()
            turns[name].append((time.perf_counter() - start) / machine.calls)
    return {name: statistics.median(times[1:]) for name, times in turns.items()}


def verdict(row: Row, times: dict[str, float], bandwidth: float) -> str:
    ratio = times["Ferrule"] / times["PyTorch"]
    if row.bytes_moved:
        share = row.bytes_moved / times["Ferrule"] / bandwidth
        return f"{share:.0%} of a copy's bandwidth: {'met' if share >= 0.85 else 'MISSED'}"
    if row.max_ratio is None:
        return f"{ratio:.2f} of PyTorch's time"
    outcome = "met" if ratio <= row.max_ratio else "MISSED"
    return f"{ratio:.2f} of PyTorch's time: {row.max_ratio} {outcome}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, peers on the CPU")
    machine = REHEARSAL if parser.parse_args().rehearse else Machine()
    torch.manual_seed(0)
    source, target = torch.ones(2, machine.side, machine.side, device=machine.device)
    copy = seconds_per_call(machine, {"copy": partial(target.copy_, source)})["copy"]
    bandwidth = 2 * source.nbytes / copy
    print(f"{fr.empty(0, device='cuda').device!r}; a copy moves {bandwidth / 1e9:.0f} GB/s\n")
    print("| Microseconds | Ferrule | PyTorch | CuPy | Target |\n|---|---|---|---|---|")
    for row in rows(machine):
        times = seconds_per_call(machine, row.contenders)
        ours, expected = (
            row.contenders["Ferrule"]().numpy(),
            row.contenders["PyTorch"]().cpu().numpy(),
        )
        if not np.abs(ours - expected).max() <= row.tolerance * np.abs(expected).max():
            raise SystemExit(f"{row.name}: the result is not PyTorch's")
        cells = [f"{seconds * 1e6:.1f}" for seconds in times.values()] + [""] * (3 - len(times))
        print("|", " | ".join([row.name, *cells, verdict(row, times, bandwidth)]), "|", flush=True)


if __name__ == "__main__":
    with torch.no_grad(), fr.fallback("error"):
        main()
