"""Chat with a language model on any device, and see how many tokens a second it gives.

    python docs/chat.py smollm2 --device custom:npu

docs/using/language-models.md says how to make that folder.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

import ferrule as fr


def likeliest_next(decoder: fr.onnx.StatefulModel, tokens: list[int]) -> int:
    total = decoder.length + len(tokens)
    feeds = {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(decoder.length, total)[None],
    }
    logits = decoder.run({x.name: feeds[x.name] for x in decoder.inputs})["logits"]
    return int(fr.argmax(logits[0, -1]))


def generate(decoder: fr.onnx.StatefulModel, prompt: list[int], most: int) -> Iterator[int]:
    for _ in range(most):
        prompt = [likeliest_next(decoder, prompt)]
        yield prompt[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Type a message on each line. Ctrl-D ends it.")
    parser.add_argument("folder", type=Path, help="has model.onnx and the tokenizer's files")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--max-length", type=int, default=2048, help="of the whole conversation")
    parser.add_argument("--max-reply", type=int, default=256, help="in tokens")
    options = parser.parse_args()
    if options.max_reply < 1:
        parser.error("--max-reply must be at least 1")

    model = fr.onnx.load(options.folder / "model.onnx", device=options.device)
    decoder = model.with_state(max_length=options.max_length)
    tokenizer = AutoTokenizer.from_pretrained(options.folder, local_files_only=True)
    messages: list[dict[str, str]] = []
    held: list[int] = []  # The tokens in the KV cache.
    print("> ", end="", flush=True)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        tokens = tokenizer.encode(text, add_special_tokens=False)
        # The cache keeps the start of the conversation, as far as its tokens are unchanged.
        same = [old == new for old, new in zip(held, tokens[:-1], strict=False)]
        decoder.truncate([*same, False].index(False))
        prompt, reply, shown, times = tokens[decoder.length :], [], "", [time.perf_counter()]
        room = max(options.max_length - len(tokens), 1)
        for token in generate(decoder, prompt, min(options.max_reply, room)):
            reply.append(token)
            times.append(time.perf_counter())
            if token == tokenizer.eos_token_id:
                break
            so_far = str(tokenizer.decode(reply)).rstrip("\ufffd")  # Its last character may be cut.
            print(so_far[len(shown) :], end="", flush=True)
            shown = so_far
        held = tokens + reply[:-1]
        messages.append({"role": "assistant", "content": shown})
        first, *others = np.diff(times)
        speed = f", then {1 / np.median(others):.1f} tokens a second" if others else ""
        print(f"\n[{len(prompt)} tokens of prompt in {first:.2f} s{speed} on {model.device}]")
        print("> ", end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except fr.FerruleError as error:
        sys.exit(f"error: {error}")
