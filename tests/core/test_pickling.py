import copy
import pickle
import pickletools
import struct
from pathlib import Path

import numpy as np
import pytest

import ferrule as fr
from ferrule._array.pickling import PickleError, restore
from support import run_python
from support.arrays import ALL, assert_same, sample, scattered

# Written once, by the first release. Never regenerate it: it stands for the files that users keep.
VERSION_1 = Path(__file__).with_name("fixtures") / "version1.pickle"


def round_trip(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


@pytest.mark.parametrize("dtype", ALL)
def test_an_array_returns_to_its_device(device, dtype):
    for shape in [(), (0,), (2, 0, 3), (1,), (3, 4)]:
        values = sample(shape, dtype)
        for x in (fr.asarray(values, device=device), scattered(values, device)):
            back = round_trip(x)
            assert back.device is device
            assert_same(back, values)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_keeps_every_bit(protocol):
    bits = np.array([0x7FC00123, 0x7F800001, 0x80000000, 1], np.uint32)
    back = round_trip(fr.asarray(bits.view(np.float32), device="npu:1"), protocol)
    assert str(back.device) == "custom:npu:1"
    np.testing.assert_array_equal(back.numpy().view(np.uint32), bits)


@pytest.mark.parametrize("duplicate", [round_trip, copy.copy, copy.deepcopy])
def test_a_duplicate_is_writable_and_separate(device, duplicate):
    values = sample(3)
    values.flags.writeable = False
    row = fr.asarray(values, device=device)
    for x in (row, fr.broadcast_to(row, (2, 3))):
        twin = duplicate(x)
        twin += 1
        assert twin.device is device
        assert_same(twin, np.broadcast_to(sample(3) + 1, x.shape))
    assert_same(row, sample(3))


@pytest.mark.parametrize("duplicate", [round_trip, copy.deepcopy])
def test_an_array_that_appears_twice_is_duplicated_once(duplicate):
    x = fr.ones(2)
    first, second = duplicate([x, x])
    assert first is second is not x


@pytest.mark.parametrize("duplicate", [round_trip, copy.copy, copy.deepcopy])
def test_dtypes_and_devices_return_as_the_same_objects(device, duplicate):
    for value in (device, *(getattr(fr, name) for name in ALL)):
        assert duplicate(value) is value


def test_a_pickle_opens_in_a_new_process_whatever_its_default_device():
    saved = pickle.dumps(fr.asarray([1, 2], device="npu:1"))
    script = f"import pickle; x = pickle.loads({saved!r}); print(x.tolist(), x.device)"
    assert run_python(script, FERRULE_DEVICE="cpu").stdout == "[1, 2] custom:npu:1\n"


def test_a_version_1_pickle_still_opens():
    saved = pickle.loads(VERSION_1.read_bytes())
    assert list(saved["arrays"]) == ALL
    for name, x in saved["arrays"].items():
        assert_same(x, np.array([[0, 1, 2], [3, 4, 100]]).astype(name))
    assert_same(saved["on_npu"], np.complex64(1.5 - 2j))
    assert saved["on_npu"].device is saved["device"]
    assert (str(saved["device"]), saved["dtype"]) == ("custom:npu:1", fr.bfloat16)


def test_the_format_is_little_endian_and_refers_to_one_function():
    x = fr.asarray([[1 + 2j, 3 + 4j]], dtype=fr.complex64, device="cpu").mT
    fields = (1, "array", "cpu", "complex64", (2, 1), struct.pack("<4f", 1, 2, 3, 4))
    assert x.__reduce__() == (restore, fields)
    opcodes = pickletools.genops(pickle.dumps([x, x.dtype, x.device], 3))
    named = {argument for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}
    assert named == {"ferrule._array.pickling restore"}


def test_any_nonzero_byte_returns_as_true():
    x = fr.asarray(np.array([0, 1, 255], np.uint8).view(bool), device="cpu")
    assert round_trip(x).numpy().view(np.uint8).tolist() == [0, 1, 1]


def test_an_array_from_failed_work_is_not_pickled():
    x = fr.take(fr.ones(3, device="npu"), fr.asarray([9], device="npu"))
    with pytest.raises(fr.IndexingError, match="index 9"):
        pickle.dumps(x)


def test_an_unavailable_device_is_named(site):
    broken = f"custom:{site.install()}:0"
    for name, error in [
        ("custom:gone:0", fr.UnknownDeviceError),
        ("custom:npu:9", fr.UnknownDeviceError),
        (broken, fr.DeviceError),
    ]:
        with pytest.raises(error, match=f"needs the device {name}"):
            restore(1, "array", name, "int8", (1,), b"\0")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, "anything"), "version 2 .* up to version 1; upgrade"),
        ((1,), "damaged"),
        ((1, "array", "cpu", "int8", (1,), "a"), "damaged"),
        ((1, "dtype", "float8"), "'float8'"),
        ((1, "array", "cpu", "int16", (2,), b"abc"), "3 bytes are no array of int16"),
        ((1, "array", "cpu", "int8", (-1, -1), b"a"), r"shape \(-1, -1\)"),
        ((1, "array", "cpu", "int8", (0, 2**70), b""), "damaged"),
    ],
)
def test_a_later_or_damaged_pickle_is_refused(arguments, message):
    with pytest.raises(PickleError, match=message):
        restore(*arguments)
