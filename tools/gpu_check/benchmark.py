"""Times Ferrule beside PyTorch and CuPy on the first GPU, and prints a Markdown table.

Exits with 1 if a result is wrong, or a row raises. A missed target is only reported.
"""

import argparse
import importlib
import operator
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import ferrule as fr
from gpu_check.networks import Cache, Decoder, Encoder

Work = Callable[[], Any]


@dataclass(frozen=True)
class Machine:
    """Where the peers run, and how much work each row is."""

    device: str = "cuda"
    array_module: str = "cupy"
    side: int = 8192
    encoder_layers: int = 6
    decoder_layers: int = 30
    vocabulary: int = 49152
    tokens: int = 128
    calls: int = 50
    rounds: int = 7

    def wait(self) -> None:
        fr.synchronize("cuda")
        if self.device == "cuda":
            torch.cuda.synchronize()  # For the whole context, and so for CuPy too.


REHEARSAL = Machine("cpu", "numpy", 32, 1, 1, vocabulary=64, tokens=2, calls=1, rounds=1)


@dataclass(frozen=True)
class Row:
    name: str
    contenders: dict[str, Work]
    max_ratio: float | None = None  # The target for Ferrule's time over PyTorch's.
    bytes_moved: int = 0  # If it is given, the target is 85% of the bandwidth of a copy.
    tolerance: float = 1e-4
    steps: int = 1  # If a call is a loop, its rounds. The time shown is that of one.


def load(network: Encoder | Decoder) -> fr.onnx.Model:
    with tempfile.TemporaryDirectory() as folder:
        network.export(path := Path(folder, "model.onnx"))
        return fr.onnx.load(path, device="cuda")


def encoder_rows(machine: Machine) -> Iterator[Row]:
    network = Encoder(machine.encoder_layers, machine.tokens).eval()
    ids = torch.randint(network.vocabulary, (1, machine.tokens))
    model = load(network)
    feed = {"ids": fr.asarray(ids.numpy(), device="cuda")}
    contenders: dict[str, Work] = {
        "Ferrule": lambda: next(iter(model.run(feed).values())),
        "PyTorch": partial(network.to(machine.device), ids.to(machine.device)),
    }
    yield Row(f"MiniLM-L6's shape, {machine.tokens} tokens", contenders, max_ratio=0.5)


def decoder_rows(machine: Machine) -> Iterator[Row]:
    """After a prompt, each step uploads a token and reads back the likeliest next one.

    The tokens are drawn beforehand, so that a near tie cannot send the two different ways.
    """
    network = Decoder(machine.decoder_layers, machine.vocabulary)
    decoder = load(network).with_state(network.max_length)
    network.to(machine.device)
    prompt, tokens = (
        torch.randint(machine.vocabulary, (n,)).tolist() for n in (machine.tokens, machine.calls)
    )

    def our_step(ids: list[int]) -> fr.Array:
        mask = np.ones((1, decoder.length + len(ids)), np.int64)
        logits: fr.Array = decoder.run({"input_ids": [ids], "attention_mask": mask})["logits"]
        int(fr.argmax(logits[0, -1]))
        return logits

    def their_step(ids: list[int], cache: Cache) -> Any:
        logits = network(torch.tensor([ids], device=machine.device), cache)
        int(torch.argmax(logits[0, -1]))
        return logits

    def ours() -> fr.Array:
        decoder.truncate(len(prompt))
        return [our_step([token]) for token in tokens][-1]

    def theirs() -> Any:
        cache = list(after_prompt)
        return [their_step([token], cache) for token in tokens][-1]

    after_prompt: Cache = []
    our_step(prompt)
    their_step(prompt, after_prompt)
    name = "SmolLM2-135M's shape, each token"
    yield Row(name, {"Ferrule": ours, "PyTorch": theirs}, max_ratio=0.2, steps=len(tokens))


def int4_rows(machine: Machine) -> Iterator[Row]:
    """Against float32 weights with the same values. The kernel changes its method above 8 rows."""
    n = machine.side
    packed, scales = torch.randint(256, (n, n // 2), dtype=torch.uint8), torch.rand(n, n // 32)
    ours = [fr.asarray(x.numpy(), device="cuda") for x in (packed, scales)]
    packed, scales = packed.to(machine.device), scales.to(machine.device)
    codes = torch.stack([packed & 15, packed >> 4], -1).view(n, -1, 32)
    weights = ((codes - 8.0) * scales[..., None]).view(n, n)
    product = partial(fr._core.ops.quantized_matmul, bits=4, block_size=32)
    for count in (1, 8, 9):
        x = torch.randn(count, n)
        contenders: dict[str, Work] = {
            "Ferrule": partial(product, fr.asarray(x.numpy(), device="cuda"), *ours, None, None),
            "PyTorch": partial(functional.linear, x.to(machine.device), weights),
        }
        yield Row(f"int4 weights of {n}x{n}, {count} rows", contenders)


def contenders_on(machine: Machine, data: list[torch.Tensor], *ops: Any) -> dict[str, Work]:
    """The ops are Ferrule's, PyTorch's and perhaps CuPy's."""
    uploads: dict[str, Callable[[torch.Tensor], Any]] = {
        "Ferrule": lambda x: fr.asarray(x.numpy(), device="cuda"),
        "PyTorch": lambda x: x.to(machine.device),
        "CuPy": lambda x: importlib.import_module(machine.array_module).asarray(x.numpy()),
    }
    pairs = zip(uploads.items(), ops, strict=False)
    return {name: partial(op, *map(upload, data)) for (name, upload), op in pairs}


def basic_rows(machine: Machine) -> Iterator[Row]:
    xp, n = importlib.import_module(machine.array_module), machine.side
    on = partial(contenders_on, machine)

    def in_each(name: str, **options: Any) -> list[Any]:
        return [partial(getattr(module, name), **options) for module in (fr, torch, xp)]

    a, b = torch.rand(2, n, n)
    square, size = f"{n}x{n}", a.nbytes
    yield Row("a + b, 8 elements", on([a[0, :8], b[0, :8]], *[operator.add] * 3), max_ratio=1)
    yield Row(f"add, {square}", on([a, b], *[operator.add] * 3), bytes_moved=3 * size)
    yield Row(f"exp, {square}", on([a], *in_each("exp")), bytes_moved=2 * size)
    for axis in (None, 0, 1):
        sums = on([a], *in_each("sum", axis=axis))
        yield Row(f"sum, {square}, axis {axis}", sums, bytes_moved=size)
    softmaxes = fr.nn.softmax, partial(torch.softmax, dim=-1)
    yield Row(f"softmax, {square}", on([a], *softmaxes))
    theirs = partial(functional.layer_norm, normalized_shape=(n,))
    yield Row(f"layer_norm, {square}", on([a], fr.nn.layer_norm, theirs))
    for dtype, tolerance in (("float32", 1e-4), ("float16", 4e-3)):
        halves = [x[: n // 2, : n // 2].to(getattr(torch, dtype)).contiguous() for x in (a, b)]
        products = on(halves, *[operator.matmul] * 3)
        yield Row(f"matmul, {n // 2}, {dtype}", products, max_ratio=1.05, tolerance=tolerance)


def other_rows(machine: Machine) -> Iterator[Row]:
    xp, n = importlib.import_module(machine.array_module), machine.side
    on = partial(contenders_on, machine)
    softmaxes = fr.nn.softmax, partial(torch.softmax, dim=-1)
    logits, long = torch.randn(1, n * 16), torch.rand(n * 128)
    yield Row(f"softmax, one row of {logits.numel()}", on([logits], *softmaxes))
    near_one = 1 + (long - 0.5) / 100
    yield Row(f"prod, {len(long)}", on([near_one], fr.prod, torch.prod, xp.prod), tolerance=1e-3)
    scans = fr.cumulative_sum, partial(torch.cumsum, dim=0), xp.cumsum
    yield Row(f"cumulative_sum, {len(long)}", on([long], *scans))
    yield Row(f"sort, {len(long)}", on([long], fr.sort, lambda x: x.sort().values, xp.sort))
    top = partial(fr._core.ops.top_k, axis=1, k=50, largest=1), partial(torch.topk, k=50)
    yield Row(f"top 50 of {logits.numel()}", on([logits], *(lambda x, f=f: f(x)[0] for f in top)))
    yield Row(f"x[mask], {len(long)}", on([long, long > 0.5], *[operator.getitem] * 3))
    attentions = [
        partial(m.scaled_dot_product_attention, is_causal=True) for m in (fr.nn, functional)
    ]
    for dtype, tolerance in (("float32", 1e-4), ("float16", 4e-3)):
        data = list(torch.randn(3, 1, 9, n // 4, 64).to(getattr(torch, dtype)))
        name = f"causal attention, 9 heads of 64, {n // 4} tokens, {dtype}"
        yield Row(name, on(data, *attentions), tolerance=tolerance)
    channels, side = max(n // 64, 2), max(n // 128, 4)
    shapes = (8, channels, side, side), (channels, channels, 3, 3), (channels,)
    convolutions = [partial(module.conv2d, padding=1) for module in (fr.nn, functional)]
    for dtype, tolerance in (("float32", 1e-4), ("float16", 4e-3)):
        data = [torch.randn(shape).to(getattr(torch, dtype)) for shape in shapes]
        name = f"conv2d 3x3 with a bias, {'x'.join(map(str, shapes[0]))}, {dtype}"
        yield Row(name, on(data, *convolutions), tolerance=tolerance)


def seconds_per_call(machine: Machine, row: Row) -> dict[str, float]:
    """The median of several turns each, after one that compiles and captures."""
    turns: dict[str, list[float]] = {name: [] for name in row.contenders}
    calls = max(machine.calls // row.steps, 1)
    for _ in range(machine.rounds + 1):
        for name, work in row.contenders.items():
            machine.wait()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            machine.wait()
            turns[name].append((time.perf_counter() - start) / (calls * row.steps))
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


def measure(machine: Machine, row: Row, bandwidth: float) -> list[str]:
    """The cells of the row, after its name."""
    times = seconds_per_call(machine, row)
    ours = row.contenders["Ferrule"]().numpy().astype(np.float64)
    expected = row.contenders["PyTorch"]().cpu().numpy()
    np.testing.assert_allclose(ours, expected, 0, row.tolerance * float(np.abs(expected).max()))
    cells = [f"{seconds * 1e6:.1f}" for seconds in times.values()] + [""] * (3 - len(times))
    return [*cells, verdict(row, times, bandwidth)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, peers on the CPU")
    machine = REHEARSAL if parser.parse_args().rehearse else Machine()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # As in Ferrule, and in PyTorch's own products.
    source, target = torch.rand(2, machine.side, machine.side, device=machine.device)
    copy = seconds_per_call(machine, Row("", {"copy": partial(target.copy_, source)}))["copy"]
    bandwidth = 2 * source.nbytes / copy
    print(f"PyTorch {torch.__version__}. A copy moves {bandwidth / 1e9:.0f} GB/s.\n")
    print("| Microseconds | Ferrule | PyTorch | CuPy | Target |\n|---|--:|--:|--:|---|")
    failures = []

    @contextmanager
    def reporting_failure(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failures.append(name)
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            print(f"| {name} | | | | FAILED: {reason} |")

    for rows in (basic_rows, encoder_rows, decoder_rows, int4_rows, other_rows):
        with reporting_failure(f"Preparing {rows.__name__}"):
            for row in rows(machine):
                with reporting_failure(row.name):
                    print("|", " | ".join([row.name, *measure(machine, row, bandwidth)]), "|")
    raise SystemExit(1 if failures else 0)


if __name__ == "__main__":
    with torch.no_grad(), fr.fallback("error"):
        main()
