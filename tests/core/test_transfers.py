"""The runtime's own copies and scalars stay on the device whenever `supports` takes the call."""

import numpy as np
import pytest

import ferrule as fr
from support import ROOT, run_python, transfers
from support.arrays import assert_same, sample
from support.models import save_text_model
from support.symbolic import counted
from support.transfers import bytes_moved


@pytest.fixture
def choosy(site, built_plugins):
    """Gives a device whose copy and fill take "all", "some" or "none" of their calls."""
    with fr.fallback("error"):
        yield lambda takes: site.install(built_plugins / "choosy.so", options={"takes": takes})


@pytest.mark.parametrize("work", transfers.ALL)
@pytest.mark.parametrize("takes", ["npu", "all", "some"])
def test_only_the_bytes_that_are_needed_move(choosy, takes, work):
    moved, needed = work("npu" if takes == "npu" else choosy(takes))
    assert moved == needed


@pytest.mark.parametrize("work", transfers.ALL)
def test_what_is_declined_goes_through_the_host(choosy, work):
    # Only the update is a copy that the user asks for, and so may count as fallback.
    with fr.fallback("allow" if work is transfers.update_and_keep_the_original else "error"):
        moved, needed = work(choosy("none"))
    assert moved > needed


def test_a_download_asks_about_its_own_layout(choosy):
    values = sample((512, 256))
    x = fr.asarray(values, device=choosy("some"))
    for key, size in [(np.s_[:, 3], 512), (np.s_[::-1, 3], 511 * 256 + 1)]:
        with fr.profile() as profile:
            assert_same(x[key], values[key])
        assert bytes_moved(profile) == 4 * size


@pytest.mark.parametrize("run", [lambda f: f, fr.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("takes", "value", "expected"),
    [("all", 101, 0), ("some", 100, 0), ("some", 101, 1), ("none", 2, 1)],
)
def test_a_scalar_is_uploaded_only_if_its_fill_is_declined(choosy, run, takes, value, expected):
    """The plugin counts, since a profile leaves out the making of an eager scalar."""
    device = choosy(takes)
    x = fr.asarray(sample(4), device=device)
    assert_same(run(lambda x: x * value)(x), sample(4) * value)
    with pytest.raises(fr.DeviceError, match=rf": {1 + expected}$"):
        fr.configure(device, uploads=0)


def test_a_scalar_that_sets_an_attribute_newer_than_the_kernel_is_no_fallback(picky):
    x = fr.asarray(sample(2, "complex64"), device=picky)
    with fr.fallback("allow"), fr.profile() as profile:
        assert_same(x + 1j, sample(2, "complex64") + 1j)
    assert [total.op for total in profile.fallbacks] == ["add"]


def test_a_symbolic_size_that_fill_declines_is_uploaded(choosy):
    device = choosy("some")
    f, traces = counted(lambda x: x * x.shape[0], dynamic={"x": 0})
    for length, uploaded in [(5, 0), (101, 4), (7, 0)]:
        x = fr.asarray(sample(length), device=device)
        with fr.profile() as profile:
            y = f(x)
        assert_same(y, sample(length) * length)
        assert bytes_moved(profile) == uploaded
    assert len(traces) == 1


def test_a_compiled_copy_asks_about_its_own_shape(choosy):
    device = choosy("some")
    for length, moved in [(12, 0), (13, 2 * 4 * 13)]:
        constant = fr.asarray(sample(length), device=device)
        f = fr.compile(lambda constant=constant: constant)
        f()
        with fr.profile() as profile:
            y = f()
        assert_same(y, sample(length))
        assert bytes_moved(profile) == moved


@pytest.mark.parametrize("takes", ["all", "some", "none"])
@pytest.mark.parametrize("key", [np.s_[::2], np.s_[::-2], np.s_[:26:2]], ids=str)
def test_a_fallback_writes_into_any_view(choosy, takes, key):
    values = sample(40)
    x = fr.asarray(values, device=choosy(takes))
    view = x[key]
    with fr.fallback("allow"), fr.profile() as profile:
        view %= 1.5
    values[key] %= 1.5
    assert_same(x, values)
    assert [total.op for total in profile.fallbacks] == ["remainder"]


@pytest.mark.parametrize(
    ("takes", "length", "stays"),
    [("all", 13, True), ("some", 12, True), ("some", 13, False), ("none", 12, False)],
)
def test_buckets_pad_and_slice_wherever_the_copies_run(choosy, tmp_path, takes, length, stays):
    path = save_text_model(tmp_path / "m.onnx", "(float[n] x) => (float[n] y) { y = Add(x, x) }")
    model = fr.onnx.load(path, choosy(takes), buckets={"n": [16]})
    x = fr.asarray(sample(length), device=model.device)
    with fr.profile() as profile:
        (y,) = model.run({"x": x}).values()
    assert_same(y, 2 * sample(length))
    assert (bytes_moved(profile) == 0) == stays


@pytest.mark.parametrize(("limit", "recordings"), [(64, 1), (63, 0)])
def test_a_plan_is_captured_if_supports_takes_its_copies(built_plugins, limit, recordings):
    """Its own copy is of 4 floats, and those of a replay are of up to 64 bytes."""
    run_python(
        f"""
        from support.faults import audit

        constant = fr.arange(4.0, device="audited")

        @fr.compile
        def f(x):
            for _ in range(8):
                x = x + x
            return x, constant

        for n in range(5):
            with fr.fallback("error"):
                y, copy = f(fr.full(16, float(n), device="audited"))
            assert (y.tolist(), copy.tolist()) == ([256 * n] * 16, [0, 1, 2, 3])
        assert audit(0)[1]["recordings"] == {recordings}
        """,
        AUDITED_OFFERS="ferrule.streams ferrule.capture",
        AUDITED_COPY_LIMIT=limit,
        FERRULE_PLUGIN_LIBRARY=f"audited={built_plugins / 'audited.so'}",
        PYTHONPATH=ROOT / "tests",
    )
