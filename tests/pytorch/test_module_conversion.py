"""`Module.to` and its kin keep each Parameter's identity, as they do for CUDA."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ferrule as fr
from support.networks import train


def tied_network():
    """With its batch of inputs and targets."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Embedding(6, 4), nn.LayerNorm(4), nn.Linear(4, 6))
    network[2].weight = network[0].weight
    return network, torch.randint(6, (5,)), torch.randint(6, (5,))


def saved_and_loaded(network, **options):
    torch.save(network, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False, **options)


def test_parameters_and_gradients_stay_the_same_objects(npu):
    network, inputs, _ = tied_network()
    network(inputs).square().sum().backward()
    tensors = [x for p in network.parameters() for x in (p, p.grad)]
    values = [x.detach().clone() for x in tensors]
    cpu = torch.device("cpu")
    steps = [
        (lambda: network.to(npu), npu, torch.float32),
        (network.cpu, cpu, torch.float32),
        (lambda: network.to(npu, torch.float64), npu, torch.float64),
        (lambda: network.to(torch.float32), npu, torch.float32),
        (network.half, npu, torch.float16),
        (lambda: network.to(cpu, torch.float32), cpu, torch.float32),
    ]
    for convert, place, dtype in steps:
        with fr.fallback("allow"):  # The NPU casts no other floats.
            convert()
        values = [x.to(dtype) for x in values]
        current = [x for p in network.parameters() for x in (p, p.grad)]
        assert list(map(id, current)) == list(map(id, tensors))
        assert {x.device for x in tensors} == {place}
        assert_close(tensors, values, check_device=False, atol=0, rtol=0)


def test_an_optimizer_made_earlier_trains_tied_weights(npu):
    def losses(place):
        network, inputs, targets = tied_network()
        optimizer = torch.optim.SGD(network.parameters(), 0.3)
        first = train(network, inputs, targets, optimizer, 1)
        middle = train(network.to(place), inputs.to(place), targets.to(place), optimizer, 3)
        return first + middle + train(network.cpu(), inputs, targets, optimizer, 2)

    assert losses(npu) == pytest.approx(losses("cpu"), abs=1e-5)


def test_hooks_and_attributes_stay(npu):
    layer, seen = nn.Linear(2, 1), []
    layer.weight.note = "frozen later"
    layer.weight.register_hook(lambda grad: grad * 3)
    layer.weight.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.tolist()))
    earlier = layer(torch.ones(2))  # Its graph holds the gradient accumulator for the CPU.
    earlier.backward()
    layer.to(npu)(torch.ones(2, device=npu)).backward()
    assert seen == [[[3, 3]], [[6, 6]]]
    assert layer.weight.note == "frozen later"


def test_assigning_data_moves_a_parameter(npu):
    p = nn.Parameter(torch.arange(3.0))
    p.data = p.data.to(npu)
    assert (p * p).device == npu
    p.data = p.data.cpu()
    assert p.detach().numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "make",
    [lambda: torch.eye(2).to_sparse(), lambda: torch.eye(2, device="meta")],
    ids=["sparse", "meta"],
)
def test_data_of_another_kind_is_refused(make, npu):
    for tensor, data in (make(), torch.eye(2, device=npu)), (torch.eye(2, device=npu), make()):
        with pytest.raises(RuntimeError, match="incompatible tensor type"):
            tensor.data = data


@pytest.mark.parametrize("moved", [False, True])
def test_lazy_modules(moved, npu):
    def result(place):
        torch.manual_seed(0)
        options = {} if moved else {"device": place}
        network = nn.Sequential(nn.LazyLinear(3, **options), nn.LazyBatchNorm1d(**options))
        weight = network[0].weight
        if moved:
            network.to(place).half().float().cpu()
        y = network.to(place)(torch.randn(4, 2).to(place))
        assert network[0].weight is weight
        return y, network.state_dict()

    assert_close(result(npu), result("cpu"), check_device=False)


@pytest.mark.parametrize("start", ["cpu", "meta"])
def test_to_empty_and_load_state_dict(start, npu):
    source, inputs, _ = tied_network()
    network = tied_network()[0].to(start).to_empty(device=npu)
    # Torch replaces the parameters that come from `meta`, whichever device they go to.
    assert (network[2].weight is network[0].weight) == (start == "cpu")
    before = list(network.parameters())
    network.load_state_dict(source.state_dict())
    assert list(map(id, network.parameters())) == list(map(id, before))
    assert_close(network(inputs.to(npu)).cpu(), source(inputs))


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, saved_and_loaded, lambda x: saved_and_loaded(x, map_location="cpu").to("npu")],
    ids=["deepcopy", "save", "save, and load on the CPU"],
)
def test_a_copy_keeps_its_weights_tied(duplicate, npu):
    network, inputs, _ = tied_network()
    expected = network(inputs)
    other = duplicate(network.to(npu))
    nn.init.zeros_(network[0].weight)
    assert other[2].weight is other[0].weight
    assert_close(other(inputs.to(npu)).cpu(), expected)


@torch.no_grad()
def test_a_compiled_module_follows_its_weights_there_and_back(npu, compiled):
    layer, x = nn.Linear(8, 8), torch.randn(2, 8)
    fast = compiled(layer)
    for place in ("cpu", npu, "cpu", npu, "cpu"):
        layer.to(place).weight.data[3, 5] += 1  # Through `.data`, the version stays the same.
        assert_close(fast(x.to(place)), layer(x.to(place)))


@pytest.mark.parametrize("convert", ["to the device", "to another dtype"])
@torch.no_grad()
def test_the_back_ends_copy_goes_with_the_old_data(convert, npu, compiled):
    def live():
        fr.synchronize("custom:npu")
        return fr.memory_stats("custom:npu").live

    layer = nn.Linear(512, 512)
    compiled(layer)(torch.ones(1, 512))
    before, size = live(), layer.weight.nbytes
    layer.to(npu if convert == "to the device" else torch.float16)
    moved = sum(p.nbytes for p in layer.parameters() if not p.is_cpu)
    assert live() <= before + moved - size
