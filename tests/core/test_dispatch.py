"""Kernel, then decomposition, then counted fallback."""

import json
import warnings

import numpy as np
import pytest

import ferrule as fr
from ferrule import _core, _decompositions
from support import run_python
from support.arrays import assert_close, assert_same, sample, scattered


def routes(profile):
    return [(record.op, record.route) for record in profile.records]


def test_each_op_takes_the_first_route_that_works():
    single, double = (
        fr.asarray(sample(8, dtype), device="npu") for dtype in ("float32", "float64")
    )
    with fr.fallback("allow"), fr.profile() as profile:
        fr.exp(single), fr.nn.softmax(single), fr.nn.softmax(double)
    assert routes(profile) == [
        ("exp", "kernel"),
        ("softmax", "decomposition"),
        ("softmax", "fallback"),
    ]


def test_strict_mode_raises_for_a_missing_kernel():
    x = fr.asarray(np.ones(4), device="npu")
    with (
        fr.fallback("error"),
        pytest.raises(fr.FallbackError, match=r"add: custom:npu:0 .* float64"),
    ):
        x += x
    assert x.tolist() == [1] * 4
    with fr.fallback("error"), pytest.raises(fr.FallbackError, match="in float32 and float64"):
        fr.astype(fr.ones(1, device="npu"), fr.float64)


def test_fallback_is_counted_with_the_bytes_it_moves():
    x = fr.asarray(np.ones(100), device="npu")
    with fr.fallback("allow"), fr.profile() as profile:
        x + x, x + x, fr.sum(x)
    counted = {total.op: (total.calls, total.bytes_moved) for total in profile.fallbacks}
    assert counted == {"add": (2, 2 * 3 * 800), "sum": (1, 808)}
    row = next(line for line in str(profile).splitlines() if line.startswith("add"))
    assert row.split()[:7] == ["add", "float64", "cpu,", "for", "custom:npu:0", "fallback", "2"]


def test_missing_kernels_are_ranked_by_what_their_fallback_costs():
    small, large = (fr.asarray(np.ones(size), device="npu") for size in (4, 2_000_000))
    with fr.fallback("allow"), fr.profile() as profile:
        small + small, fr.sort(large), fr.ones(2, device="npu")
    ranking = str(profile).partition("Kernels to write next")[2].splitlines()[2:]
    listed = [(row.split()[1], int(row.split()[-1])) for row in ranking]
    assert listed == [(total.op, total.bytes_moved) for total in profile.fallbacks]
    assert dict(listed) == {"sort": 32_000_000, "add": 96}
    costs = [float(row.split()[4]) for row in ranking]
    assert costs == sorted(costs, reverse=True)


def test_a_saved_trace_has_a_track_for_each_stream(tmp_path):
    with fr.fallback("allow"), fr.profile() as profile:
        x = fr.asarray(np.ones(4, "f"), device="npu")
        fr.exp(fr.sort(x + x).to_device("cpu"))
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    tracks = {name: [] for name in names.values()}
    for event in sorted((e for e in events if e["ph"] == "X"), key=lambda e: e["ts"]):
        tracks[names[event["tid"]]].append(event["name"])
    assert tracks == {
        str(fr.ones(1).device): ["exp"],
        "cpu, for custom:npu:0": ["sort"],
        "custom:npu:0 compute stream": ["add"],
        "custom:npu:0 copy stream": [
            *("to_device", "copy_to_device"),
            *("copy_to_host", "copy_to_device"),
            *("to_host", "copy_to_host"),
        ],
    }


def test_a_profile_holds_only_its_own_block():
    x = fr.ones(2)
    with fr.profile() as outer:
        fr.exp(x)
        with fr.profile() as inner:
            fr.sin(x)
    fr.cos(x)
    assert ([r.op for r in outer.records], [r.op for r in inner.records]) == (
        ["exp", "sin"],
        ["sin"],
    )


def test_fallback_warns_once_per_op_and_dtype_at_the_users_line(site):
    name = site.install_level0()
    single, double = (fr.asarray(sample(2, dtype), device=name) for dtype in ("float32", "float64"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fr.exp(single), fr.exp(single), fr.exp(double), single * 2
    assert [str(warning.message).split(":")[0] for warning in caught] == ["exp", "exp", "multiply"]
    assert {(warning.category, warning.filename) for warning in caught} == {
        (fr.FallbackWarning, __file__)
    }


def test_the_environment_sets_the_policy(monkeypatch):
    x = fr.asarray(np.ones(2), device="npu")
    monkeypatch.setenv("FERRULE_FALLBACK", "error")
    with pytest.raises(fr.FallbackError):
        x + x
    monkeypatch.setenv("FERRULE_FALLBACK", "strict")
    with pytest.raises(fr.ArgumentError, match=r"FERRULE_FALLBACK must be .* not 'strict'"):
        x + x


def test_a_write_into_a_view_that_falls_back_changes_the_base(level0):
    for device in (level0, "npu"):
        values = sample((4, 6), "float64")
        base = fr.asarray(values, device=device)
        with fr.fallback("allow"), fr.profile() as profile:
            view = base[1::2, ::-3]
            view *= 10
        values[1::2, ::-3] *= 10
        assert_same(base, values)
        assert ("multiply", "fallback") in routes(profile)


def test_fallback_on_host_addressable_memory_copies_nothing(site):
    name = site.install_level0("disguise = 0; table.flags = FR_HOST_ADDRESSABLE")
    values = sample((30, 30))
    x = fr.asarray(values, device=name)
    with fr.fallback("allow"), fr.profile() as profile:
        x += x.T
        doubled = x[::2] * 2
    assert_same(doubled, (values + values.T)[::2] * 2)
    assert [total.bytes_moved for total in profile.fallbacks] == [0, 0]


@pytest.mark.parametrize(
    ("target", "source"),
    [
        (np.s_[1:5], np.s_[10:14]),
        (np.s_[2:14:3], np.s_[::-4]),
        (np.s_[4:12], np.s_[4:12]),
        (np.s_[4:12], np.s_[:1]),
    ],
)
def test_a_kernel_without_strides_or_aliasing_gets_what_it_declared(picky, target, source):
    values = sample(16)
    x = fr.asarray(values, device=picky)
    with fr.fallback("allow"), fr.profile() as profile:
        view = x[target]
        view += x[source]
    values[target] += values[source].copy()
    assert_same(x, values)
    assert ("add", "kernel") in routes(profile)


def test_supports_can_decline_a_shape(picky):
    with fr.fallback("allow"), fr.profile() as profile:
        for length in (12, 13):
            x = fr.asarray(sample(length), device=picky)
            assert_same(x + x, sample(length) * 2)
    assert [route for op, route in routes(profile) if op == "add"] == ["kernel", "fallback"]


def test_a_kernel_is_not_chosen_when_a_newer_attribute_is_set(picky):
    with fr.fallback("allow"), fr.profile() as profile:
        filled = [fr.full(2, value, device=picky) for value in (3 + 0j, 3 + 1j)]
    assert [x.tolist() for x in filled] == [[3, 3], [3 + 1j, 3 + 1j]]
    assert routes(profile) == [("fill", "kernel"), ("fill", "fallback")]


@pytest.mark.parametrize("run", [lambda f: f, fr.compile], ids=["eager", "compiled"])
def test_a_fallback_names_its_true_cause(picky, run):
    x, y = fr.asarray(sample(13), device=picky), fr.asarray(sample(13), device="npu")
    doubles, complexes = (fr.asarray(sample(2, t), device=picky) for t in ("float64", "complex64"))

    def cause(function, argument):
        with fr.fallback("error"), pytest.raises(fr.FallbackError) as refusal:
            run(function)(argument)
        return str(refusal.value)

    assert "has no kernel for it in float64" in cause(lambda a: a + a, doubles)
    assert "in float32, but its `supports` function declines" in cause(lambda a: a + a, x)
    assert "attribute that is newer" in cause(lambda a: _core.fill(a, 1j), complexes)
    with fr.disable_kernels(picky, "add"):
        assert "in float32, but disable_kernels" in cause(lambda a: a + a, x)
        assert "has no kernel for it in float64" in cause(lambda a: a + a, doubles)
    with fr.disable_kernels("npu", "exp"):
        assert "kernel for exp in float32, but disable_kernels" in cause(fr.nn.softmax, y)


def test_explain_names_the_cause_of_a_fallback(picky):
    text = str(fr.compile(lambda a: a + a).explain(fr.asarray(sample(13), device=picky)))
    assert "has a kernel for add in float32, but its `supports` function declines" in text


def test_each_cause_of_a_fallback_gets_its_own_warning(picky):
    x = fr.asarray(sample(13), device=picky)
    with fr.fallback("warn"):
        with pytest.warns(fr.FallbackWarning, match="declines this call"):
            x + x
        with fr.disable_kernels(picky, "add"), pytest.warns(fr.FallbackWarning, match="disables"):
            x + x


def test_a_kernel_allocates_an_output_whose_shape_depends_on_the_data(picky):
    with fr.fallback("error"):
        assert fr.nonzero(fr.asarray([False, True, True], device=picky))[0].tolist() == [1, 2]


def test_a_kernel_that_fails_does_not_fall_back(picky):
    x = fr.asarray(sample(4), device=picky)
    with (
        fr.fallback("allow"),
        pytest.raises(fr.DeviceError, match=r"subtract on custom:.*overheated"),
    ):
        x - x


def test_a_kernel_can_be_switched_off_by_name():
    values = sample((3, 5))
    x = scattered(values, "npu")
    expected = np.exp(values) / np.exp(values).sum(-1, keepdims=True)
    with fr.fallback("allow"), fr.profile() as profile:
        fr.nn.softmax(x)
        with fr.disable_kernels("npu", "exp"):
            assert_close(fr.nn.softmax(x), expected, "float32")
        fr.nn.softmax(x)
    taken = [route for op, route in routes(profile) if op == "softmax"]
    assert taken == ["decomposition", "fallback", "decomposition"]


def test_the_environment_switches_kernels_off():
    script = """
        with fr.profile() as profile:
            fr.nn.relu(fr.ones(2)), fr.exp(fr.ones(2, device="npu"))
        print([record.route for record in profile.records if record.op != "fill"])
    """
    result = run_python(script, FERRULE_DISABLE_KERNELS="cpu:relu, custom:npu:exp")
    assert result.stdout.strip() == "['decomposition', 'fallback']"
    result = run_python(script, FERRULE_DISABLE_KERNELS="exp", check=False)
    assert "FERRULE_DISABLE_KERNELS has 'exp', which is not DEVICE:OP" in result.stderr
    result = run_python(script, FERRULE_DISABLE_KERNELS="nup:exp", check=False)
    assert "did you mean 'custom:npu'" in result.stderr


def test_a_primitive_that_the_cpu_lacks_is_an_error():
    with fr.disable_kernels("cpu", "exp"), pytest.raises(fr.UnsupportedError, match="exp: cpu"):
        fr.exp(fr.ones(2))


def test_a_decomposition_is_traced_once_per_signature_in_a_bounded_cache(monkeypatch):
    traced = []
    decompose = _decompositions.decompose
    monkeypatch.setattr(
        _decompositions, "decompose", lambda *a: traced.append(a[0]) or decompose(*a)
    )
    values = sample(2000)
    x = fr.asarray(values, device="npu:1")
    for start in (0, 5, 11):
        assert_same(
            fr.nn.relu(x[start : start + 1777]), np.maximum(values[start : start + 1777], 0)
        )
    assert traced == ["relu"]
    for length in range(1, 1001):
        fr.nn.relu(x[:length])
    traced.clear()
    fr.nn.relu(x[:1777])
    assert traced == ["relu"]
    fr.empty_cache("npu:1")
    fr.nn.relu(x[:1777])
    assert traced == ["relu", "relu"]
