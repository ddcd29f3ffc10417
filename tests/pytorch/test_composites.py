"""ATen ops that become one composite op, compared with torch's CPU kernels."""

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ferrule as fr


def images(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_nearest_upsampling_picks_the_cpus_elements(npu):
    """From 14 to 46 and 26 to 22, float32 puts a source just below the whole number that it is."""
    sizes = itertools.product([1, 3, 14, 26], [{"size": n} for n in (1, 6, 22, 46)])
    scales = itertools.product([5, 10], [{"scale_factor": s} for s in (0.3, 0.5, 1.7, 2, 3)])
    for length, how in (*sizes, *scales):
        x = images(1, 2, length, length)
        expected = functional.interpolate(x, **how)
        assert torch.equal(functional.interpolate(x.to(npu), **how).cpu(), expected), (length, how)


@pytest.mark.parametrize("mode", ["linear", "bilinear", "trilinear"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_linear_upsampling(npu, mode, align_corners):
    x = images(2, 2, *(5, 4, 6)[: ["linear", "bilinear", "trilinear"].index(mode) + 1])
    for how in [{"size": n} for n in (1, 4, 9)] + [{"scale_factor": s} for s in (0.5, 1.7, 2)]:
        how |= {"mode": mode, "align_corners": align_corners}
        expected = functional.interpolate(x, **how)
        assert_close(functional.interpolate(x.to(npu), **how).cpu(), expected)


@pytest.mark.parametrize(("mode", "rank"), [("nearest", 1), ("nearest", 2), ("bilinear", 2)])
def test_upsampling_an_empty_batch(npu, mode, rank):
    x = torch.empty(0, 3, *[4] * rank, device=npu)
    assert functional.interpolate(x, scale_factor=2, mode=mode).shape == (0, 3, *[8] * rank)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate"])
@pytest.mark.parametrize("widths", [(1, 2, 0, 3), (-3, 4, 2, -1), (0, 0, 0, 0)])
def test_padding_and_its_gradient(npu, mode, widths):
    def run(place):
        x = images(2, 3, 4, 5).to(place).requires_grad_()
        y = functional.pad(x, widths, mode, 1.5 if mode == "constant" else None)
        with fr.fallback("allow" if mode == "replicate" else "error"):
            return y, torch.autograd.grad(y, x, images(*y.shape).to(place))

    assert_close(run(npu), run("cpu"), check_device=False)


@pytest.mark.parametrize(("kind", "op"), [(nn.LSTM, "lstm_cell"), (nn.GRU, "gru_cell")])
@torch.no_grad()
def test_a_step_of_inference_is_one_cell(npu, kind, op):
    layer, x = kind(3, 4), images(5, 2, 3)
    expected = layer(x)
    with fr.profile() as profile:
        assert_close(layer.to(npu)(x.to(npu)), expected, check_device=False)
    assert [record.op for record in profile.records].count(op) == 5


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])
@torch.no_grad()
def test_a_cell_keeps_its_forward_derivative(npu, kind):
    cell, x = kind(3, 4), images(2, 3)
    expected = torch.func.jvp(cell, (x,), (x,))
    with fr.fallback("allow"):
        actual = torch.func.jvp(cell.to(npu), (x.to(npu),), (x.to(npu),))
    assert_close(actual, expected, check_device=False)


def decoder_stage(x):
    smooth = functional.interpolate(x, scale_factor=2, mode="bilinear")
    blocky = functional.interpolate(x, size=smooth.shape[2:])
    y = functional.pad(torch.cat([smooth, blocky], dim=1), (1, 1, 1, 1), "reflect")
    y = functional.group_norm(y, 2)
    return y.var(-1), y.topk(2).values, functional.interpolate(x, scale_factor=1.7, mode="bilinear")


def test_a_compiled_graph_keeps_the_composites_at_any_size(compiled):
    f = compiled(decoder_stage, device="cpu", dynamic=True)
    for shape in [(2, 3, 4, 5), (2, 3, 7, 6)]:
        with fr.profile() as profile:
            assert_close(f(images(*shape)), decoder_stage(images(*shape)))
        kernels = [record.op for record in profile.records if record.route == "kernel"]
        assert kernels.count("resize") == 2
        assert {"group_norm", "var_mean", "top_k"} <= set(kernels)


def test_compiled_upsampling_keeps_its_layout_and_its_gradient(compiled):
    def f(x):
        return functional.interpolate(x, scale_factor=2.0)

    x = images(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_close(compiled(f)(x), f(x), check_stride=True)
    (gradient,) = torch.autograd.grad(compiled(f)(x.requires_grad_()).sum(), x)
    assert_close(gradient, torch.full_like(x, 4))
