"""Torch's attention, RMS norm and activations are composite ops. Torch's CPU is the oracle."""

import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import ferrule as fr


def tensors(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def ops_run(function, *args):
    with fr.profile() as profile:
        result = function(*args)
    return result, {total.op for total in profile.totals}


def attention(**options):
    return lambda *args: functional.scaled_dot_product_attention(*args, **options)


GROUPED = (2, 4, 5, 8), (2, 2, 5, 8), (2, 2, 5, 8)
HIDES_A_ROW = torch.ones(5, 5).tril(-1).bool()
BIAS = tensors((2, 1, 5, 5))[0].masked_fill(~HIDES_A_ROW, -math.inf)
ATTENTIONS = {
    "grouped": (attention(enable_gqa=True, scale=0.2), *tensors(*GROUPED)),
    "a mask": (attention(enable_gqa=True), *tensors(*GROUPED), HIDES_A_ROW),
    "a bias": (attention(enable_gqa=True), *tensors(*GROUPED), BIAS),
    "causal, few queries": (attention(is_causal=True), *tensors((1, 2, 3, 8), *[(1, 2, 5, 8)] * 2)),
    "causal, one query": (attention(is_causal=True), *tensors((1, 2, 1, 8), *[(1, 2, 5, 8)] * 2)),
    "causal, few keys": (attention(is_causal=True), *tensors((1, 2, 5, 8), *[(1, 2, 3, 8)] * 2)),
    "three axes": (attention(), *tensors((3, 5, 8), (3, 5, 8), (3, 5, 2)), HIDES_A_ROW),
}
OTHERS = {
    "rms_norm": (lambda x, w: functional.rms_norm(x, (8,), w), *tensors((3, 5, 8), (8,))),
    "silu": (functional.silu, *tensors((3, 8))),
    "gelu_tanh": (lambda x: functional.gelu(x, approximate="tanh"), *tensors((3, 8))),
}
IN_PARTS = {
    "a broadcast batch": (attention(), *tensors((2, 2, 5, 8), (1, 2, 5, 8), (1, 2, 5, 8))),
    "five axes": (attention(), *tensors(*[(2, 2, 2, 5, 8)] * 3)),
    "no keys": (attention(), *tensors((2, 2, 5, 8), (2, 2, 0, 8), (2, 2, 0, 8))),
    "a norm of two axes": (
        lambda x: functional.rms_norm(x.mT, (8, 5), eps=0.1),
        *tensors((3, 5, 8)),
    ),
    "a negative eps": (lambda x: functional.rms_norm(x + 5, (8,), eps=-0.5), *tensors((3, 8))),
    "a norm of nothing": (lambda x: functional.rms_norm(x, (8,)), *tensors((0, 8))),
}
CASES = ATTENTIONS | OTHERS | IN_PARTS


def with_gradients(function, inputs, device="cpu"):
    inputs = [x.detach().to(device) for x in inputs]
    leaves = [x.requires_grad_() for x in inputs[:3]]
    y = function(*inputs)
    gradients = torch.autograd.grad(y, leaves, tensors(y.shape)[0].to(device))
    return [x.cpu() for x in (y, *gradients)]


@pytest.mark.parametrize("name", [*ATTENTIONS, "rms_norm"])
def test_a_compiled_call_computes_nothing_for_gradients(compiled, name):
    function, *inputs = CASES[name]
    result, ops = ops_run(compiled(function, "cpu"), *inputs)
    assert_close(result, function(*inputs))
    assert (name if name in OTHERS else "sdpa") in ops
    assert not ops & {"matmul", "max", "sum"}


@pytest.mark.parametrize("name", CASES)
def test_the_device_gives_torchs_results_and_gradients(npu, name):
    function, *inputs = CASES[name]
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            assert_close(function(*[x.to(npu) for x in inputs]).cpu(), function(*inputs))
    assert_close(with_gradients(function, inputs, npu), with_gradients(function, inputs))


@pytest.mark.parametrize("name", ["a mask", "causal, few queries", "rms_norm"])
def test_compiled_gradients_on_the_device(npu, compiled, name):
    function, *inputs = CASES[name]
    assert_close(with_gradients(compiled(function), inputs, npu), with_gradients(function, inputs))


@pytest.mark.parametrize(("name", "op"), [("a mask", "sdpa"), *zip(OTHERS, OTHERS, strict=True)])
def test_the_device_calls_the_composite_op(npu, name, op):
    function, *inputs = CASES[name]
    with fr.profile() as profile:
        function(*[x.to(npu) for x in inputs])
    assert op in str(profile)


def test_a_nan_is_not_taken_for_a_masked_row(npu):
    function, q, *others = CASES["a mask"]
    q = q.clone()
    q[0, 0, 2, 0] = math.nan
    result = function(*[x.to(npu) for x in (q, *others)]).cpu()
    assert result.isnan().any(-1).nonzero().tolist() == [[0, 0, 2]]


@pytest.mark.parametrize("name", ["three axes", "rms_norm"])
def test_second_and_forward_derivatives_on_the_device(npu, name):
    function, x, *others = CASES[name]

    def derivatives(device):
        def f(x):
            return function(x, *[other.to(device) for other in others]).square().sum()

        leaf = x.detach().to(device).requires_grad_()
        (first,) = torch.autograd.grad(f(leaf), leaf, create_graph=True)
        (second,) = torch.autograd.grad(first.square().sum(), leaf)
        with torch.autograd.forward_ad.dual_level(), fr.fallback("allow"):  # For zero tangents.
            dual = torch.autograd.forward_ad.make_dual(x.to(device), x.to(device) + 1)
            tangent = torch.autograd.forward_ad.unpack_dual(f(dual)).tangent
        return second.cpu(), tangent.cpu()

    assert_close(derivatives(npu), derivatives("cpu"), rtol=1e-4, atol=1e-4)


class WrittenOut(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.eps, self.scale = 1e-6, 8**-0.5
        self.register_buffer("weight", torch.arange(8.0) / 8)

    def forward(self, x):
        x = self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps))
        return (x @ x.mT * self.scale).softmax(-1) @ x


def test_a_modules_floats_are_constants_until_they_change(compiled):
    model, stats = WrittenOut(), torch._dynamo.utils.counters["stats"]
    fast, before = compiled(model, "cpu", dynamic=True), stats["unique_graphs"]
    for length, eps, graphs in [(5, 1e-6, 1), (7, 1e-6, 1), (7, 0.5, 2), (6, 2.0, 2), (5, 3.0, 2)]:
        model.eps, (x,) = eps, tensors((2, 3, length, 8))
        result, ops = ops_run(fast, x)
        assert_close(result, model(x))
        assert stats["unique_graphs"] - before == graphs
        assert "softmax" not in ops
        assert ("rms_norm" in ops) == (graphs == 1)
