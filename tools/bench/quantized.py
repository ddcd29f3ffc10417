"""Times quantized and 16-bit models on the CPU, in turns with onnxruntime, and prints a table.

Each row also has the peak memory of a fresh process, and how far each library's result is from that
of the float32 original. Exits with 1 if Ferrule's is much further. A miss is only reported.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import decoding
import first_results
from first_results import import_ferrule, import_onnxruntime
from interleaved import time_interleaved

TIME_TARGET = 1.0
MEMORY_TARGET = 1.15
# One rounding that goes the other way changes the later ones, so the two errors are only alike.
MAX_ERROR_RATIO = 1.25
MAX_LENGTH_CHANGE = 0.2  # Of speech, whose time is then scaled to the peer's length.
CHAT = Path(__file__).parents[2] / "docs/chat.py"
LIBRARIES = {"Ferrule": import_ferrule, "onnxruntime": import_onnxruntime}

Feeds = dict[str, Any]


@dataclass(frozen=True)
class Model:
    name: str
    path: Callable[[], Path]
    feeds: Callable[[int], Feeds]  # From a seed.
    original: Callable[[], Path] | None


def tokens(seed: int) -> Feeds:
    ids = np.random.default_rng(seed).integers(1000, 30000, (1, 128))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def image(seed: int) -> Feeds:
    return {"image": np.random.default_rng(seed).standard_normal((1, 3, 224, 224), np.float32)}


def phonemes(seed: int) -> Feeds:
    rng = np.random.default_rng(seed)
    style = rng.standard_normal((1, 256), np.float32) / 10
    return {"input_ids": rng.integers(43, 69, (1, 30)), "style": style, "speed": np.ones(1, "f4")}


def all_models(folder: Path) -> list[Model]:
    from onnx_peer import models, quantized_models as files

    resnet = partial(models.export_resnet18, folder / "resnet18.onnx")
    return [
        Model("MiniLM int8", files.minilm_int8_path, tokens, models.minilm_path),
        Model("MiniLM int4", files.minilm_int4_path, tokens, models.minilm_path),
        Model("MiniLM float16", files.minilm_float16_path, tokens, models.minilm_path),
        Model("ResNet-18 QDQ", files.resnet18_qdq_path, image, resnet),
        Model("ResNet-18 QOperator", files.resnet18_qoperator_path, image, resnet),
        # Its waveform is no oracle, and one rounding can change even its length.
        Model("Kokoro int8", files.kokoro_int8_path, phonemes, None),
    ]


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_of(library: str, path: Path, feeds: Feeds, threads: int) -> int:
    """After three runs, in a process that imports nothing else."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "inputs.npz"), **feeds)
        command = [sys.executable, first_results.__file__, library, str(threads), path, *[file] * 3]
        printed = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    return int(json.loads(printed)["runs"][-1]["peak"])


def error_cells(name: str, results: list[list[Any]]) -> list[str]:
    """From the results of Ferrule, onnxruntime and the original."""
    *quantized, exact = map(np.array, results)
    ours, theirs = (np.linalg.norm(x - exact) / np.linalg.norm(exact) for x in quantized)
    if not ours <= MAX_ERROR_RATIO * theirs:
        sys.exit(f"{name} is off its original by {ours:.2e}, and in onnxruntime by {theirs:.2e}")
    return [f"{ours:.2e}", f"{theirs:.2e}"]


def time_cells(ours: list[float], theirs: list[float]) -> list[str]:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    verdict = "met" if median(ratios) <= TIME_TARGET else "missed"
    spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}): {verdict}"
    return [f"{median(ours) * 1e3:.1f}", f"{median(theirs) * 1e3:.1f}", spread]


def memory_cells(ours: int, theirs: int) -> list[str]:
    verdict = "met" if ours <= MEMORY_TARGET * theirs else "missed"
    return [f"{ours / 1e6:.0f}", f"{theirs / 1e6:.0f}", f"{ours / theirs:.2f}: {verdict}"]


def model_row(model: Model, threads: int, rounds: int) -> list[str]:
    path, feeds = model.path(), model.feeds(0)
    runs = {name: importer(threads)(str(path)) for name, importer in LIBRARIES.items()}
    errors = ["", ""]
    if model.original:
        original = import_onnxruntime(threads)(str(model.original()))
        samples = [model.feeds(seed) for seed in range(100, 108)]
        errors = error_cells(model.name, [[*map(f, samples)] for f in (*runs.values(), original)])
        del original
    ours, theirs = (run(feeds) for run in runs.values())
    if not (np.isfinite(ours).all() and abs(ours.size / theirs.size - 1) < MAX_LENGTH_CHANGE):
        sys.exit(f"{model.name} gives {ours.size} values for {theirs.size}, or some not finite")
    times = time_interleaved({name: partial(f, feeds) for name, f in runs.items()}, rounds, 0.3)
    times["Ferrule"] = [seconds * theirs.size / ours.size for seconds in times["Ferrule"]]
    peaks = [peak_of(name, path, feeds, threads) for name in LIBRARIES]
    return [model.name, *time_cells(*times.values()), *memory_cells(*peaks), *errors]


def decoder_rows(threads: int, rounds: int) -> Iterator[list[str]]:
    """As in decoding.py, with a state and against onnxruntime-genai."""
    from onnx_peer import builder_decoders, decoders, quantized_models

    path, sizes = quantized_models.smollm2_int4_path(), decoders.SMOLLM2
    prompt = decoding.prompt_for(path)
    feeds = decoding.step_feeds(prompt, 0)
    del feeds["position_ids"]
    empty = np.zeros((1, sizes.kv_heads, 0, sizes.head_size), np.float32)
    feeds |= dict.fromkeys(sizes.cache_names("past_key_values"), empty)
    files = [(f, path) for f in LIBRARIES.values()]
    files.append((import_onnxruntime, builder_decoders.smollm2_builder_path()))
    errors = error_cells("SmolLM2 int4", [[f(threads)(str(x))(feeds)] for f, x in files])

    loads = {"Ferrule": decoding.ferrule_generator, "genai": decoding.genai_generator}
    generators = {name: load(path, threads, decoding.MAX_LENGTH) for name, load in loads.items()}
    turns = decoding.timed_turns(generators, prompt, decoding.PROMPT_LENGTH, rounds)
    peaks = [
        in_fresh_process(decoding.peak_after_a_turn, load, path, threads, prompt)[1]
        for load in loads.values()
    ]
    prompts, steps = ([[turn[at] for turn in each] for each in turns.values()] for at in (0, 1))
    yield ["SmolLM2 int4, the prompt", *time_cells(*prompts), *memory_cells(*peaks), *errors]
    yield ["SmolLM2 int4, each token", *time_cells(*steps), *[""] * 5]


def print_replies() -> None:
    """Exits unless SmolLM2 int4 answers a question on each device, with no fallback."""
    from onnx_peer import quantized_models

    chat = [sys.executable, str(CHAT), str(quantized_models.smollm2_int4_path().parent)]
    for device in ("cpu", "custom:npu"):
        reply = subprocess.run(
            [*chat, f"--device={device}", "--max-reply=12"],
            input="What is the capital of France?",
            env=os.environ | {"FERRULE_FALLBACK": "error"},
            stdout=subprocess.PIPE,
            text=True,
        ).stdout
        print("\n" + reply.strip("> \n"))
        if "Paris" not in reply:
            sys.exit(f"SmolLM2 int4 does not know the capital of France on {device}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", default=[""], help="run the rows that have any of these"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if min(options.threads, options.rounds) < 1:
        parser.error("each count must be at least 1")

    import ferrule as fr

    def is_chosen(name: str) -> bool:
        return any(word.lower() in name.lower() for word in options.words)

    print("| File | Ours, ms | Peer | Ratio (range) | Ours, MB | Peer | Ratio | Error | Peer's |")
    print("|---|--:|--:|---|--:|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, fr.fallback("error"):
        for model in all_models(Path(folder)):
            if is_chosen(model.name):
                print(
                    "|",
                    " | ".join(model_row(model, options.threads, options.rounds)),
                    "|",
                    flush=True,
                )
        if is_chosen("SmolLM2 int4"):
            for cells in decoder_rows(options.threads, options.rounds):
                print("|", " | ".join(cells), "|", flush=True)
            print_replies()


if __name__ == "__main__":
    main()
