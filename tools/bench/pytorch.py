"""Times PyTorch on Ferrule against PyTorch on its own CPU kernels, and prints Markdown tables.

Exits with 1 if a result is wrong. A missed target is only reported.
"""

import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch

import ferrule as fr
from command_line import parse_arguments
from interleaved import Ratio, format_time, time_interleaved

MINILM = "MiniLM, 128 tokens"
ADD = "a + b"
ADD_TARGET_SECONDS = 25e-6

# On 4x4 matrices, so that the time is the cost of a call.
OPS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    ADD: lambda a, b: a + b,
    "a.mul_(1)": lambda a, _: a.mul_(1),
    "a.relu()": lambda a, _: a.relu(),
    "a.sum(0)": lambda a, _: a.sum(0),
    "a @ b": lambda a, b: a @ b,
    "a.view(-1)": lambda a, _: a.view(-1),
}


def timed(name: str, ours: Callable[[], Any], theirs: Callable[[], Any], rounds: int) -> Any:
    if not torch.allclose(ours().cpu(), theirs(), rtol=1e-4, atol=1e-4):
        sys.exit(f"{name}: Ferrule and PyTorch disagree")
    times = time_interleaved({"ours": ours, "theirs": theirs}, rounds)
    return times["ours"], times["theirs"]


def eager_row(name: str, rounds: int) -> list[str]:
    on_cpu = [torch.randn(4, 4) for _ in range(2)]
    on_npu = [x.to(fr.torch.use("custom:npu")) for x in on_cpu]
    ours, theirs = timed(name, lambda: OPS[name](*on_npu), lambda: OPS[name](*on_cpu), rounds)
    verdict = "met" if statistics.median(ours) <= ADD_TARGET_SECONDS else "MISSED"
    target = f"{ADD_TARGET_SECONDS * 1e6:.0f} us: {verdict}" if name == ADD else ""
    times = [format_time(ours), format_time(theirs), str(Ratio.of(ours, theirs))]
    return [f"`{name}`, eager on custom:npu", *times, target]


@torch.no_grad()
def minilm_row(rounds: int) -> list[str]:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    compiled = torch.compile(model, backend="ferrule", options={"device": "cpu"})
    ids = torch.randint(30522, (1, 128))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    ours, theirs = timed(MINILM, lambda: compiled(**inputs)[0], lambda: model(**inputs)[0], rounds)
    ratio = Ratio.of(ours, theirs)
    times = [format_time(ours), format_time(theirs), str(ratio)]
    return [f"{MINILM}, compiled for cpu", *times, ratio.verdict(1.0)]


def main() -> None:
    arguments = parse_arguments(__doc__, [*OPS, MINILM])
    fr.set_num_threads(arguments.threads)
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    print(f"float32, {arguments.threads} threads, PyTorch {torch.__version__}\n")
    print("| Work | Ferrule | PyTorch eager, CPU | Ratio (range) | Target |")
    print("|---|--:|--:|---|---|")
    with fr.fallback("error"):
        for name in [name for name in (*OPS, MINILM) if arguments.only in name]:
            rounds = arguments.rounds
            row = minilm_row(rounds) if name == MINILM else eager_row(name, rounds)
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
