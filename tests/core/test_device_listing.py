"""Listing or naming a device does not open it."""

import os
import pickle

import pytest

import ferrule as fr
from support import run_python

COUNTED_OPENS = """
static int opens;
static FrCode jam_once(int32_t index, FrDevice** device, FrError* error) {
  if (opens++ == 0) return fr_fail(error, FR_FAILED, "fan jammed");
  return open_device(index, device, error);
}
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_worker_forked_after_a_listing_can_use_the_devices():
    result = run_python("""
        import copy, os, pickle
        info = fr.__array_namespace_info__()
        listed = fr.devices()
        assert list(info.devices()) == listed and len(set(listed)) == len(listed)
        for device in listed:
            assert str(device) in repr(device)
            assert pickle.loads(pickle.dumps(device)) is copy.deepcopy(device) is device
            info.dtypes(device=device), info.default_dtypes(device=device), fr.custom_ops(device)
            with fr.default_device(device):
                assert info.default_device() is device
                fr.result_type(fr.int64, 1.0)
        npu = next(device for device in listed if str(device) == "custom:npu:0")
        if os.fork() == 0:
            print((fr.ones(2, device=npu) + 1).tolist(), flush=True)
            os._exit(0)
        print(os.wait()[1], fr.ones(1, device="npu").device is npu)
    """)
    assert result.stdout.splitlines() == ["[2.0, 2.0]", "0 True"]


@pytest.mark.parametrize(
    "use",
    [
        fr.synchronize,
        fr.memory_stats,
        fr.empty_cache,
        lambda device: fr.empty(1, device=device),
        lambda device: fr.ones(1).to_device(device),
        lambda device: fr.from_dlpack(fr.ones(1), device=device),
    ],
)
def test_the_first_use_opens_a_listed_device_or_says_why_it_cannot(site, use):
    name = site.install_level0("table.open_device = jam_once", code=COUNTED_OPENS)
    (device,) = [device for device in fr.devices() if str(device) == f"custom:{name}:0"]
    assert pickle.loads(pickle.dumps(device)) is device
    with pytest.raises(fr.DeviceError, match=f"{device}, from .* failed to open: fan jammed"):
        use(device)
    assert device not in fr.devices()
    use(device)
    assert device in fr.devices()
