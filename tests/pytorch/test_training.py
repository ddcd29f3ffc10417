"""Whole networks learn on the NPU as they do on the CPU, with no fallback."""

import functools

import pytest
import torch

import ferrule as fr
from support.networks import cnn, train, transformer

RECIPES = {
    cnn: lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, weight_decay=1e-3),
    transformer: lambda weights: torch.optim.AdamW(weights, 0.01),
}


@functools.cache
def trained_on_the_cpu(make):
    network, inputs, targets = make()
    return network, train(network, inputs, targets, RECIPES[make](network.parameters()), 20)


@pytest.mark.parametrize("mode", ["eager", "compiled", "compiled on the device"])
@pytest.mark.parametrize("make", RECIPES)
def test_losses_match_the_cpus(make, mode, npu, compiled):
    reference, expected = trained_on_the_cpu(make)
    assert expected[-1] < expected[0] * 0.9

    network, inputs, targets = (x if mode == "compiled" else x.to(npu) for x in make())
    runner = network if mode == "eager" else compiled(network, fullgraph=True)
    with fr.profile() as profile:
        actual = train(runner, inputs, targets, RECIPES[make](network.parameters()), 20)
    assert actual == pytest.approx(expected, abs=1e-3)
    places = {record.device for record in profile.records if record.route != "transfer"}
    assert "custom:npu:0" in places
    for ours, theirs in zip(network.buffers(), reference.buffers(), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, atol=1e-3, rtol=0)
