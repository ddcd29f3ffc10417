"""Tensors on the torch device behave as those on the CPU do."""

import copy
import io
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ferrule as fr
from support import run_python
from support.networks import cnn


def views_share_memory(place):
    x = torch.arange(24.0, device=place).view(2, 3, 4)
    x[1, :, ::2].mul_(-1)
    x.transpose(0, 2)[0] += 100
    x.view(6, 4).diagonal().zero_()
    return x, x.view(torch.int32), x.unfold(2, 2, 1)


def overlapping_write(place):
    x = torch.arange(6.0, device=place)
    x[1:] = x[:-1].clone()
    x[x > 2] = -1
    x[torch.tensor([0, 1])] += 5
    return x.index_put_((torch.tensor([1, 1], device=place),), x[:2].clone(), accumulate=True)


def results_own_their_memory(place):
    x = torch.arange(4, device=place)
    for result in (x.ceil(), x.flip(0), x.repeat(1), x.sum(0, keepdim=True), torch.cat([x])):
        result.add_(1)
    return x


def strides_follow_the_input(place):
    x = torch.arange(6.0, device=place).view(2, 3).t()
    return (x + 1).t().view(-1), torch.tensor((x * x).stride())


def growing_keeps_data_and_views(place):
    x = torch.arange(4.0, device=place)
    view = x[:2]
    x.resize_(3, 4)[0, 0] = 9
    return x[0], view


def out_arguments(place):
    x = torch.arange(6.0, device=place).view(2, 3)
    values, positions = torch.empty(0, device=place), torch.empty(0, dtype=int, device=place)
    torch.max(x, 1, out=(values, positions))
    torch.add(x, x, alpha=2, out=x)
    return x, values, positions


def promotion(place):
    whole, real = torch.arange(-2, 3, device=place), torch.tensor(0.5, device=place)
    flags = whole > 0
    return whole * real, whole / 2, whole < 0.5, flags + flags, flags * 3, real + torch.tensor(2)


def seeded_draws(place):
    torch.manual_seed(1)
    x = torch.randn(3, 4, device=place)
    return (
        x,
        torch.rand_like(x),
        torch.randperm(5, device=place),
        torch.native_dropout(x, 0.5, True),
    )


def integer_products_truncate_their_factors(place):
    x = torch.arange(4, device=place).view(2, 2)
    return torch.addmm(x, x, x, beta=2.5, alpha=0.5)


@pytest.mark.parametrize(
    "program",
    [
        views_share_memory,
        overlapping_write,
        results_own_their_memory,
        strides_follow_the_input,
        growing_keeps_data_and_views,
        out_arguments,
        promotion,
        integer_products_truncate_their_factors,
        seeded_draws,
    ],
)
def test_programs_agree_with_the_cpu(program, npu):
    assert_close(program(npu), program("cpu"), check_device=False)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv1d(4, 6, 3, stride=2, dilation=2, groups=2), (2, 4, 12)),
        (lambda: nn.Conv3d(2, 2, 2, padding=1), (1, 2, 3, 4, 3)),
        (lambda: nn.ConvTranspose2d(4, 6, 3, 1, 1, 1, groups=2, dilation=2), (2, 4, 5, 4)),
        (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), (2, 6, 7)),
        (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), (1, 2, 6, 7)),
        (lambda: nn.AvgPool3d(2, 1, 1, divisor_override=3), (1, 2, 3, 3, 3)),
        (lambda: nn.AdaptiveAvgPool2d((3, 9)), (1, 2, 7, 5)),
        (lambda: nn.GroupNorm(2, 4), (3, 4, 5)),
        (lambda: nn.BatchNorm1d(4).eval(), (3, 4)),
        (lambda: nn.Upsample(scale_factor=2), (1, 2, 3, 3)),
        (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), (1, 2, 3, 3)),
        (lambda: nn.Upsample(scale_factor=(1.7, 0.6)), (1, 2, 5, 7)),
        (lambda: nn.Upsample(scale_factor=(1.7, 0.6), mode="bilinear"), (1, 2, 5, 7)),
        (lambda: nn.Upsample(7, mode="linear", align_corners=True), (1, 2, 4)),
        (lambda: nn.ReflectionPad2d(1), (1, 2, 3, 3)),
    ],
)
def test_gradients_of_layers(layer, shape, npu):
    def gradients(place):
        torch.manual_seed(0)
        module, x = layer().to(place), torch.randn(shape).to(place).requires_grad_()
        y = module(x)
        return y, torch.autograd.grad(y, [x, *module.parameters()], torch.randn(y.shape).to(place))

    assert_close(gradients(npu), gradients("cpu"), check_device=False, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers(kind, npu):
    def gradients(place):
        torch.manual_seed(0)
        layer = kind(3, 4).to(place)
        y, _ = layer(torch.randn(5, 2, 3, device=place))
        return y, torch.autograd.grad(y.square().sum(), list(layer.parameters()))

    assert_close(gradients(npu), gradients("cpu"), check_device=False)


@torch.inference_mode()
def test_a_transformer_layer_in_inference_stays_on_the_device(npu):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    expected = layer(x)
    assert_close(layer.to(npu)(x.to(npu, non_blocking=True)).to("cpu", non_blocking=True), expected)


@pytest.mark.parametrize("function", [torch.det, torch.logdet, lambda x: torch.slogdet(x)[1]])
@pytest.mark.parametrize("view", [lambda x: x[:, :2], lambda x: x[:, 1:].expand(3, 2, 2)])
def test_gradients_of_determinants_of_views(function, view, npu):
    def gradient(place):
        x = torch.tensor([[2.0, 1, 0], [5, 4, 3]], device=place, requires_grad=True)
        return torch.autograd.grad(function(view(x)).sum(), x)

    with fr.fallback("allow"):
        assert_close(gradient(npu), gradient("cpu"), check_device=False)


def test_an_lstm_cell(npu):
    cell, x = nn.LSTMCell(3, 4), torch.randn(2, 3)
    expected = cell(x)
    assert_close(cell.to(npu)(x.to(npu)), expected, check_device=False)


@torch.no_grad()
def test_an_encoder_with_a_padding_mask_stays_on_the_device(npu):
    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1
    ).eval()
    x, mask = torch.randn(2, 3, 8), torch.tensor([[False] * 3, [False, False, True]])
    expected = encoder(x, src_key_padding_mask=mask)
    assert_close(encoder.to(npu)(x.to(npu), src_key_padding_mask=mask.to(npu)).cpu(), expected)


def test_a_loader_that_pins_memory(npu):
    loader = torch.utils.data.DataLoader(torch.arange(4.0), batch_size=2, pin_memory=True)
    assert [x.to(npu, non_blocking=True).tolist() for x in loader] == [[0, 1], [2, 3]]


def test_the_legacy_file_format(npu):
    torch.save(
        torch.arange(3, device=npu), file := io.BytesIO(), _use_new_zipfile_serialization=False
    )
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert (loaded.device, loaded.tolist()) == (npu, [0, 1, 2])


def test_pickling(npu):
    duplicate = pickle.loads(pickle.dumps(torch.arange(5.0, device=npu)[2:]))
    assert (duplicate.device, duplicate.tolist()) == (npu, [2, 3, 4])


def test_pending_conjugation_is_applied(npu):
    def program(x):
        return x.conj() @ x, x.conj().imag + 1, x.conj().clone(), torch.fft.ifft(x)

    x = torch.randn(3, 3, dtype=torch.complex64)
    with fr.fallback("allow"):
        assert_close(program(x.to(npu)), program(x), check_device=False)


def test_printing(npu):
    x = torch.tensor([[1.5, -2.0], [0.25, torch.inf]])
    assert repr(x.to(npu)) == repr(x)[:-1] + ", device='npu:0')"


@pytest.mark.parametrize("how", ["save", "deepcopy"])
def test_copies_of_a_module_are_whole_and_separate(how, npu):
    network, inputs, _ = cnn()
    expected = copy.deepcopy(network.state_dict())
    state = network.to(npu).state_dict()
    state["row"], expected["row"] = state["0.weight"][2], expected["0.weight"][2]
    if how == "save":
        torch.save(state, file := io.BytesIO())
        duplicate = torch.load(io.BytesIO(file.getvalue()))
        assert_close(torch.load(io.BytesIO(file.getvalue()), map_location="cpu"), expected)
    else:
        duplicate = copy.deepcopy(state)
        assert_close(copy.deepcopy(network)(inputs.to(npu)).cpu(), cnn()[0](inputs))
    state["0.weight"].zero_()
    assert {x.device for x in duplicate.values()} == {npu}
    assert_close(duplicate, expected, check_device=False)
    duplicate["row"].fill_(7)
    assert (duplicate["0.weight"][2] == 7).all()


def test_a_file_from_the_cpu_loads_onto_the_device(npu):
    torch.save(torch.arange(3), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=npu)
    assert (loaded.device, loaded.tolist()) == (npu, [0, 1, 2])


def test_bare_storages(npu):
    storage = torch.UntypedStorage([1, 2, 3], device=npu)
    assert (storage.device, storage.clone().cpu().tolist()) == (npu, [1, 2, 3])
    assert storage.new().nbytes() == 0


def test_memory_goes_with_the_last_view(npu):
    def in_use():
        fr.synchronize("custom:npu")
        return fr.memory_stats("custom:npu").live

    before = in_use()
    view = torch.zeros(1 << 20, device=npu)[:1]
    assert in_use() >= before + (4 << 20)
    del view
    assert in_use() < before + (1 << 20)


def test_an_op_without_a_converter_is_fallback(npu):
    x = torch.tensor([0.1, 0.5], device=npu)
    with pytest.raises(fr.FallbackError, match=r"aten\.erfinv"):
        x.erfinv()
    with fr.fallback("warn"), pytest.warns(fr.FallbackWarning, match=r"aten\.digamma"):
        x.digamma()
    with fr.fallback("allow"), fr.profile() as profile:
        assert_close(x.erfinv().cpu(), torch.tensor([0.1, 0.5]).erfinv())
    (total,) = profile.fallbacks
    assert (total.op, total.device, total.bytes_moved) == ("aten.erfinv", "custom:npu:0", 16)


def test_the_policy_reaches_a_backward_pass_in_torchs_thread():
    run_python("""
        import pytest, torch
        x = torch.ones(2, device=fr.torch.use("npu"), requires_grad=True)
        with fr.fallback("allow"):
            y = x.lgamma().sum()
        torch.autograd.set_multithreading_enabled(True)
        with fr.fallback("error"), pytest.raises(fr.FallbackError, match="digamma"):
            y.backward()
    """)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x + torch.ones(3), RuntimeError, "same device"),
        (lambda x: x + x[:2], RuntimeError, "must match|broadcast"),
        (lambda x: x.long().add_(x), RuntimeError, "can't be cast"),
        (lambda x: x[:1].add_(x), RuntimeError, "shape"),
        (lambda x: x[:1].expand(3).copy_(torch.ones(3)), ValueError, "expanded"),
        (lambda x: x.index_select(0, -x.long()).cpu(), IndexError, "out of range"),
        (lambda x: x[x.long() + 2].cpu(), IndexError, "out of range"),
        (lambda x: x.to("npu:1"), fr.UnknownDeviceError, "only npu:0"),
        (lambda x: x.to(torch.float8_e5m2), fr.DTypeError, "float8"),
        (lambda x: fr.torch.use("npu:1"), fr.DeviceError, "already uses custom:npu:0"),
    ],
)
def test_mistakes_are_errors(mistake, error, message, npu):
    with pytest.raises(error, match=message):
        mistake(torch.ones(3, device=npu))


def test_errors_in_a_backward_pass_are_raised():
    run_python("""
        import pytest, torch
        torch.ones(1, requires_grad=True).sum().backward()  # Before the device exists.
        x = torch.ones(2, device=fr.torch.use("npu"), requires_grad=True)

        class Failing(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x * 2)
            backward = staticmethod(lambda context, grad: 1 / 0)

        with pytest.raises(ZeroDivisionError):
            Failing.apply(x).sum().backward()
        with x.register_hook(lambda grad: 1 / 0), pytest.raises(ZeroDivisionError):
            (x * 2).sum().backward()
        (x * 2).sum().backward()
        assert x.grad.tolist() == [2, 2]
    """)


def test_threads_share_the_device(npu):
    totals = {}

    def work(n):
        totals[n] = sum((torch.full((8,), n, device=npu) * 2).sum().item() for _ in range(50))

    threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert totals == {n: 800 * n for n in range(4)}


def test_torch_must_be_tested_and_its_slot_free():
    run_python("""
        import sys, pytest
        assert "torch" not in sys.modules
        import torch
        version, torch.__version__ = torch.__version__, "2.99.0"
        with pytest.raises(fr.UnsupportedError, match="tested only with 2.13, not 2.99.0"):
            fr.torch.use("npu")
        torch.__version__ = version
        torch.utils.rename_privateuse1_backend("acme")
        with pytest.raises(fr.DeviceError, match="another package holds it as 'acme'"):
            fr.torch.use("npu")
    """)
