"""torch.compile gives what eager torch does."""

import gc

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ferrule as fr
from support.networks import cnn


def uploaded(function, *args):
    """The bytes that one call moves to the device."""
    with fr.profile() as profile:
        function(*args)
    return sum(total.bytes_moved for total in profile.totals if total.op == "to_device")


@pytest.mark.parametrize("device", ["cpu", "custom:npu"])
@torch.no_grad()
def test_changing_shapes(device, compiled):
    network = cnn()[0].eval()
    fast = compiled(network, device)
    for shape in ((2, 3, 8, 8), (5, 3, 8, 8), (3, 3, 12, 20), (1, 3, 8, 8), (4, 3, 16, 8)):
        x = torch.randn(shape)
        assert_close(fast(x), network(x))


def fused_step(layer):
    layer.weight.grad = torch.ones(128, 128)
    torch.optim.Adam([layer.weight], lr=0.1, fused=True).step()


CHANGES = {
    "a fused optimizer": fused_step,
    "odd columns, through data": lambda layer: layer.weight.data[:, 1::2].zero_(),
    "one element, through NumPy": lambda layer: layer.weight.detach().numpy()[3, 5:6].fill(9),
    "in place": lambda layer: layer.weight[3, 5].add_(1),
    "load_state_dict": lambda layer: layer.load_state_dict(nn.Linear(128, 128).state_dict()),
    "through data": lambda layer: layer.weight.data.mul_(2),
    "one element of a vector, through data": lambda layer: layer.bias.data[77].add_(1),
    "new data": lambda layer: setattr(layer.weight, "data", torch.randn(128, 128)),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(128, 128))),
}


@pytest.mark.parametrize("device", ["cpu", "custom:npu"])
@torch.no_grad()
def test_weights_are_refreshed(device, compiled):
    layer, x = nn.Linear(128, 128), torch.randn(2, 128)
    fast = compiled(layer, device)
    for name, change in CHANGES.items():
        for _ in range(20):  # Long enough for them to be frozen again.
            assert_close(fast(x), layer(x), atol=1e-4, rtol=1e-4, msg=f"before {name}")
        change(layer)
    assert_close(fast(x), layer(x), atol=1e-4, rtol=1e-4)


def numpy_backed(layer):
    layer.weight.data = torch.from_numpy(values := layer.weight.detach().numpy().copy())
    return values


def one_storage(layer):
    flat = torch.randn(129, 128)
    layer.bias.data, layer.weight.data = flat[0], flat[1:]
    return flat[1:].data


ALIASES = {
    "NumPy's memory": numpy_backed,
    "a NumPy view": lambda layer: layer.weight.detach().numpy(),
    "a DLPack view": lambda layer: torch.from_dlpack(layer.weight.detach()),
    "a DLPack view of the tensor itself": lambda layer: torch.from_dlpack(layer.weight),
    "one storage": one_storage,
}


@pytest.mark.parametrize("alias", ALIASES)
@torch.no_grad()
def test_writes_through_an_earlier_alias_are_seen(alias, compiled):
    layer, x = nn.Linear(128, 128).requires_grad_(False), torch.randn(2, 128)
    values, fast = ALIASES[alias](layer), compiled(layer)
    for _ in range(3):
        fast(x)
        values[3, 5] += 1
        assert_close(fast(x), layer(x), atol=1e-4, rtol=1e-4)
    fast(x)
    assert uploaded(fast, x) == x.nbytes


@torch.no_grad()
def test_a_write_is_seen_on_every_device(compiled):
    layer, x = nn.Linear(128, 128), torch.randn(2, 128)
    versions = [compiled(layer, device) for device in ("cpu", "custom:npu")]
    for _ in range(3):
        assert_close([fast(x) for fast in versions], [layer(x)] * 2)
        layer.weight.data[3, 5] += 1


@pytest.mark.parametrize("is_mapped", [False, True])
@torch.no_grad()
def test_weights_are_read_only_after_a_write(is_mapped, compiled, monkeypatch, tmp_path):
    layer, x = nn.Linear(128, 128), torch.randn(2, 128)
    expected = layer(x)
    if is_mapped:
        safetensors.torch.save_file(layer.state_dict(), tmp_path / "weights")
        layer.load_state_dict(safetensors.torch.load_file(tmp_path / "weights"), assign=True)
    fast = compiled(layer)
    fast(x)
    with monkeypatch.context() as patch:
        patch.delattr("ferrule.torch._compile.weight_cache.view_cpu_tensor")
        assert_close([fast(x), layer(x)], [expected] * 2)
    layer.weight.data[3, 5] += 1
    assert_close(fast(x), layer(x))


@torch.no_grad()
def test_weights_stay_on_the_device(compiled):
    layer, x = nn.Linear(128, 128), torch.randn(2, 128)
    fast = compiled(layer)
    assert uploaded(fast, x) >= x.nbytes + layer.weight.nbytes
    assert uploaded(fast, x) == x.nbytes
    layer.bias.add_(1)
    assert uploaded(fast, x) == x.nbytes + layer.bias.nbytes


@torch.no_grad()
def test_weights_leave_the_device_with_their_module(compiled):
    layer, apply = nn.Linear(512, 512), compiled(lambda module, x: module(x))
    apply(layer, torch.ones(1, 512))
    fr.synchronize("custom:npu")
    before, size = fr.memory_stats("custom:npu").live, layer.weight.nbytes
    del layer
    gc.collect()
    assert fr.memory_stats("custom:npu").live <= before - size


@torch.no_grad()
def test_weights_that_are_not_kept_show_every_write(compiled):
    layer, x = nn.Linear(128, 128), torch.randn(2, 128)
    fast = compiled(layer, keep_weights=False)
    fast(x)
    layer.weight.data[3, 5] += 1
    assert_close(fast(x), layer(x))


@torch.no_grad()
def test_statistics_from_eager_training_are_seen(compiled):
    norm, x = nn.BatchNorm1d(300), torch.randn(4, 300)
    fast = compiled(norm.eval())
    fast(x)
    norm.train()(x)
    expected = norm.eval()(x)
    assert_close(fast(x), expected)


def test_writes_and_views_of_arguments(compiled):
    def program(x, y):
        x[1:].mul_(2)
        return x.t(), y.clone(), y.clone(), (y + 1).t(), y[1].as_strided((2, 2), (1, 2), 1), 3

    ours, theirs = ([torch.arange(6.0).view(2, 3) for _ in "xy"] for _ in "ab")
    actual, expected = compiled(program, "cpu")(*ours), program(*theirs)
    assert_close(actual, expected, check_stride=True)
    for results in (actual, expected):
        results[0].add_(1)
        results[1].add_(1)
    assert_close((ours, actual), (theirs, expected))


def test_as_strided_reads_the_whole_storage(compiled):
    def program(x):
        y = x.t() + 1
        y.as_strided((2,), (1,), 1).zero_()
        return y[1:].as_strided((2, 2), (1, 2), 0) * 2

    x = torch.arange(6.0).view(2, 3)
    with fr.fallback("allow"):
        assert_close(compiled(program)(x), program(x))


@pytest.mark.parametrize(
    ("program", "part", "message"),
    [
        (lambda x: x.as_strided((2, 2), (1, 1)) * 1, slice(0, 10, 2), "skips elements"),
        (lambda x: x.mul_(2).as_strided((2, 2), (1, 1)) * 1, slice(0, 10, 2), "skips elements"),
        (lambda x: x.as_strided((7,), (1,)) * 1, slice(5), "lacks some"),
        (lambda x: x.as_strided((2,), (1,), 4) * 1, slice(3, 8), "begins inside"),
    ],
)
def test_as_strided_outside_an_argument_is_refused(program, part, message, compiled):
    with pytest.raises(fr.UnsupportedError, match=message):
        compiled(program)(torch.arange(10.0)[part])


def test_as_strided_when_an_arguments_offset_changes(compiled):
    whole = torch.arange(10.0)
    relative = compiled(lambda x: x[1:].as_strided((2,), (2,)) * 1)
    assert [relative(whole[i : i + 5]).tolist() for i in (3, 0, 5)] == [[4, 6], [1, 3], [6, 8]]
    absolute = compiled(lambda x: x.as_strided((2,), (1,), 1) * 1)
    assert absolute(whole[:5]).tolist() == [1, 2]
    with pytest.raises(fr.UnsupportedError, match="begins inside"):
        absolute(whole[3:8])


@pytest.mark.parametrize("causal", [False, True])
def test_attention_and_its_gradients(causal, compiled):
    def attend(q, k, v, mask):
        return functional.scaled_dot_product_attention(q, k, v, mask, 0, causal, enable_gqa=True)

    inputs = [torch.randn(2, heads, 5, 8, requires_grad=True) for heads in (4, 2, 2)]
    mask = None if causal else torch.ones(5, 5).tril(-1).bool()  # The first query sees nothing.
    grad = torch.randn(2, 4, 5, 8)
    actual, expected = compiled(attend)(*inputs, mask), attend(*inputs, mask)
    assert_close(actual, expected)
    assert_close(*[torch.autograd.grad(y, inputs, grad) for y in (actual, expected)])


def test_each_call_draws_anew(compiled):
    fast = compiled(lambda x: functional.dropout(x, 0.25) + torch.rand_like(x) * 0)
    first, second = fast(torch.ones(4000)), fast(torch.ones(4000))
    assert not torch.equal(first, second)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert first.mean().item() == pytest.approx(1, abs=0.1)


def test_an_op_without_a_converter_is_fallback(compiled):
    def program(x):
        return torch.cummax(torch.erfinv(x / 2) * 2, 0)

    fast, x = compiled(program), torch.rand(5)
    with fr.fallback("allow"), fr.profile() as profile:
        assert_close(tuple(fast(x)), tuple(program(x)))
    assert {total.op for total in profile.fallbacks} == {"aten.erfinv", "aten.cummax"}
    with pytest.raises(fr.FallbackError, match=r"aten\.erfinv"):
        fast(x)


@pytest.mark.parametrize("training", [False, True])
def test_linear_algebra_and_its_checks_are_fallback(training, compiled):
    def program(x):
        y = layer(x)
        return torch.linalg.solve(x, y) + torch.linalg.inv(x) + torch.linalg.cholesky(x @ x.T)

    layer, x = nn.Linear(2, 2), torch.tensor([[2.0, 1], [5, 4]], requires_grad=training)
    fast = compiled(program, fullgraph=True)
    with fr.fallback("allow"), torch.set_grad_enabled(training):
        actual, expected = fast(x), program(x)
        assert_close(actual, expected)
        if training:
            gradients = [torch.autograd.grad(y.sum(), x) for y in (actual, expected)]
            assert_close(*gradients, atol=1e-4, rtol=1e-4)
        with pytest.raises(torch.linalg.LinAlgError, match="singular"):
            fast(torch.zeros(2, 2, requires_grad=training))


@pytest.mark.parametrize("on_device", [False, True])
def test_a_float_that_changes_needs_no_float64(on_device, compiled, npu):
    def program(x, s):
        return x * s + x / (1 - s * 2)

    fast, x = compiled(program), torch.randn(3, requires_grad=True)
    for s in (0.1, 0.2, 0.3, 0.5 + 1e-9):  # The last is 0.5 in float32.
        actual, expected = fast(x.to(npu) if on_device else x, s).cpu(), program(x, s)
        assert_close(actual, expected)
        assert_close(*[torch.autograd.grad(y.sum(), x) for y in (actual, expected)])


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
def test_a_compiled_optimizer_step(kind, compiled):
    def trained(wrap):
        weights = [nn.Parameter(torch.arange(1.0, n)) for n in (3, 5)]
        step = wrap(kind(weights, lr=0.1, weight_decay=0.1, foreach=True).step)
        for _ in range(3):
            for x in weights:
                x.grad = x.detach().sin()
            step()
        return weights

    assert_close(trained(compiled), trained(lambda step: step))


@pytest.mark.parametrize("on_device", [False, True])
def test_shapes_that_depend_on_the_data_split_the_graph(on_device, compiled, npu):
    def program(x):
        return (x * 2)[x > 0].sum() + 1

    x = torch.randn(9)
    with fr.fallback("allow"):  # The NPU has no `nonzero`.
        assert_close(compiled(program)(x.to(npu) if on_device else x).cpu(), program(x))
    torch.compiler.reset()
    with pytest.raises(fr.UnsupportedError, match="depends on the data"):
        compiled(program, fullgraph=True)(x)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"devise": "npu"}}, "unknown option 'devise'"),
        ({"options": {"device": "abacus"}}, "abacus"),
        ({"mode": "max-autotune"}, "ArgumentError: mode='max-autotune'"),
    ],
)
def test_bad_options(settings, message, compiled):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(torch.sin, backend="ferrule", **settings)(torch.ones(1))
