"""Attention in a float16 model fuses: in float32 on the CPU, or as a half-precision engine op."""

import numpy as np
import onnxruntime
import pytest

import ferrule as fr
from support.arrays import assert_close, sample
from support.models import save_text_model

SCORES = (
    "t = Transpose<perm = [0, 1, 3, 2]>(keys) p = MatMul(q, t) s = Div(p, two) m = Add(s, mask)"
)
WEIGHTS = {
    "plain": "w = Softmax(m)",
    "in float32": "a = Cast<to = 1>(m) b = Softmax(a) w = Cast<to = 10>(b)",
    "without NaN": "a = Softmax(m) b = IsNaN(a) w = Where(b, zero, a)",
}
PLAIN = "keys = Identity(k) values = Identity(v)", 4
GROUPED = (
    """a5 = Unsqueeze(k, third) b5 = Expand(a5, repeats) keys = Reshape(b5, heads)
    c5 = Unsqueeze(v, third) d5 = Expand(c5, repeats) values = Reshape(d5, heads)""",
    2,
)


def saved(path, weights, layout):
    """The model's path, and inputs whose scores are large."""
    nodes, groups = layout
    shapes = {"q": (2, 4, 3, 8), "k": (2, groups, 5, 8), "v": (2, groups, 5, 8), "mask": (3, 5)}
    inputs = ", ".join(f"float16{list(shape)} {name}" for name, shape in shapes.items())
    text = f"""({inputs}) => (y)
        <float wide_two = {{2}}, float wide_zero = {{0}}, int64[1] third = {{2}},
         int64[5] repeats = {{1, 1, 2, 1, 1}}, int64[4] heads = {{2, 4, 5, 8}}> {{
        two = Cast<to = 10>(wide_two) zero = Cast<to = 10>(wide_zero)
        {nodes} {SCORES} {WEIGHTS[weights]} y = MatMul(w, values) }}"""
    feeds = {name: sample(x, "float16", seed) for seed, (name, x) in enumerate(shapes.items())}
    return save_text_model(path, text), feeds


@pytest.mark.parametrize("layout", [PLAIN, GROUPED], ids=["plain", "grouped"])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_it_fuses_on_the_cpu(path, weights, layout):
    path, feeds = saved(path, weights, layout)
    model = fr.onnx.load(path, "cpu")
    fused = "attention" if layout is PLAIN and weights != "without NaN" else "sdpa"
    assert [node.op for node in model.explain(feeds).nodes if node.op != "cast"] == [fused]
    (expected,) = onnxruntime.InferenceSession(path).run(None, feeds)
    assert_close(model.run(feeds)["y"], expected, "float16", 2)


def test_scores_beyond_float16_are_right_on_the_cpu(path):
    path, feeds = saved(path, "plain", PLAIN)
    feeds |= {name: feeds[name] * np.float16(100) for name in "qk"}
    best = (feeds["q"].astype(float) @ feeds["k"].astype(float).mT).argmax(-1, keepdims=True)
    for disabled in ((), ["attention"]):
        y = fr.onnx.load(path, "cpu", disable_passes=disabled).run(feeds)["y"]
        assert_close(y, np.take_along_axis(feeds["v"], best, 2), "float16", 1)


# The engine computes nothing, since only what it is offered matters.
ENGINE = """
#include <ferrule/engine.h>
#include <ferrule/kernels/fused_kernel.h>
#include <ferrule/kernels/matmul_kernel.h>
#include <ferrule/kernels/norm_kernel.h>
#include <ferrule/kernels/sdpa_kernel.h>

static void declare(FrRegistry* registry) {
  static const FrDType halves[] = {FR_FLOAT16, 0};
  static const FrDType both[] = {FR_FLOAT16, FR_FLOAT32, 0};
  FR_ADD_ENGINE_OP(registry, matmul, halves);
  FR_ADD_ENGINE_OP(registry, FUSED, halves);
  fr_registry_add(registry, "cast", 0, both, 0, NULL, NULL);
}
static FrCode compile(const FrGraph* graph, FrProgram** program, FrError* error) {
  *program = NULL;
  return FR_OK;
}
static FrCode run(FrProgram* program, const FrCall* call, FrError* error) { return FR_OK; }
static void destroy(FrDevice* device, FrProgram* program) {}
static FrEngine engine = {FR_ENGINE_SIZE, "half", declare, NULL, compile, run, destroy};
static const void* find(const char* name, uint32_t version) {
  return strcmp(name, FR_ENGINE_EXTENSION) == 0 ? &engine : NULL;
}
"""


@pytest.mark.parametrize("op", ["attention", "sdpa"])
def test_an_engine_gets_it_in_float16(site, path, op):
    device = site.install_level0("table.get_extension = find", code=ENGINE.replace("FUSED", op))
    for weights in list(WEIGHTS)[: 3 if op == "sdpa" else 2]:
        _, feeds = saved(path, weights, PLAIN)
        with fr.fallback("allow"):
            (node,) = fr.onnx.load(path, device).explain(feeds).nodes
        assert (node.op, node.route) == (op, "engine")
        assert ": float16[" in node.text


def test_an_engine_gets_an_rms_norm_without_its_float32_round_trip(site):
    def norm(x, weight):
        wide = fr.astype(x, fr.float32)
        scaled = wide * (1 / fr.sqrt(fr.mean(wide**2, axis=-1, keepdims=True) + 1e-5))
        return weight * fr.astype(scaled, x.dtype)

    code = ENGINE.replace("FUSED", "rms_norm").replace('"cast"', '"multiply"')
    device = site.install_level0("table.get_extension = find", code=code)
    arrays = [fr.empty(shape, dtype=fr.float16, device=device) for shape in ((2, 8), (8,))]
    (node,) = fr.compile(norm).explain(*arrays).nodes
    assert node.text.endswith("float16[2,8] = rms_norm(x, weight, eps=1e-05)")


ATTENTION_KERNEL = """
#include <ferrule/kernels/fused_kernel.h>

FrCode fr_attention_kernel(const FrCall* call, FrError* error) { return FR_OK; }

static void register_kernels(FrRegistry* registry) {
  static const FrDType halves[] = {FR_FLOAT16, 0};
  FR_ADD_KERNEL(registry, attention, halves, FR_STRIDED_INPUTS);
}
"""


def test_grouped_heads_reach_a_float16_attention_kernel_unrepeated(site):
    device = site.install_level0("table.register_kernels = register_kernels", code=ATTENTION_KERNEL)
    q, kv = (fr.empty((2, heads, 3, 8), dtype=fr.float16, device=device) for heads in (4, 2))
    attend = fr.compile(fr.nn.scaled_dot_product_attention)
    (node,) = attend.explain(q, kv, kv, enable_gqa=True).nodes
    assert (node.op, node.route) == ("attention", "kernel")
    assert "float16[2,2,6,8]" in node.text
