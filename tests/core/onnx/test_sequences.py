"""Sequences are values, and editing one does not cost its length."""

import random
import tracemalloc

import numpy as np
import onnxruntime
import pytest

import ferrule as fr
from ferrule.onnx._sequence import TensorSequence
from support.models import save_text_model


@pytest.mark.parametrize("length", [0, 1, 32, 33, 1500])
def test_every_version_keeps_what_a_list_would(length):
    draw = random.Random(length)
    versions = [(TensorSequence.of(range(length)), list(range(length)))]
    for step in range(4000):
        sequence, items = versions[-1] if step % 500 else draw.choice(versions)
        if items and draw.random() < (0.9 if step > 2000 else 0.1):
            at = draw.choice([0, len(items) - 1, draw.randrange(len(items))])
            assert sequence[at] == items[at]
            versions.append((sequence.erased(at), items[:at] + items[at + 1 :]))
        else:
            at = draw.choice([0, len(items), draw.randint(0, len(items))])
            versions.append((sequence.inserted(at, -step), [*items[:at], -step, *items[at:]]))
    for sequence, items in versions[::40]:
        assert (len(sequence), list(sequence)) == (len(items), items)


@pytest.mark.parametrize("position", [0, 25_000, 49_999])
def test_an_edit_copies_little_of_a_long_sequence(position):
    sequence = TensorSequence.of(range(50_000))
    tracemalloc.start()
    try:
        edited = sequence.inserted(position, -1).erased(position + 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert edited[position] == -1
    assert peak < 10_000  # A list would take 400,000 bytes.


def test_a_loop_leaves_the_sequence_that_it_starts_from(target, path):
    graph = """(int64[n] x, int64 count) => (before, after) <int64 first = {0}> {
        start = SplitToSequence<keepdims = 0>(x)
        end = Loop(count, , start) <body = step(int64 i, bool c, seq(int64) s) => (d, t) {
            d = Identity(c)
            unused = SequenceInsert(s, count)
            last = SequenceAt(unused, i)
            a = SequenceInsert(s, i)
            b = SequenceInsert(a, last, i)
            t = SequenceErase(b, first)
        }>
        before = ConcatFromSequence<axis = 0, new_axis = 1>(start)
        after = ConcatFromSequence<axis = 0, new_axis = 1>(end)
    }"""
    inputs = {"x": np.arange(100, 140), "count": np.array(70)}
    results = fr.onnx.load(save_text_model(path, graph)).run(inputs).values()
    expected = onnxruntime.InferenceSession(path).run(None, inputs)
    assert [y.tolist() for y in results] == [y.tolist() for y in expected]
