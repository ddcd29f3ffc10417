"""Norms and their kin compute in float32 inside, given float16 or bfloat16.

The inputs make the squares, sums or products in between too large for float16.
"""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import ferrule as fr

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(4, 8, 64, generator=GENERATOR) * 300 + torch.eye(8, 1) * 600
PER_CHANNEL, PER_FEATURE = (torch.randn(length, generator=GENERATOR) for length in (8, 64))
TENS = torch.full((4, 1024), 10.0)
LONG = torch.rand(70_000, generator=GENERATOR)

WITH_GRADIENTS = {
    "layer_norm": (lambda x, w: functional.layer_norm(x, (64,), w, w), X, PER_FEATURE),
    "rms_norm": (lambda x, w: functional.rms_norm(x, (64,), w, 1e-5), X, PER_FEATURE),
    "group_norm": (lambda x, w: functional.group_norm(x, 2, w, w), X, PER_CHANNEL),
    "instance_norm": (functional.instance_norm, X),
    "weight_norm": (lambda v, g: torch._weight_norm(v, g.view(8, 1), 0), X[0], PER_CHANNEL),
    "weight_norm, last": (lambda v, g: torch._weight_norm(v, g.view(1, 1, 64), 2), X, PER_FEATURE),
}
FORWARD_ONLY = {  # Torch's own gradients of some of these are rounded in between.
    "instance_norm, scaled": (lambda x, w: functional.instance_norm(x, weight=w), X, PER_CHANNEL),
    "batch_norm": (lambda x: functional.batch_norm(x, None, None, training=True), X),
    "var": (lambda x: x.var(-1), X / 4),
    "std_mean": (lambda x: torch.stack(torch.std_mean(x, -1)), X),
    "mean": (lambda x: x.mean(), LONG + 1),
    "vector_norm": (lambda x: torch.linalg.vector_norm(x, 3, -1), X),
    "normalize": (lambda x: functional.normalize(x, dim=-1), X),
    "softmax": (lambda x: x.softmax(0), torch.cat([LONG / 100, torch.ones(1) * 9])),
    "log_softmax": (lambda x: x.log_softmax(0), LONG / 100),
    "logsumexp": (lambda x: x.logsumexp(0), LONG[:1000] + 20),
    "mse_loss": (lambda x: functional.mse_loss(x, x.flip(0)), X / 4),
    "attention": (lambda x: functional.scaled_dot_product_attention(x, x, x), X[None]),
    "addmm, alpha": (lambda a: torch.addmm(a[:, :4], a, a.T, alpha=0.001), TENS),
    "addmm, beta": (lambda a: torch.addmm(a[:, :4], a, a.T, beta=-10_000), TENS),
    "addmm, a matrix added": (lambda a: torch.addmm(a[:, :4] * -4096, a, a.T), TENS),
    "addmv": (lambda a: torch.addmv(a[:, 0], a, a[0], alpha=0.001), TENS),
    "baddbmm": (lambda a: torch.baddbmm(a[:, :4], a[None], a.T[None], beta=0, alpha=0.001), TENS),
}
CASES = WITH_GRADIENTS | FORWARD_ONLY


def forward(inputs):
    return {name: CASES[name][0](*tensors) for name, tensors in inputs.items()}


def results(function, half, dtype, place):
    """Each case's output and gradients, from inputs that `half` holds exactly."""
    inputs = {
        name: [x.to(half).to(place, dtype).requires_grad_(name in WITH_GRADIENTS) for x in tensors]
        for name, (_, *tensors) in CASES.items()
    }
    outputs = function(inputs)
    tracked = [outputs[name] for name in WITH_GRADIENTS]
    weights = [LONG[: y.numel()].view(y.shape).to(half).to(y) for y in tracked]
    torch.autograd.backward(tracked, weights)
    return {
        name: [y.detach(), *(x.grad for x in inputs[name] if x.requires_grad)]
        for name, y in outputs.items()
    }


def errors(actual, expected):
    """Relative to each result's largest element, by the case's name and the result's position."""
    return {
        (name, position): ((x.cpu().double() - exact).abs().max() / exact.abs().max()).item()
        for name in CASES
        for position, (x, exact) in enumerate(zip(actual[name], expected[name], strict=True))
    }


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_results_match_float64(mode, half, npu, compiled):
    expected = results(forward, half, torch.float64, "cpu")
    if mode == "eager":
        with fr.fallback("allow"):  # The NPU has no kernels for half floats.
            actual = results(forward, half, half, npu)
    else:
        actual = results(compiled(forward, "cpu", fullgraph=True), half, half, "cpu")
    assert {x.dtype for tensors in actual.values() for x in tensors} == {half}
    # On CPU tensors, torch saves the statistics for a gradient as half floats: a second rounding.
    for (name, position), error in errors(actual, expected).items():
        roundings = 2 if position and mode == "compiled" else 1
        assert error <= roundings * torch.finfo(half).eps, (name, position)


@pytest.mark.parametrize(("shape", "dim"), [((3,), 0), ((3, 2, 4), 0), ((3, 2, 4), 2)])
def test_weight_norm_in_float32_needs_no_fallback(shape, dim, npu):
    def gradients(place):
        v = LONG[: torch.Size(shape).numel()].view(shape)
        v, g = (
            x.to(place, copy=True).requires_grad_()
            for x in (v, torch.norm_except_dim(v + 1, 2, dim))
        )
        y = torch._weight_norm(v, g, dim)
        return y, torch.autograd.grad(y.square().cos().sum(), (v, g))

    assert_close(gradients(npu), gradients("cpu"), check_device=False)
