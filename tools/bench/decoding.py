"""Times SmolLM2-135M with its KV cache on the CPU, in turns with onnxruntime-genai.

Each turn is a prompt and then one token at a time, chosen greedily. Before that, every step's
logits are compared with onnxruntime's, with a state and without. Exits with 1 if a result is wrong.
A missed target is only reported.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from first_results import peak_memory
from interleaved import wait_until_idle

PROMPT_LENGTH = 128
MAX_LENGTH = 2048
CHECKED_TOKENS = 64
TOLERANCE = 1e-4  # Of the largest logit.
TIME_TARGET = 1.0
MEMORY_TARGET = 1.15  # Times the weights, besides the cache.
MB = 1_000_000
TEXT = "The history of computing is a story of small ideas that turned out to matter. "

Generator = Callable[[list[int]], Iterator[int]]


def step_feeds(tokens: list[int], past: int) -> dict[str, Any]:
    return {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, past + len(tokens)), np.int64),
        "position_ids": np.arange(past, past + len(tokens))[None],
    }


def ferrule_generator(path: Path, threads: int, max_length: int) -> Generator:
    import ferrule as fr

    fr.set_num_threads(threads)
    decoder = fr.onnx.load(path, device="cpu").with_state(max_length)
    names = [x.name for x in decoder.inputs]

    def generate(tokens: list[int]) -> Iterator[int]:
        decoder.reset()
        while True:
            feeds = step_feeds(tokens, decoder.length)
            logits = decoder.run({name: feeds[name] for name in names})["logits"]
            tokens = [int(fr.argmax(logits[0, -1]))]
            del logits
            yield tokens[0]

    return generate


def genai_generator(path: Path, threads: int, max_length: int) -> Generator:
    import onnxruntime_genai as genai  # type: ignore[import-untyped]

    config = genai.Config(str(path.parent))
    options = f'{{"intra_op_num_threads": {threads}}}'
    config.overlay(f'{{"model": {{"decoder": {{"session_options": {options}}}}}}}')
    model = genai.Model(config)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(do_sample=False, max_length=max_length, min_length=max_length)
    generator = genai.Generator(model, parameters)

    def generate(tokens: list[int]) -> Iterator[int]:
        generator.rewind_to(0)
        generator.append_tokens(np.array(tokens, np.int32))
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return generate


def largest_error(path: Path, prompt: list[int], count: int, cache_shape: tuple[int, ...]) -> float:
    """Exits unless both of Ferrule's runs give onnxruntime's logits and greedy tokens."""
    import ferrule as fr
    from onnx_peer import onnxruntime_session

    model, session = fr.onnx.load(path, device="cpu"), onnxruntime_session(path, threads=1)
    decoder = model.with_state(len(prompt) + count)
    names = [x.name for x in decoder.inputs]
    pasts = [name.replace("present", "past_key_values") for name in model.output_names[1:]]
    ours: list[Any] = [np.zeros(cache_shape, np.float32)] * len(pasts)
    theirs, tokens, largest = ours, prompt, 0.0
    for _ in range(count):
        feeds = {name: x for name, x in step_feeds(tokens, decoder.length).items() if name in names}
        expected, *theirs = session.run(None, feeds | dict(zip(pasts, theirs, strict=True)))
        with fr.fallback("error"):
            stateless, *ours = model.run(feeds | dict(zip(pasts, ours, strict=True))).values()
            stateful = decoder.run(feeds)["logits"]
        tokens = [int(expected[0, -1].argmax())]
        for logits in (stateless.numpy(), stateful.numpy()):
            error = float(np.abs(logits - expected).max() / np.abs(expected).max())
            if not error <= TOLERANCE or logits[0, -1].argmax() != tokens[0]:
                sys.exit(f"{path}: after {decoder.length} tokens the logits are off by {error:.1e}")
            largest = max(largest, error)
    return largest


def timed_turn(generate: Generator, prompt: list[int], count: int) -> tuple[float, float]:
    """The seconds until the first token, and the mean for each later one."""
    wait_until_idle()
    tokens, start = generate(prompt), time.perf_counter()
    next(tokens)
    first = time.perf_counter()
    list(islice(tokens, count))
    return first - start, (time.perf_counter() - first) / count


def timed_turns(
    generators: dict[str, Generator], prompt: list[int], count: int, rounds: int
) -> dict[str, list[tuple[float, float]]]:
    """They take turns to go first. One more round comes before, in which the model is traced."""
    turns: dict[str, list[tuple[float, float]]] = {name: [] for name in generators}
    for number in range(1 + rounds):
        for name in np.roll(list(generators), number):
            turns[name].append(timed_turn(generators[name], prompt, count))
    return {name: times[1:] for name, times in turns.items()}


def prompt_for(built: Path) -> list[int]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(built.with_name("tokenizer.json")))
    return list(tokenizer.encode(TEXT * PROMPT_LENGTH).ids[:PROMPT_LENGTH])


def peak_after_a_turn(
    load: Callable[[Path, int, int], Generator], path: Path, threads: int, prompt: list[int]
) -> tuple[int, int]:
    """The peak after the imports, and at the end. Runs in a fresh process."""
    import_module("ferrule.onnx" if load is ferrule_generator else "onnxruntime_genai")
    imported = peak_memory()
    list(islice(load(path, threads, MAX_LENGTH)(prompt), PROMPT_LENGTH))
    return imported, peak_memory()


def print_times(turns: dict[str, list[tuple[float, float]]]) -> None:
    *ours, peer = turns
    print(f"\n| Work | Ferrule, ms | {peer} | Ratio (range) | Target |\n|---|--:|--:|---|---|")
    for name in ours:
        for at, work in enumerate((f"a prompt of {PROMPT_LENGTH}", "each token")):
            mine, theirs = ([turn[at] for turn in turns[each]] for each in (name, peer))
            ratios = [a / b for a, b in zip(mine, theirs, strict=True)]
            verdict = "met" if median(ratios) <= TIME_TARGET else "missed"
            print(
                f"| {name}, {work} | {median(mine) * 1e3:.1f} | {median(theirs) * 1e3:.1f} "
                f"| {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
                f"| {TIME_TARGET}: {verdict} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tokens", type=int, default=128, help="how many follow the prompt")
    options = parser.parse_args()
    if min(options.threads, options.rounds, options.tokens) < 1:
        parser.error("each count must be at least 1")

    from onnx_peer import builder_decoders, decoders

    built, sizes = builder_decoders.smollm2_builder_path(), decoders.SMOLLM2
    prompt = prompt_for(built)
    libraries = {
        "From the builder": (ferrule_generator, built),
        "In standard ops": (ferrule_generator, decoders.smollm2_path()),
        "onnxruntime-genai": (genai_generator, built),
    }

    print("| File | Largest error in the logits, of their scale |\n|---|--:|")
    for name, (_, path) in list(libraries.items())[:-1]:
        shape = 1, sizes.kv_heads, 0, sizes.head_size
        print(f"| {name} | {largest_error(path, prompt, CHECKED_TOKENS, shape):.1e} |", flush=True)

    generators = {
        name: load(x, options.threads, MAX_LENGTH) for name, (load, x) in libraries.items()
    }
    print_times(timed_turns(generators, prompt, options.tokens, options.rounds))
    del generators

    cache = 2 * sizes.layers * sizes.kv_heads * MAX_LENGTH * sizes.head_size * 4
    print("\n| Process | Weights, MB | Cache | Imports | Peak | Ratio | Without the imports |")
    print("|---|--:|--:|--:|--:|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, (load, path) in libraries.items():
            job = pool.submit(peak_after_a_turn, load, path, options.threads, prompt)
            imported, peak = job.result()
            weights = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
            cells = [f"{size / MB:.0f}" for size in (weights, cache, imported, peak)]
            for ratio in ((peak - cache) / weights, (peak - imported - cache) / weights):
                verdict = ": met" if ratio <= MEMORY_TARGET else ": missed"
                cells.append(f"{ratio:.2f}{verdict if load is ferrule_generator else ''}")
            print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
