"""Arithmetic on a model's symbolic lengths gives what onnxruntime computes."""

import math
import random

import numpy as np
import pytest

import ferrule as fr
from ferrule._base import sizes
from ferrule.onnx import _shape_arithmetic
from ferrule.onnx._ratios import Ratio
from support.models import save_text_model
from support.shape_programs import ShapeProgram
from support.symbolic_models import check, matrices


@pytest.mark.parametrize("factor", [0.5, 0.6, 0.7, 1 / 3, 1.1, 2.25, -0.3, 3])
def test_a_rounded_ratio_is_what_float32_gives(factor):
    numerator, denominator = float(np.float32(factor)).as_integer_ratio()
    for n in (*range(2000), *range(2**23 - 20, 2**23 + 20)):
        product, ratio = np.float32(n) * np.float32(factor), Ratio(n * numerator, denominator)
        found = [rounded(fr.float32) for rounded in (ratio.floor, ratio.ceil, ratio.truncated)]
        assert found == [math.floor(product), math.ceil(product), int(product)]


def test_the_bounds_of_an_old_clip_apply_to_a_length(path, target):
    graph = """(float[n] x) => (float[1] y) {
        shape = Shape(x)
        length = Cast<to = 1>(shape)
        y = Clip<min = 3.0, max = 6.0>(length)
    }"""
    assert check(save_text_model(path, graph, opset=10), matrices(4, 9, 2, 20)) == [1, 0, 0, 0]


def check_shape_program(seed):
    rng = random.Random(seed)
    shapes = [(rng.randint(4, 15), rng.randint(4, 15)) for _ in range(5)]
    shapes += [(n := rng.randint(2, 9), n), (rng.randint(1, 2), 5), (10, rng.randint(1, 2))]
    return check(ShapeProgram(seed).model(), matrices(*dict.fromkeys(shapes)))


def test_random_shape_arithmetic(target):
    runs = [n for seed in range(target._is_host, 40, 2) for n in check_shape_program(seed)]
    assert runs.count(0) > len(runs) / 5


def test_a_dropped_guard_is_caught(monkeypatch):
    """The fault takes a decision from the example, as a converter might by mistake."""
    monkeypatch.setitem(
        _shape_arithmetic._ELEMENTWISE, "Less", lambda *x: int.__lt__(*map(sizes.example, x))
    )
    with pytest.raises(AssertionError):
        list(map(check_shape_program, range(40)))
