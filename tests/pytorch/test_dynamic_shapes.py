"""One trace serves every shape that one of torch's graphs does, and gives what eager torch does."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ferrule as fr
from ferrule.torch._compile.interpreter import Interpreter
from support import networks

SHAPES = [(5, 7), (9, 4), (6, 6), (2, 2), (3, 11)]


@pytest.fixture
def traces(monkeypatch):
    """The FX graph of each trace."""
    graphs, run = [], Interpreter.run

    def counted(self, *arguments):
        graphs.append(self._module)
        return run(self, *arguments)

    monkeypatch.setattr(Interpreter, "run", counted)
    torch.manual_seed(0)
    return graphs


def with_gradient(function, x):
    x = x.detach().requires_grad_()
    torch.manual_seed(1)
    y = function(x)
    return y, torch.autograd.grad(y.sin().sum(), x)


@pytest.mark.parametrize("device", ["cpu", "custom:npu"])
@pytest.mark.parametrize(("how", "count"), [("dynamic", 1), ("marked", 1), ("automatic", 2)])
def test_each_way_to_ask_for_dynamic_shapes(how, count, device, compiled, traces):
    def program(x):
        return (x @ x.T).softmax(1).flatten()[1:] / x.shape[1]

    fast = compiled(program, device, dynamic=how == "dynamic" or None)
    for shape in SHAPES:
        x = torch.randn(shape)
        if how == "marked":
            torch._dynamo.mark_dynamic(x, [0, 1])
        assert_close(fast(x), program(x))
    assert len(traces) == count


def test_lengths_0_and_1_and_equal_lengths(compiled):
    def program(x):
        return torch.cat([x[2:], x * 2]).sum(1), x[1:].T + 1, x[:, :3].cumsum(0)

    fast = compiled(program, dynamic=True)
    for shape in [(4, 4), (6, 6), (5, 7), (3, 2), (2, 3), (3, 3), (1, 5), (0, 5), (1, 2), (8, 8)]:
        x = torch.randn(shape)
        assert_close(fast(x), program(x))


def test_derived_lengths_that_reach_0_and_1(compiled):
    def program(x):
        n = x.shape[0]
        return torch.arange(n // 3) * x.sum(), x.new_ones(torch.sym_max(n - 4, 2), n % 4 + 2)

    fast = compiled(program, dynamic=True)
    for length in (9, 13, 3, 2, 5, 6, 7, 20):
        x = torch.randn(length)
        assert_close(fast(x), program(x))


def test_an_unbacked_length_is_checked_at_each_call(compiled):
    def program(x):
        torch._check(x.shape[0] % 6 != 3)
        return (x * 2).sum(0)

    def call(length):
        torch._dynamo.decorators.mark_unbacked(x := torch.randn(length, 3), 0)
        return fast(x), (x * 2).sum(0)

    fast = compiled(program, fullgraph=True)
    for length in (5, 1, 0, 8, 2):
        assert_close(*call(length))
    with pytest.raises(RuntimeError, match="assertion failed"):
        call(9)


def test_sizes_and_strides_come_back_for_each_call(compiled, traces):
    def program(x):
        rows, columns = x.shape
        return (x + 1).T, x.sum(0).expand(rows, -1), rows * columns // 2, rows / columns

    fast = compiled(program, dynamic=True)
    for shape in SHAPES:
        x = torch.randn(shape)
        actual, expected = fast(x), program(x)
        assert_close(actual[:2], expected[:2], check_stride=True)
        assert [(type(n), n) for n in actual[2:]] == [(type(n), n) for n in expected[2:]]
    assert len(traces) == 1


def test_an_integer_argument(compiled, traces):
    def program(x, n):
        return (x * n + torch.arange(n, n + 4)).masked_fill(x * 9 > n, n).repeat(n)

    fast, x = compiled(program, dynamic=True), torch.rand(4)
    for n in (3, 5, 2, 8):
        assert_close(fast(x, n), program(x, n))
    assert len(traces) == 1


@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: x[2:, 1:-1], lambda x: x[::2, ::3], lambda x: x[0].expand(5, -1)],
    ids=["transposed", "cropped", "stepped", "broadcast"],
)
def test_inputs_that_are_not_contiguous(view, compiled, traces):
    def program(x):
        return x.reshape(-1) * 2, x.exp().sum(0)

    fast = compiled(program, dynamic=True)
    for shape in [(8, 19), (11, 12), (14, 14), (6, 25)]:
        x = view(torch.randn(shape))
        assert_close(fast(x), program(x))
    assert len(traces) == len(set(traces)) <= 2


@pytest.mark.parametrize("on_device", [False, True])
def test_a_mutated_input(on_device, compiled, traces, npu):
    def program(x):
        x[:, -1].add_(x.shape[0])
        return x.mul_(2).sum(1)

    fast = compiled(program, dynamic=True)
    for shape in SHAPES:
        theirs = torch.randn(shape)
        ours = theirs.to(npu if on_device else "cpu", copy=True)
        assert_close((fast(ours).cpu(), ours.cpu()), (program(theirs), theirs))
    assert len(traces) == 1


@pytest.mark.parametrize("training", [False, True])
def test_outputs_that_are_views(training, compiled):
    def program(x):
        y, last = x * 2, x.shape[0] - 1
        return x[last], x[:, last // 2 :].T, y[last], y[1:last]

    fast = compiled(program, dynamic=True)
    for start, rows, columns in [(0, 5, 7), (0, 6, 4), (3, 7, 5), (9, 4, 8)]:
        whole = torch.randn(start + rows * columns, requires_grad=training)
        x = (whole * 1)[start:].view(rows, columns)
        actual, expected = fast(x), program(x)
        assert_close(actual, expected, check_stride=True)
        assert actual[0].data_ptr() == x[-1].data_ptr()
        if training:
            totals = [sum(y.sin().sum() for y in results) for results in (actual, expected)]
            assert_close(*[torch.autograd.grad(y, whole, retain_graph=True) for y in totals])


def test_fallback_gets_each_calls_sizes_and_strides(compiled, traces):
    def program(x):
        rows, columns = x.shape
        y = torch.cummax(x.T * 2, 0).values
        return y, torch.kthvalue(x, columns - 1).values, torch.randperm(rows + columns)

    fast = compiled(program, dynamic=True)
    for shape in [(5, 7), (9, 4), (6, 6), (3, 11)]:
        x, results = torch.randn(shape), []
        for function in (fast, program):
            torch.manual_seed(1)
            with fr.fallback("allow"):
                results.append(function(x))
        assert_close(*results)
    assert len(traces) == 1


def resized(x):
    x = x[None, None]
    larger = functional.interpolate(x, scale_factor=1.5)
    return larger.sum() / 9 + functional.interpolate(x, (4, 5), mode="bilinear", align_corners=True)


TRAINED = {
    "dropout": lambda x: functional.dropout(x.T, 0.5),
    "floats of sizes": lambda x: x / math.sqrt(x.shape[0]) + x * (1 / x.numel()) * x.shape[1],
    "statistics": lambda x: x.var(0) + functional.mse_loss(x, x.cos()) + x.mean(),
    "group norm": lambda x: functional.group_norm(torch.stack([x, x * x])[None], 1),
    "resizing": resized,
}


@pytest.mark.parametrize("name", TRAINED)
def test_forward_and_backward_are_each_traced_once(name, compiled, traces):
    fast = compiled(TRAINED[name], dynamic=True)
    for shape in [(5, 7), (9, 6), (6, 6), (7, 11)]:
        x = torch.randn(shape)
        actual, expected = with_gradient(fast, x), with_gradient(TRAINED[name], x)
        assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert len(traces) == 2


def test_a_size_that_must_be_a_plain_number_retraces(compiled, traces):
    def program(x):
        return functional.leaky_relu(x, 1 / x.shape[0]).flatten()[: int(x.shape[0] * 0.7) + 2]

    fast = compiled(program, dynamic=True)
    for shape in [(5, 7), (10, 4), (5, 9), (30, 3)]:
        x = torch.randn(shape)
        assert_close(fast(x), program(x))
    assert len(traces) == 3


FLOAT_STEPS = {
    "remainder": lambda x, n: x * (n % 2.5) + x * x * (n / 2 % 2),
    "remainders combined": lambda x, n: x * -(n % 0.75) + x * (n % 2.5 * (n % 1.5)),
    "remainder of a product": lambda x, n: x * (n * 0.7 * 10 % 1),
    "quotient": lambda x, n: x * (n // 0.3),
    "truncated": lambda x, n: x * (int(n * 0.7 * 10) + 1),
    "a length rounded up": lambda x, n: x.sum().expand(math.ceil(n * 0.1 * 3)) * 2,
    "a length truncated": lambda x, n: x.repeat(50)[: int(n / 10 * 0.7 * 100) + n].cos(),
}


@pytest.mark.parametrize("name", FLOAT_STEPS)
def test_floats_of_sizes_round_as_in_python(name, compiled):
    def program(x):
        return FLOAT_STEPS[name](x, x.shape[0])

    fast = compiled(program, dynamic=True)
    for n in (6, 7, 8, 10):
        x = torch.randn(n)
        actual, expected = with_gradient(fast, x), with_gradient(program, x)
        assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def cnn():
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 6, 3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 5)),
    )
    shapes = [(4, 3, 12, 16), (6, 3, 20, 12), (2, 3, 16, 16), (5, 3, 24, 28)]
    return network, [(torch.randn(shape), torch.randint(5, shape[:1])) for shape in shapes]


def transformer():
    shapes = [(3, 5), (4, 6), (7, 3), (2, 2), (5, 5)]
    network = networks.transformer()[0]
    return network, [(torch.randint(20, shape), torch.randint(20, shape)) for shape in shapes]


@pytest.mark.parametrize(("make", "on_device"), [(cnn, False), (transformer, True)])
def test_training_on_batches_of_changing_shapes(make, on_device, compiled, traces, npu):
    def losses(network, runner, place):
        optimizer = torch.optim.SGD(network.parameters(), 0.1)
        return [
            networks.train(runner, x.to(place), targets.to(place), optimizer, 2)
            for x, targets in batches
        ]

    reference, batches = make()
    network = copy.deepcopy(reference).to(place := npu if on_device else "cpu")
    actual = losses(network, compiled(network, dynamic=True, fullgraph=True), place)
    assert_close(actual, losses(reference, reference, "cpu"), atol=1e-4, rtol=1e-4)
    state = {name: x.cpu() for name, x in network.state_dict().items()}
    assert_close(state, dict(reference.state_dict()), atol=1e-4, rtol=1e-4)
    assert len(traces) == 2


@torch.no_grad()
def test_inference_with_frozen_weights(compiled, traces):
    network, batches = cnn()
    fast = compiled(network.eval(), dynamic=True)
    for x, _ in batches:
        assert_close(fast(x), network(x))
    assert len(traces) == 1
