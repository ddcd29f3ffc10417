"""ONNX nodes that become one composite op, compared with onnxruntime."""

import math
from fractions import Fraction

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule as fr
from support.arrays import assert_close, sample
from support.models import save_text_model

BOTH_WAYS = 'hidden_size = 4, direction = "bidirectional"'

# The op, the node, the shape of x, and the node's constants: a tuple is a shape.
NODES = [
    ("concat", "y = Concat <axis = -1> (x, x, c)", (2, 3), {"c": (2, 1)}),
    ("pad", 'y = Pad <mode = "reflect"> (x, p)', (3, 4), {"p": [2, -1, 1, 2]}),
    ("resize", 'y = Resize (x, "", "", s)', (1, 2, 6, 3), {"s": [1, 2, 3, 5]}),
    ("resize", 'y = Resize <mode = "linear"> (x, "", "", s)', (1, 2, 6, 3), {"s": [1, 2, 4, 7]}),
    ("group_norm", "y = InstanceNormalization (x, w, b)", (2, 3, 5), {"w": (3,), "b": (3,)}),
    ("var_mean", "z, m, y = LayerNormalization (x, w)", (2, 5), {"w": (5,)}),
    ("top_k", "y, i = TopK <largest = 0> (x, k)", (2, 9), {"k": [3]}),
    (
        "lstm_cell",
        f"y = LSTM <{BOTH_WAYS}> (x, w, r, b)",
        (3, 2, 5),
        {"w": (2, 16, 5), "r": (2, 16, 4), "b": (2, 32)},
    ),
    (
        "gru_cell",
        f"y = GRU <{BOTH_WAYS}, linear_before_reset = 1> (x, w, r, b)",
        (3, 2, 5),
        {"w": (2, 12, 5), "r": (2, 12, 4), "b": (2, 24)},
    ),
]


@pytest.mark.parametrize(("op", "node", "shape", "constants"), NODES, ids=[n[0] for n in NODES])
def test_a_node_reaches_the_plugins_kernel(
    op, node, shape, constants, tmp_path, site, built_plugins
):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} g (float{list(shape)} x) => (y) {{ {node} }}")
    for seed, (name, given) in enumerate(constants.items(), start=1):
        value = sample(given, seed=seed) / 2 if isinstance(given, tuple) else np.array(given)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.save(model, path := tmp_path / "model.onnx")
    feeds = {"x": sample(shape)}
    (expected,) = onnxruntime.InferenceSession(path).run(None, feeds)

    with fr.fallback("allow"), fr.profile() as profile:
        device = site.install(built_plugins / "composites.so")
        assert_close(fr.onnx.load(path, device=device).run(feeds)["y"], expected, "float32", 32)
    assert (op, "kernel") in [(record.op, record.route) for record in profile.records]


@pytest.mark.parametrize("scale", [1.5, 2.5, 3.5, 1.25])
@pytest.mark.parametrize("mode", ["half_pixel_symmetric", "tf_crop_and_resize"])
def test_nearest_resize_does_not_round_a_coordinate_of_0_up(mode, scale, tmp_path):
    graph = f"""(float[n] x) => (y) <float[2] roi = {{-0.75, 1}}, float[1] s = {{{scale}}}> {{
        y = Resize <coordinate_transformation_mode = "{mode}", nearest_mode = "ceil",
                    extrapolation_value = -1.0> (x, roi, s)
    }}"""
    model = fr.onnx.load(save_text_model(tmp_path / "m.onnx", graph))
    for old in range(2, 60):
        new, half = int(old * scale), Fraction(1, 2)
        if mode == "half_pixel_symmetric":
            offset = old * half * (1 - new / (old * Fraction(scale)))
            exact = [offset + (n + half) / Fraction(scale) - half for n in range(new)]
            expected = [min(max(math.ceil(x), 0), old - 1) for x in exact]
        else:
            exact = [
                (Fraction(7 * n, 4 * (new - 1)) - Fraction(3, 4)) * (old - 1) for n in range(new)
            ]
            expected = [math.ceil(x) if x >= 0 else -1 for x in exact]
        assert model.run({"x": np.arange(old, dtype=np.float32)})["y"].tolist() == expected
