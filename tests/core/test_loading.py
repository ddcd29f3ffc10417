"""Finding and loading plugins. One that fails must say why, and must affect no other."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import ferrule as fr
from support import run_ferrule, run_python
from support.plugins import HOOK, Site, compile_library


def refusal(name):
    """The message with which the device is refused. The other devices must still work."""
    messages = set()
    for _ in range(2):
        with pytest.raises(fr.DeviceError) as caught:
            fr.ones(2, device=f"custom:{name}")
        messages.add(str(caught.value))
    for other in ("cpu", "npu"):
        assert fr.sum(fr.ones(2, device=other)) == 2
    (message,) = messages
    assert f"ferrule-{name} 2.5" in message
    return message


def round_trip(name):
    return fr.asarray([1, 2], device=name).tolist()


def test_nothing_is_loaded_until_its_device_is_asked_for():
    run_python("""
        import sys
        from pathlib import Path

        def loaded():
            maps = Path("/proc/self/maps")
            seen = " ".join(sys.modules) + (maps.read_text() if maps.exists() else "")
            return {name for name in ("ferrule_cpu", "ferrule_npu") if name in seen}

        assert not loaded() and "onnx" not in sys.modules
        fr.ones(1) + 1
        assert loaded() == {"ferrule_cpu"}
    """)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("cpu", "cpu"),
        ("cpu:0", "cpu"),
        ("npu", "custom:npu:0"),
        ("custom:npu", "custom:npu:0"),
        ("npu:1", "custom:npu:1"),
        (" custom:npu:1\r", "custom:npu:1"),
    ],
)
def test_device_names(spelling, name):
    device = fr.empty(0, device=spelling).device
    assert str(device) == name
    assert device is fr.empty(0, device=name).device
    assert device in fr.devices()


def test_the_default_device_comes_from_the_block_then_the_environment(monkeypatch):
    monkeypatch.setenv("FERRULE_DEVICE", "npu:1")
    with fr.default_device("cpu"):
        assert str(fr.ones(1).device) == "cpu"
    assert str(fr.ones(1).device) == "custom:npu:1"
    monkeypatch.setenv("FERRULE_DEVICE", "npx")
    with pytest.raises(fr.UnknownDeviceError, match="npx"):
        fr.ones(1)


def test_an_unresolved_symbol_is_named(site):
    code = "int acme_sdk_start(void);"
    assert "acme_sdk_start" in refusal(site.install_level0("acme_sdk_start()", code=code))


def test_a_missing_sdk_library_is_named(site, tmp_path):
    (tmp_path / "libacmesdk.c").write_text("int start(void) { return 0; }")
    sdk = compile_library(tmp_path / "libacmesdk.c")
    name = site.install_level0(
        "start()", code="int start(void);", link=[f"-L{tmp_path}", "-lacmesdk"]
    )
    sdk.unlink()
    assert "libacmesdk.so" in refusal(name)


def test_a_missing_library_or_entry_is_named(site, tmp_path):
    assert "plugin.so" in refusal(site.install())
    (tmp_path / "other.c").write_text("int other;")
    assert "does not export ferrule_plugin_init" in refusal(
        site.install(compile_library(tmp_path / "other.c"))
    )


def test_an_older_shorter_table_runs_with_defaults(site):
    name = site.install_level0("""
        table.struct_size = FR_SIZE_THROUGH(FrPlugin, copy_to_host);
        memset((char*)&table + table.struct_size, 0xAB, sizeof table - table.struct_size)
    """)
    assert round_trip(name) == [1, 2]
    assert fr.asarray(1.0, device=name).dtype is fr.float32


KERNEL = """
static FrCode launch(const FrCall* call, FrError* error) {{ return FR_FAILED; }}
static void register_one(FrRegistry* registry) {{
  static const FrDType dtypes[] = {{{dtype}, 0}};
  fr_registry_add(registry, "{op}", 0, dtypes, 0, launch, NULL);
}}
"""
REGISTER = "table.register_kernels = register_one;"


@pytest.mark.parametrize(("op", "dtype"), [("teleport", "FR_FLOAT32"), ("add", "0x7708")])
def test_what_is_unknown_is_skipped_in_a_newer_plugin_and_refused_otherwise(site, op, dtype):
    code = KERNEL.format(op=op, dtype=dtype)
    assert round_trip(site.install_level0(REGISTER + "table.abi_minor += 1", code=code)) == [1, 2]
    assert (op if op != "add" else dtype) in refusal(site.install_level0(REGISTER, code=code))


@pytest.mark.parametrize(
    ("at_init", "cause"),
    [
        ("table.deallocate = NULL", "FrPlugin.deallocate"),
        ("table.struct_size = FR_SIZE_THROUGH(FrPlugin, copy_to_device)", "FrPlugin.copy_to_host"),
        (
            "table.abi_minor = table.oldest_abi_minor = 9",
            "needs ABI 1.9, but this Ferrule has ABI 1.",
        ),
        ("table.abi_major = 2", "needs ABI 2.0"),
        ("table.default_float = FR_INT8", "default_float"),
        ("table.flags = FR_HOST | FR_HOST_ADDRESSABLE", "no other may"),
        ("*plugin = NULL", "gave no table"),
        ('return fr_fail(error, FR_FAILED, "firmware \\xff too old")', "firmware \ufffd too old"),
        ("return 99", "code 99"),
        ("memset(error->message, 'x', sizeof error->message); return FR_FAILED", "x" * 508),
        ("table.struct_size = 0", "struct_size at 0"),
        ("table.default_float = 0x7708", "0x7708"),
    ],
)
def test_a_bad_table_is_refused_by_name(site, at_init, cause):
    assert cause in refusal(site.install_level0(at_init))


NONSENSE = """
#include <ferrule/capture.h>
#include <ferrule/engine.h>
#include <ferrule/streams.h>

#define GARBLED fr_fail(error, FR_FAILED, "bad \\xff\\xfe fuse")
static int32_t number;
static FrCode counts(int32_t* count, FrError* error) { *count = number; return FR_OK; }
static FrCode garbled_count(int32_t* count, FrError* error) { return GARBLED; }
static FrCode garbled_open(int32_t index, FrDevice** device, FrError* error) { return GARBLED; }
static FrCode garbled_allocate(FrDevice* d, int64_t n, FrBuffer* b, FrError* error) {
  return GARBLED;
}
static FrCode no_address(FrDevice* d, int64_t n, FrBuffer* b, FrError* e) { *b = 0; return FR_OK; }
static FrCode negative_total(FrDevice* d, int64_t* n, FrError* e) { *n = -1; return FR_OK; }
static FrCode no_total(FrDevice* d, int64_t* n, FrError* e) { return FR_OUT_OF_MEMORY; }

static const char* offered;
static union { uint32_t struct_size; FrStreams streams; FrEngine engine; } extension;
static const void* offer(const char* name, uint32_t version) {
  return strcmp(name, offered) == 0 ? &extension : NULL;
}
#define OFFER(kind) \\
  offered = kind##_EXTENSION, extension.struct_size = kind##_SIZE, table.get_extension = offer

static FrCode launch(const FrCall* call, FrError* error) { return FR_FAILED; }
static FrKernel kernel = {FR_KERNEL_SIZE, 0, "add", (FrDType[]){FR_FLOAT32, 0}, launch};
static const FrKernel* declared = &kernel;
static void declare(FrRegistry* registry) { registry->add(registry, declared); }
#define DECLARE table.register_kernels = declare
"""


@pytest.mark.parametrize(
    ("at_init", "cause"),
    [
        ("number = -3; table.count_devices = counts", "it counts -3 devices"),
        ("number = INT32_MAX; table.count_devices = counts", "it counts 2147483647 devices"),
        ("table.count_devices = garbled_count", "bad \ufffd\ufffd fuse"),
        ("table.open_device = garbled_open", "bad \ufffd\ufffd fuse"),
        ("table.total_memory = no_total", "out of memory"),
        ("OFFER(FR_STREAMS)", "FrStreams.create_stream"),
        ("OFFER(FR_ENGINE)", "its engine has no name"),
        ('OFFER(FR_ENGINE); extension.engine.name = "e"', "FrEngine.register_ops"),
        ("OFFER(FR_CAPTURE)", "needs streams"),
        ("DECLARE; declared = NULL", "a null kernel"),
        ("DECLARE; kernel.op = NULL", "with no op"),
        ('DECLARE; kernel.op = "\\xff"', "unknown op \ufffd"),
        ("DECLARE; kernel.dtypes = NULL", "add lacks dtypes"),
        ("DECLARE; kernel.launch = NULL", "add lacks a launch function"),
    ],
)
def test_nonsense_is_refused_by_name(site, at_init, cause):
    name = site.install_level0(at_init, code=NONSENSE)
    assert cause in refusal(name)
    assert not [device for device in fr.devices() if f":{name}:" in str(device)]


@pytest.mark.parametrize(
    ("at_init", "cause"),
    [
        ("table.allocate = garbled_allocate", "bad \ufffd\ufffd fuse"),
        ("table.allocate = no_address; table.flags = FR_HOST_ADDRESSABLE", "null address"),
    ],
)
def test_nonsense_from_an_open_device_is_an_error_that_names_it(site, at_init, cause):
    name = site.install_level0(at_init, code=NONSENSE)
    with pytest.raises(fr.DeviceError, match=f"allocate on custom:{name}:0: .*{cause}"):
        round_trip(name)


def test_nonsense_in_what_is_only_a_hint_does_no_harm(site):
    hints = 'table.total_memory = negative_total; table.alignment = -8; table.description = "\\xff"'
    name = site.install_level0(hints, code=NONSENSE)
    assert round_trip(name) == [1, 2]
    assert "\ufffd" in repr(fr.empty(0, device=name).device)


def test_ctrl_c_while_a_plugin_starts_spoils_nothing(site):
    code = """
        #include <signal.h>
        static int calls;
        static FrCode count_once(int32_t* count, FrError* error) {
          raise(SIGINT);
          return ++calls == 1 ? count_devices(count, error) : FR_FAILED;
        }
        static FrCode open_once(int32_t index, FrDevice** device, FrError* error) {
          raise(SIGINT);
          return ++calls == 2 ? open_device(index, device, error) : FR_FAILED;
        }
    """
    name = site.install_level0(
        "table.count_devices = count_once; table.open_device = open_once", code=code
    )
    result = run_python(f"""
        for _ in range(3):
            try:
                print(fr.asarray([1], device="{name}").tolist())
            except KeyboardInterrupt:
                print("interrupted")
    """)
    assert result.stdout.split() == ["interrupted", "interrupted", "[1]"]


def test_no_hardware_differs_from_a_mistyped_name(site):
    code = "static FrCode none(int32_t* count, FrError* error) { *count = 0; return FR_OK; }"
    name = site.install_level0("table.count_devices = none", code=code)
    assert "finds no hardware" in refusal(name)
    with pytest.raises(fr.UnknownDeviceError, match="no plugin has that name") as caught:
        fr.ones(1, device=name + "x")
    assert not isinstance(caught.value, fr.DeviceError)


def test_a_broken_device_is_an_error_even_where_fallback_is_allowed(site):
    code = """static FrCode jam(int32_t index, FrDevice** device, FrError* error) {
        return fr_fail(error, FR_FAILED, "fan jammed");
    }"""
    name = site.install_level0("table.open_device = jam", code=code)
    with fr.fallback("allow"):
        assert "fan jammed" in refusal(name)
    result = run_ferrule("run", "--device", name)
    assert (result.returncode, result.stdout) == (1, "")
    assert "fan jammed" in result.stderr


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        (HOOK + "raise RuntimeError('no licence')", "RuntimeError: no licence"),
        (HOOK + "raise SystemExit('bye')", "SystemExit: bye"),
        (HOOK.replace("return", "import acme_sdk; return"), "No module named 'acme_sdk'"),
        (HOOK.replace("library()", "library(surprise)"), "surprise"),
        (HOOK.replace("return", "return 7,"), "must give a path"),
        ("", "has no ferrule_plugin_library hook"),
    ],
)
def test_an_entry_point_that_fails_is_rolled_back(site, hook, cause):
    broken, healthy = site.install_level0(hook=hook), site.install_level0()
    assert cause in refusal(broken)
    assert round_trip(healthy) == [1, 2]


def test_damaged_metadata_of_another_package_hides_nothing(site):
    info = site.path / "damaged-1.dist-info"
    info.mkdir()
    (info / "entry_points.txt").write_text("[console_scripts]\nno equals sign\n")
    assert round_trip(site.install_level0()) == [1, 2]


def test_the_hooks_options_reach_the_plugin(site, built_plugins):
    name = site.install(built_plugins / "troubled.so", options={"memory_mb": 1})
    with pytest.raises(fr.OutOfMemoryError):
        fr.empty(2**20, device=name)
    assert "memory_mb=0" in refusal(
        site.install(built_plugins / "troubled.so", options={"memory_mb": 0})
    )


def test_a_wheel_on_two_paths_loads_once(site, tmp_path, monkeypatch):
    name = site.install_level0()
    shutil.copytree(site.path, tmp_path / "again")
    monkeypatch.syspath_prepend(tmp_path / "again")
    assert round_trip(name) == [1, 2]


def test_two_wheels_that_claim_one_name_are_both_named(site):
    name = site.install_level0()
    site.install_level0(name=name, project="rival-wheel")
    assert "rival-wheel 2.5" in refusal(name)


def test_the_simulator_gives_way_to_a_vendor_even_a_broken_one(tmp_path):
    working, broken = Site(tmp_path / "working"), Site(tmp_path / "broken")
    working.install_level0('table.description = "real silicon"', name="npu")
    broken.install(name="npu")
    script = "print(repr(fr.empty(1, device='npu').device))"
    assert "real silicon" in run_python(script, PYTHONPATH=working.path).stdout
    assert "ferrule-npu 2.5" in run_python(script, PYTHONPATH=broken.path, check=False).stderr


def test_two_vendors_work_in_one_process(site):
    first, second = site.install_level0(), site.install_level0()
    x = fr.asarray([1.0, 2.0], device=first).to_device(second).to_device("npu").to_device(first)
    assert (str(x.device), x.tolist()) == (f"custom:{first}:0", [1, 2])


def test_plugins_load_from_a_moved_installation(tmp_path):
    fr.devices()
    target = tmp_path / "moved here"
    for package in ("ferrule_cpu", "ferrule_npu_simulator"):
        shutil.copytree(Path(sys.modules[package].__file__).parent, target / package)
    run_python(
        f"""
        import importlib.machinery, sys
        sys.meta_path.insert(0, importlib.machinery.PathFinder)
        import ferrule_cpu
        assert ferrule_cpu.ferrule_plugin_library()[0].startswith({str(target)!r})
        for device in ("cpu", "npu"):
            x = fr.ones((64, 64), dtype=fr.float32, device=device)
            assert fr.sum(x @ x) == 64**3
    """,
        PYTHONPATH=target,
    )


def test_devices_lists_each_plugin_with_its_cause(site):
    broken = site.install_level0("table.allocate = NULL")
    entries = {
        entry["name"]: entry for entry in json.loads(run_ferrule("devices", "--json").stdout)
    }
    assert (entries["cpu"]["available"], entries["cpu"]["reason"]) == (True, None)
    assert entries["custom:npu"]["devices"] == ["custom:npu:0", "custom:npu:1"]
    assert entries[f"custom:{broken}"]["available"] is False
    assert "FrPlugin.allocate" in entries[f"custom:{broken}"]["reason"]
    listing = run_ferrule("devices")
    assert listing.returncode == 0
    assert "simulator" in listing.stdout
    assert "FrPlugin.allocate" in listing.stdout
    assert "simulator" in repr(fr.empty(0, device="npu").device)
