"""docs/chat.py and the manual's loop give the replies that onnxruntime would."""

import io
import re
import runpy
import shutil
import sys

import numpy as np
import onnxruntime
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from support import ROOT
from support.builder_decoders import FAMILIES

LLAMA = FAMILIES["llama"]


def greedy(tokens, count):
    """With no cache: each token is computed from the whole text."""
    session, tokens = onnxruntime.InferenceSession(LLAMA.path), list(tokens)
    for _ in range(count):
        feeds = LLAMA.prompt(len(tokens)) | {"input_ids": np.array([tokens])}
        tokens.append(int(session.run(["logits"], feeds)[0][0, -1].argmax()))
    return tokens[-count:]


def words(tokens):
    return " ".join(f"w{token}" for token in tokens)


@pytest.fixture
def folder(tmp_path):
    """The small Llama, whose token N is the word wN."""
    shutil.copytree(LLAMA.path.parent, tmp_path / "smollm2")
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(LLAMA.vocabulary)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{% for message in messages %}w1 {{ message.content }} {% endfor %}w1"
    saved = PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template)
    saved.save_pretrained(tmp_path / "smollm2")
    return tmp_path / "smollm2"


def chat(monkeypatch, typed, *arguments):
    monkeypatch.setattr(sys, "argv", ["chat.py", *map(str, arguments)])
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    runpy.run_path(str(ROOT / "docs/chat.py"), run_name="__main__")


@pytest.mark.parametrize("device", ["cpu", "custom:npu"])
def test_two_turns(device, folder, monkeypatch, capsys):
    chat(monkeypatch, "w5 w6 w7\nw9\n", folder, "--device", device, "--max-reply", 4)
    first = greedy([1, 5, 6, 7, 1], 4)
    second = greedy([1, 5, 6, 7, 1, *first, 1, 9, 1], 4)
    turns = re.findall(r"> (.*)\n\[(\d+) tokens of .* tokens a second on ", capsys.readouterr().out)
    assert turns == [(words(first), "5"), (words(second), "4")]


def test_a_conversation_that_is_too_long_ends_with_a_message(folder, monkeypatch):
    with pytest.raises(SystemExit, match=r"error: .* max_length of 4"):
        chat(monkeypatch, "w5 w6 w7\n", folder, "--max-length", 4)


def test_the_loop_in_the_manual(folder, monkeypatch):
    page = (ROOT / "docs/using/language-models.md").read_text()
    (code,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(folder.parent)
    exec(code.replace("4093", "93"), scope := {})  # The small model has fewer words.
    assert scope["tokens"] == greedy([1, 93, 198], 20)[-1:]
