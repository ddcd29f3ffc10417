"""The composite ops on a plugin that has kernels for them, and as decompositions."""

import json

import numpy as np
import pytest

import ferrule as fr
from ferrule._conform.declarations import typed_ops
from ferrule._conform.op_test import OpTest
from ferrule._conform.variants import variants
from ferrule._core import ops
from support import run_ferrule
from support.arrays import assert_close, sample
from support.symbolic import counted

DECODER_OPS = ["rms_norm", "rope", "sdpa", "silu", "gelu_tanh"]


@pytest.fixture
def composites(site, built_plugins):
    return site.install(built_plugins / "composites.so")


def on(device, arrays):
    return [None if x is None else fr.asarray(x, device=device) for x in arrays]


def test_every_kernel_of_the_plugin_conforms(composites):
    result = run_ferrule("conform", composites, "--only", "kernels", "--json", "-")
    cases = json.loads(result.stdout)["cases"]
    assert [case for case in cases if case["status"] != "passed"] == []
    assert {case["id"].split("/")[1] for case in cases if "kernels/" in case["id"]} >= {
        *DECODER_OPS,
        "quantized_matmul",
        "quantized_gather",
    }


def layer(x, cos, sin, lengths):
    x = fr.nn.rope(fr.nn.rms_norm(x), cos, sin)
    x = fr.nn.scaled_dot_product_attention(x, x, x, is_causal=True, window=3, lengths=lengths)
    return fr.nn.gelu(fr.nn.silu(x), approximate="tanh")


def test_a_compiled_graph_hands_the_plugin_each_composite_whole(composites):
    arrays = sample((2, 3, 5, 8)), *sample((2, 2, 3, 5, 4)), np.array([5, 4])
    expected = layer(*map(fr.asarray, arrays)).numpy()
    arrays = [fr.asarray(x, device=composites) for x in arrays]
    with fr.fallback("error"), fr.profile() as profiled:
        actual = fr.compile(layer)(*arrays)
    launches = [(record.op, record.route) for record in profiled.records]
    assert launches == [(op, "kernel") for op in DECODER_OPS]
    assert_close(actual, expected, "float32", 16)


@pytest.mark.parametrize("op", DECODER_OPS)
@pytest.mark.parametrize(
    ("device", "dtype"),
    [("npu", fr.float32), ("cpu", fr.float64), ("cpu", fr.float16), ("cpu", fr.bfloat16)],
    ids=str,
)
def test_a_decomposition_meets_the_oracle(op, device, dtype):
    (typed_op,) = typed_ops(op, [dtype])
    device = fr.empty(0, device=device).device
    with fr.disable_kernels(device, op), fr.fallback("error"), np.errstate(all="ignore"):
        for name, variant in variants(typed_op).items():
            if "large" not in name or dtype is fr.float32:
                test = OpTest(typed_op, variant, device)
                test.verify(test.run_and_synchronize(test.launch))


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize("queries", [1, 3])
def test_a_growing_cache_is_traced_once(device, queries):
    def step(q, cache, lengths):
        return ops.sdpa(q, cache, cache, None, None, lengths, scale=0.5, causal=1, window=6)

    compiled, traces = counted(step, dynamic={"cache": [2]})
    for keys in (5, 6, 11, 40):
        arrays = sample((2, 4, queries, 8)), sample((2, 2, keys, 8)), np.array([keys, keys - 2])
        actual = compiled(*(fr.asarray(x, device=device) for x in arrays))
        assert_close(actual, step(*map(fr.asarray, arrays)).numpy(), "float32", 16)
    assert len(traces) == 1


@pytest.mark.parametrize("spoiled", ["v", "bias"])
def test_checking_mode_passes_over_what_sdpa_leaves_unspecified(composites, spoiled):
    q, k, v, bias = sample((2, 4, 1, 8)), *sample((2, 2, 2, 9, 8)), sample((2, 4, 1, 9))
    (v[0, 1, 7] if spoiled == "v" else bias[0, 2:, :, 7])[...] = np.nan
    arrays = q, k, v, bias, None, np.array([5, 9])
    assert np.isfinite(ops.sdpa(*on("cpu", arrays), scale=0.3).numpy()).all()
    with fr.checking() as check:
        out = ops.sdpa(*on(composites, arrays), scale=0.3)
    assert check.calls == 1
    assert np.isnan(out.numpy()).any(axis=(2, 3)).tolist() == [[0, 0, 1, 1], [0, 0, 0, 0]]


def test_checking_mode_still_compares_the_other_queries(site, built_plugins, monkeypatch):
    monkeypatch.setenv("SEEDED_FAULT", "ignores-softcap")
    q, k, v = sample((2, 4, 1, 8)), *sample((2, 2, 2, 9, 8))
    v[0, :, 7] = np.nan
    arrays = on(site.install(built_plugins / "faulty.so"), (q, k, v, None, None, np.array([5, 9])))
    with pytest.raises(fr.MismatchError, match="differs in 32 of 64"), fr.checking():
        ops.sdpa(*arrays, scale=0.3, softcap=0.5)
