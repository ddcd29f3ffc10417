import ctypes
import enum
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import ferrule as fr
from ferrule._array import dlpack
from ferrule._array.dlpack import CopyNeededError, DLPackError, from_dlpack
from support import ROOT, run_python
from support.arrays import ALL, assert_same, sample, scattered
from support.capsules import (
    IS_COPIED,
    READ_ONLY,
    Deleter,
    OldProducer,
    Producer,
    delete_on_native_thread,
    exported,
    int64s,
)

HOST, EXT_DEV = (1, 0), 12
GPU, PEER_STREAM = (10, 7), 102  # As in sharing.c.
NUMPY_DTYPES = [dtype for dtype in ALL if dtype != "bfloat16"]
SHAPES = [(), (0,), (3, 0, 2), (1,), (3, 4)]
VIEWS = {
    "transposed": lambda a: a.T,
    "offset": lambda a: a[1:, 2:],
    "gaps": lambda a: a[::2, 1::3],
    "element": lambda a: a[2, 3, ...],
}


def as_torch(values):
    if values.dtype.name == "bfloat16":
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)


def read_only(values):
    values.flags.writeable = False
    return values


def opened(site, library):
    dlpack._device_at.cache_clear()  # Each test's plugin claims the same DLPack device.
    with fr.fallback("allow"):
        yield fr.empty(0, device=site.install(library)).device


@pytest.fixture
def gpu(site, built_plugins):
    """A device with opaque handles, streams and the interop extension."""
    yield from opened(site, built_plugins / "sharing.so")


@pytest.fixture
def unified(site, built_plugins):
    """A host-addressable device with streams and without the interop extension."""
    yield from opened(site, built_plugins / "unified.so")


@contextmanager
def holding(device, stream):
    fr.configure(device, hold=stream)
    try:
        yield
    finally:
        fr.configure(device, release=True)


def floats_at(address, count):
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))


# ---- NumPy and PyTorch ----


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_round_trip(device, dtype):
    for shape in SHAPES:
        values = sample(shape, dtype)
        x = from_dlpack(values, device=device)
        assert x.device is device
        assert_same(x, values)
        np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), values, strict=True)


@pytest.mark.parametrize("dtype", ALL)
def test_torch_round_trip(device, dtype):
    for shape in SHAPES:
        values = sample(shape, dtype)
        x = from_dlpack(as_torch(values), device=device)
        assert_same(x, values)
        for max_version in (None, (1, 0)):
            back = torch.from_dlpack(x.__dlpack__(dl_device=HOST, max_version=max_version))
            torch.testing.assert_close(back, as_torch(values), rtol=0, atol=0)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("consume", [np.from_dlpack, torch.from_dlpack], ids=["numpy", "torch"])
def test_a_consumer_writes_into_our_memory(consume, view):
    expected = sample((4, 6))
    x = fr.asarray(expected, device="cpu", copy=True)
    consume(view(x), copy=False)[...] = 7
    view(expected)[...] = 7
    assert_same(x, expected)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("produce", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize("age", [lambda array: array, OldProducer], ids=["versioned", "legacy"])
def test_we_write_into_a_producers_memory(age, produce, view):
    values, expected = sample((4, 6)), sample((4, 6))
    x = from_dlpack(age(view(produce(values))), copy=False)
    x += 1
    view(expected)[...] += 1
    np.testing.assert_array_equal(values, expected)


def test_an_import_stays_where_it_is_whatever_the_default_device():
    with fr.default_device("npu"):
        assert str(from_dlpack(np.ones(2)).device) == "cpu"


def test_negative_and_broadcast_strides_are_imported_without_a_copy():
    values = sample((4, 6))
    for view in (values[::-1, ::-2], np.broadcast_to(values[0], (3, 6))):
        x = from_dlpack(view, copy=False)
        assert np.shares_memory(x.numpy(), values)
        assert_same(x * 2, view * 2)


def test_negative_strides_are_exported_as_a_copy(device):
    values = sample((3, 4))
    x = scattered(values, device)
    fields = exported(x, dl_device=HOST)
    assert (fields.flags, fields.strides[:2]) == (IS_COPIED, [4, 1])
    np.testing.assert_array_equal(torch.from_dlpack(x.__dlpack__(dl_device=HOST)), values)


def test_torch_never_sees_a_negative_stride():
    x = fr.asarray(sample((3, 4)), device="cpu")
    with pytest.raises(BufferError, match="negative strides"):
        torch.from_dlpack(x[::-1], copy=False)
    for view in (x[::-1][:1], x[:0, ::-1], x[::-1, :0]):
        assert min(exported(view).strides[:2]) >= 0
        np.testing.assert_array_equal(torch.from_dlpack(view, copy=False), view.numpy())


def test_two_imports_of_one_array_are_known_to_overlap():
    values = np.arange(100.0)
    later, earlier = from_dlpack(values[1:]), from_dlpack(values[:-1])
    later += earlier
    np.testing.assert_array_equal(values[1:], np.arange(1, 199, 2))


@pytest.mark.parametrize("dtype", ["int16", "float64", "complex64"])
def test_misaligned_memory_is_copied(dtype):
    values = sample((3, 4), dtype)
    crooked = np.zeros(values.nbytes + 1, np.uint8)[1:].view(dtype).reshape(3, 4)
    crooked[...] = values
    x = from_dlpack(crooked[::-1, ::2])
    assert x.numpy().flags.aligned
    assert_same(x, values[::-1, ::2])
    with pytest.raises(CopyNeededError, match="misaligned"):
        from_dlpack(crooked, copy=False)


def test_a_byte_offset_and_null_strides_are_understood():
    values = sample(8)
    producer = Producer(values, byte_offset=8, ndim=2, shape=int64s(2, 3), strides=None)
    assert_same(from_dlpack(producer), values[2:].reshape(2, 3))


def test_pinned_memory_is_host_memory():
    values = sample(3)
    assert np.shares_memory(from_dlpack(Producer(values, (3, 0))).numpy(), values)


# ---- Flags and copies ----


def test_a_read_only_import_refuses_writes_and_exports_the_flag():
    values = read_only(sample(4))
    x = from_dlpack(values)
    with pytest.raises(fr.ArgumentError, match="read-only"):
        x[1:] += 1
    assert exported(x[1:]).flags == READ_ONLY
    back = np.from_dlpack(x)
    assert np.shares_memory(back, values)
    assert not back.flags.writeable
    assert exported(x, copy=True).flags == IS_COPIED
    assert from_dlpack(values, copy=True).numpy().flags.writeable


def test_a_legacy_capsule_never_exposes_read_only_memory():
    values = read_only(sample(4))
    x = from_dlpack(values)
    torch.from_dlpack(x.__dlpack__()).zero_()
    np.testing.assert_array_equal(values, sample(4))
    with pytest.raises(CopyNeededError, match="read-only"):
        x.__dlpack__(copy=False)


@pytest.mark.parametrize(
    ("max_version", "name"),
    [
        (None, "dltensor"),
        ((0, 8), "dltensor"),
        ((1, 0), "dltensor_versioned"),
        ((2, 3), "dltensor_versioned"),
    ],
)
def test_max_version_chooses_the_capsule(max_version, name):
    assert f'"{name}"' in repr(fr.ones(1, device="cpu").__dlpack__(max_version=max_version))


def test_copy_true_never_shares(device):
    values = sample(4)
    x = from_dlpack(values, device=device, copy=True)
    x += 1
    np.from_dlpack(x, device="cpu", copy=True)[...] = 0
    from_dlpack(x, copy=True)[...] = 0
    assert_same(x, sample(4) + 1)
    np.testing.assert_array_equal(values, sample(4))


def test_our_own_arrays_are_shared_on_any_device(device):
    x = scattered(sample((2, 3)), device)
    for options in ({}, {"copy": False}, {"copy": False, "device": device}):
        from_dlpack(x, **options)[...] += 1
    assert_same(x, sample((2, 3)) + 1 + 1 + 1)


def test_moving_between_devices_takes_a_copy(device):
    values = sample(3)
    for source in (values, fr.asarray(values, device=device)):
        moved = from_dlpack(source, device="npu:1")
        assert str(moved.device) == "custom:npu:1"
        assert_same(moved, values)
        with pytest.raises(CopyNeededError, match="to custom:npu:1 takes a copy"):
            from_dlpack(source, device="npu:1", copy=False)


@pytest.mark.parametrize("device", ["npu", "level0"], indirect=True)
def test_an_opaque_handle_is_never_handed_out(device):
    x = fr.ones(3, device=device)
    assert x.__dlpack_device__() == (EXT_DEV, 0)
    for options in ({}, {"copy": True}, {"dl_device": (EXT_DEV, 0)}):
        with pytest.raises(DLPackError, match=f"cannot address the memory of {device}"):
            x.__dlpack__(**options)
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(x, device="cpu", copy=False)
    fields = exported(x, dl_device=HOST)
    assert (fields.device_type, fields.device_id, fields.flags) == (*HOST, IS_COPIED)


def test_another_vendors_memory_comes_only_by_way_of_the_host():
    producer = Producer(sample(3), (EXT_DEV, 0))
    with pytest.raises(DLPackError, match=r"no plugin can use memory on DLPack device \(12, 0\)"):
        from_dlpack(producer)
    assert_same(from_dlpack(producer, device="npu"), sample(3))
    assert [(ask["dl_device"], ask["stream"]) for ask in producer.requests] == [(HOST, None)]


def test_a_host_addressable_device_is_shared_with_the_host(unified):
    x = fr.asarray(sample(4), device=unified)
    assert x.__dlpack_device__() == HOST
    np.from_dlpack(x, copy=False)[0] = 1
    torch.from_dlpack(x[1:], copy=False)[0] = 2
    from_dlpack(x, device="cpu", copy=False)[2:] = 3
    assert x.tolist() == [1, 2, 3, 3]


# ---- Pending and failed work ----


def test_a_consumer_sees_the_final_values_of_pending_writes(device):
    x = fr.zeros(50_000, dtype=fr.float32, device=device)
    for _ in range(20):
        x += 1
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), 20)


def test_shared_memory_is_exported_only_once_it_is_written(unified, gpu):
    for device in (unified, gpu):
        x = fr.asarray(np.ones(500_000, np.float32), device=device)
        with holding(device, "compute"):
            for _ in range(20):
                x += x
        fields = exported(x)
        assert floats_at(fields.data, x.size)[-1] == 2**20


def test_an_array_from_failed_work_is_not_exported(unified, gpu):
    failures = [fr.take(fr.ones(3, device="npu"), fr.asarray([9], device="npu"))]
    failures += [fr.ones(2, device=device) - 1 for device in (unified, gpu)]
    for x in failures * 2:
        with pytest.raises(fr.FerruleError, match=r"index 9|overheated"):
            np.from_dlpack(x, device="cpu")
    for stream in (None, -1, PEER_STREAM):
        with pytest.raises(fr.DeviceError, match="overheated"):
            failures[-1].__dlpack__(stream=stream)


# ---- Device memory and the stream protocol ----


def test_device_memory_is_exported_as_a_native_pointer(gpu):
    values = sample((4, 6))
    x = fr.asarray(values, device=gpu)
    fields = exported(x[1:, ::2], copy=False)
    assert (fields.device_type, fields.device_id) == x.__dlpack_device__() == GPU
    assert (fields.shape[:2], fields.strides[:2], fields.byte_offset) == ([3, 3], [6, 2], 0)
    np.testing.assert_array_equal(floats_at(fields.data, 18), values[1:].ravel())
    assert exported(x[:0]).data is None
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), values)


@pytest.mark.parametrize("start", range(4))
def test_foreign_device_memory_is_used_in_place_at_any_offset(gpu, start):
    values, expected = sample(12), sample(12)
    x = from_dlpack(Producer(values[start:], GPU), copy=False)
    assert x.device is gpu
    x += x
    fr.synchronize(gpu)
    expected[start:] *= 2
    np.testing.assert_array_equal(values, expected)
    assert exported(x).data == values[start:].ctypes.data


def test_device_memory_that_comes_back_is_known_to_overlap(gpu):
    x = fr.asarray(np.arange(40, dtype=np.float32), device=gpu)
    fields = exported(x)
    alias = from_dlpack(Producer(floats_at(fields.data, 40), GPU))
    x[4:] += alias[:-4]
    assert_same(x[4:], np.arange(4, 76, 2, dtype=np.float32))


@pytest.mark.parametrize("held", ["compute", "copy"])
def test_a_consumers_stream_waits_and_the_host_does_not(gpu, held):
    values, seen = sample(1000), np.zeros(1000, np.float32)
    with holding(gpu, held):
        x = fr.asarray(values, device=gpu)
        if held == "compute":
            x += x
        fields = exported(x, stream=PEER_STREAM)
        assert exported(x, stream=-1).data == fields.data
        fr.configure(gpu, peer_copy=f"{seen.ctypes.data} {fields.data} {seen.nbytes}")
        assert not seen.any()
    fr.configure(gpu, finish_peer=True)
    np.testing.assert_array_equal(seen, values * 2 if held == "compute" else values)


@pytest.mark.parametrize("use", [lambda x: x + x, lambda x: x], ids=["kernel", "copy"])
def test_our_streams_wait_for_a_producers(gpu, use):
    values, memory = sample(500_000), np.zeros(500_000, np.float32)
    producer = Producer(memory, GPU, lambda stream: fr.configure(gpu, await_peer=stream))
    zeros = np.zeros_like(values)
    with holding(gpu, "peer"):
        for source in [zeros] * 20 + [values]:  # Enough work for an unordered read to overtake.
            fr.configure(gpu, peer_copy=f"{memory.ctypes.data} {source.ctypes.data} {zeros.nbytes}")
        result = use(from_dlpack(producer))
    assert_same(result, use(values))


def test_foreign_memory_outlives_the_work_queued_on_it(gpu):
    producer = Producer(sample(8), GPU)
    with holding(gpu, "compute"):
        x = from_dlpack(producer)
        doubled = x + x
        del x
        assert producer.deletions == 0
        fr.configure(gpu, expect_wrapped=1)
    assert_same(doubled, sample(8) * 2)
    assert producer.deletions == 1
    fr.configure(gpu, expect_wrapped=0)


def test_a_producers_deleter_may_use_the_device(gpu):
    sums = []
    producer = Producer(sample(8), GPU, deleter=Deleter(lambda _: sums.append((one + one).item())))
    one = fr.ones((), device=gpu)
    from_dlpack(producer)
    fr.synchronize(gpu)
    from_dlpack(np.ones(1))
    assert sums == [2]


def test_a_plugin_can_refuse_a_stream_or_a_pointer(gpu):
    with pytest.raises(fr.ArgumentError, match="no such stream"):
        fr.ones(2, device=gpu).__dlpack__(stream=5)
    producer = Producer(sample(2), GPU, strides=int64s(2**40))
    with pytest.raises(DLPackError, match="not the card's memory"):
        from_dlpack(producer)
    assert_same(from_dlpack(producer, device="cpu"), sample(2))
    assert producer.deletions == 1


def test_an_incomplete_interop_table_is_refused(site):
    code = """
        #include <ferrule/interop.h>
        static const FrInterop interop = {FR_INTEROP_SIZE};
        static const void* extension(const char* name, uint32_t version) {
          return strcmp(name, FR_INTEROP_EXTENSION) == 0 ? &interop : NULL;
        }
    """
    name = site.install_level0("table.get_extension = extension", code=code)
    with pytest.raises(fr.DeviceError, match=r"required function FrInterop\.dlpack_device"):
        fr.empty(1, device=name)


# ---- Lifetimes ----


def test_a_producers_memory_lives_as_long_as_any_view_of_it():
    producer = Producer(sample(4))
    back = torch.from_dlpack(from_dlpack(producer)[1:])
    assert producer.deletions == 0
    del back
    assert producer.deletions == 1


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_a_capsule_that_nobody_consumes_frees_its_array(max_version):
    before = fr.memory_stats("cpu").live
    capsule = fr.ones(1000, device="cpu").__dlpack__(max_version=max_version)
    assert fr.memory_stats("cpu").live > before
    del capsule
    assert fr.memory_stats("cpu").live == before


@pytest.mark.parametrize("wrap", [from_dlpack, lambda values: fr.asarray(values, device="cpu")])
def test_a_deleter_may_run_on_a_native_thread(wrap):
    values = sample(4)
    watched = weakref.ref(values)
    fields = exported(wrap(values))
    del values
    assert watched() is not None
    delete_on_native_thread(fields)
    assert watched() is None


def test_deleters_may_run_during_and_after_the_interpreters_exit(site, built_plugins):
    gpu = site.install(built_plugins / "sharing.so")
    result = run_python(f"""
        import ctypes, sys
        sys.path.append({str(ROOT / "tests")!r})
        from ferrule._array.dlpack import from_dlpack
        from support import capsules

        borrowed = from_dlpack(capsules.Producer(np.ones(4, np.float32), {GPU}))
        arrays = [fr.ones(4, device="cpu"), fr.asarray([1.0], device={gpu!r}), borrowed]
        arrays += [fr.asarray(np.ones(4), device="cpu"), from_dlpack(np.ones(4))]
        kept = [x.__dlpack__() for x in arrays], np.from_dlpack(arrays[-1])
        for x in arrays:
            fields = capsules.exported(x)
            capsules.take(fields)
            ctypes.CDLL(None)["__cxa_atexit"](fields.deleter, ctypes.byref(fields), None)
        print("ready")
    """)
    assert (result.stdout, result.stderr) == ("ready\n", "")


# ---- Bad input ----


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"major": 2}, "DLPack 2.0"),
        ({"code": 10, "bits": 8}, "type code 10 with 8 bits"),
        ({"lanes": 4}, "4 lanes"),
        ({"ndim": -1}, "not -1"),
        ({"ndim": 33}, "not 33"),
        ({"shape": None}, "no shape"),
        ({"shape": int64s(-3)}, "negative length"),
        ({"shape": int64s(2**62)}, "too large"),
        ({"strides": int64s(-(2**63))}, "spans more than"),
        ({"strides": int64s(-(2**55))}, "cannot lie at address"),
        ({"data": None}, "no data"),
        ({"device_type": 2}, r"DLPack device \(2, 0\), not on cpu"),
    ],
)
def test_a_malformed_capsule_is_refused_and_deleted_once(fields, message):
    producer = Producer(sample(3), **fields)
    with pytest.raises(DLPackError, match=message):
        from_dlpack(producer)
    assert producer.deletions == 1


def test_a_capsule_is_consumed_only_once():
    producer = Producer(sample(3))
    capsule = sample(3).__dlpack__()
    producer.__dlpack__ = lambda **_: capsule
    assert_same(from_dlpack(producer), sample(3))
    with pytest.raises(DLPackError, match="used_dltensor"):
        from_dlpack(producer)
    capsule = None
    with pytest.raises(DLPackError, match="not None"):
        from_dlpack(producer)


def test_a_producers_refusal_is_passed_on():
    with pytest.raises(BufferError, match="require gradient"):
        from_dlpack(torch.ones(2, requires_grad=True))


def test_an_object_without_dlpack_is_refused():
    with pytest.raises(AttributeError, match="list lacks __dlpack__") as caught:
        from_dlpack([1, 2])
    assert isinstance(caught.value, fr.DTypeError)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stream": 1, "dl_device": HOST}, fr.ArgumentError, "None for host memory"),
        ({"stream": -2}, fr.ArgumentError, "stream must be"),
        ({"stream": 2**64}, fr.ArgumentError, "stream must be"),
        ({"stream": "default"}, fr.ArgumentError, "stream must be"),
        ({"max_version": 1}, fr.ArgumentError, "max_version must be two integers"),
        ({"dl_device": "cpu"}, fr.ArgumentError, "dl_device must be two integers"),
        ({"dl_device": (2, 0)}, DLPackError, r"to DLPack device \(2, 0\)"),
        ({"copy": "yes"}, fr.ArgumentError, "copy must be"),
    ],
)
def test_bad_export_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        fr.ones(2, device="npu").__dlpack__(**options)


def test_dl_device_may_hold_an_enum(device):
    kind = enum.Enum("DeviceType", {"CPU": 1})
    assert exported(fr.ones(2, device=device), dl_device=(kind.CPU, 0)).device_type == 1


def test_an_array_names_its_namespace(device):
    x = fr.ones(1, device=device)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2021.12") is fr
    with pytest.raises(fr.ArgumentError, match=r"2025\.12, not '2020\.10'"):
        x.__array_namespace__(api_version="2020.10")
