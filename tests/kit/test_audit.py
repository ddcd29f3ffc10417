"""`ferrule audit` names each fault of a wheel, and agrees with the real loader."""

import json
import pkgutil
import platform
import random
import sys
import zipfile

import pytest
from click.testing import CliRunner

from ferrule._cli import main
from ferrule._kit.audit import audit_wheel, binaries, wheel as wheel_module
from ferrule._kit.child import ChildResult
from support import run, run_ferrule, run_python
from support.plugins import HOOK

LINUX = f"linux_{platform.machine()}"
INFO = "ferrule_acme-1.0.dist-info"
PLUGIN = "ferrule_acme/plugin.so"
ENTRY_POINTS = f"{INFO}/entry_points.txt"
INIT = "ferrule_acme/__init__.py"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="builds and loads ELF libraries")


def source_calling(*functions, name="ferrule_plugin_init"):
    declarations = "".join(f"int {function}(void);" for function in functions)
    calls = "".join(f"{function}() + " for function in functions)
    return f"{declarations} EXPORT int {name}(void) {{ return {calls} 0; }}\n"


class Workshop:
    """Builds libraries, and packs them into wheels."""

    def __init__(self, folder):
        self.folder = folder

    def library(self, name, source, *flags, compiler=("cc", "-fPIC"), export=""):
        (self.folder / "source.c").write_text(source)
        flags = f"-DEXPORT={export}", "-shared", "source.c", *flags, "-o", name
        run(*compiler, *flags, cwd=self.folder)
        return (self.folder / name).read_bytes()

    def plugin(self, *calls, flags=()):
        return self.library("plugin.so", source_calling(*calls), "-L.", *flags)

    def wheel(self, files, tag=f"py3-none-{LINUX}"):
        """A file that is None is left out."""
        usual = {
            INIT: HOOK.replace("{options!r}", "{}"),
            ENTRY_POINTS: "[ferrule.plugins]\nacme = ferrule_acme\n",
            f"{INFO}/METADATA": "Metadata-Version: 2.1\nName: ferrule-acme\nVersion: 1.0\n",
            f"{INFO}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
            f"{INFO}/RECORD": "",
        }
        path = self.folder / f"ferrule_acme-1.0-{tag}.whl"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in (usual | files).items():
                if content is not None:
                    archive.writestr(name, content)
        return path


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    source = "#include <stdlib.h>\nvoid* ferrule_plugin_init(int n) { return calloc(n, 1); }"
    return Workshop(tmp_path_factory.mktemp("good")).library("plugin.so", source)


def run_in_this_process(generator, argument, timeout):
    values = list(pkgutil.resolve_name(generator)(argument))
    return ChildResult(json.loads(json.dumps(values)), 0, "", "")


def findings(wheel, *external):
    """Starting the parser's process is most of an audit's time, so only other tests do that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binaries, "run_in_child", run_in_this_process)
        report = audit_wheel(wheel, external)
    return [f"{each.check}: {each.message}" for each in report.findings]


def assert_one_finding(wheel, check, *parts):
    (finding,) = findings(wheel)
    assert finding.startswith(f"{check}: "), finding
    assert all(part in finding for part in parts), finding


def really_loads(wheel, plugin=PLUGIN):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(wheel.parent / "installed")
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
    path = wheel.parent / "installed" / plugin
    return run(sys.executable, "-S", "-c", script, path, check=False).returncode == 0


def test_a_good_wheel_passes_and_nothing_in_it_runs(shop, tmp_path):
    trace = tmp_path / "ran"
    source = f"""#include <stdio.h>
        __attribute__((constructor)) static void start(void) {{ fopen("{trace}", "w"); }}
    """
    files = {
        PLUGIN: shop.library("plugin.so", source + source_calling()),
        INIT: HOOK.replace("{options!r}", "{}") + f"open({str(trace)!r}, 'w')",
        "ferrule_acme/firmware.bin": b"\x7fELF for another machine",
    }
    wheel = shop.wheel(files)
    result = run_ferrule("audit", wheel, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"], report["findings"]) == (0, True, [])
    assert (report["devices"], report["plugins"]) == (["custom:acme"], [PLUGIN])
    assert not trace.exists()
    assert really_loads(wheel)
    assert trace.exists()


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        (ENTRY_POINTS, None, "none in the group ferrule.plugins"),
        (ENTRY_POINTS, "[ferrule.plugin]\nacme = ferrule_acme", "none in the group"),
        (ENTRY_POINTS, "[ferrule.plugins]\nacme", "NAME = MODULE"),
        (ENTRY_POINTS, b"\xff\xfe[", "UTF-8"),
        (ENTRY_POINTS, "[ferrule.plugins]\ncpu = ferrule_acme", "'cpu' cannot be"),
        (ENTRY_POINTS, "[ferrule.plugins]\ncustom:acme = ferrule_acme", "'custom:acme' cannot be"),
        (ENTRY_POINTS, "[ferrule.plugins]\nacme = ferrule-acme", "not the name of a module"),
        (ENTRY_POINTS, "[ferrule.plugins]\nacme = acme", "no source for the module acme"),
        (ENTRY_POINTS, "[ferrule.plugins]\na = ferrule_acme:ferrule_plugin_library", "hook itself"),
        (INIT, "def library(): ...", "does not define the hook"),
        (INIT, "def ferrule_plugin_library(): ...", "lacks @pluggy.HookimplMarker"),
        (INIT, "def (", "not valid Python"),
        pytest.param(INIT, "-" * 100_000 + "1", "not valid Python", id="deep"),
    ],
)
def test_a_bad_entry_point_is_named(shop, file, content, cause):
    of_entry_point, of_exports = findings(shop.wheel({file: content}))
    assert of_entry_point.startswith("entry point: ")
    assert cause in of_entry_point
    assert of_exports.endswith("no shared library at all")


def test_other_layouts_and_line_ends_pass(shop, good):
    files = {
        f"ferrule_acme-1.0.data/platlib/{PLUGIN}": good,
        ENTRY_POINTS: "[ferrule.plugins]\r\nacme=ferrule_acme.hook\r\n",
        f"{INFO}/WHEEL": f"Wheel-Version: 1.0\r\nTag: py3-none-{LINUX}\r\n",
        "ferrule_acme/hook.py": "\ufefffrom ._impl import ferrule_plugin_library\r\n",
    }
    assert findings(shop.wheel(files)) == []


@pytest.mark.parametrize(
    ("tag", "cause"),
    [
        (f"cp311-cp311-{LINUX}", "leaves out some Pythons"),
        (f"cp311-abi3-{LINUX}", "leaves out some Pythons"),
        ("py3-none-any", "must name its platform"),
        ("py3-none-linux_s390x", "is for Linux on "),
        ("py3-none-win_amd64", "is for Linux on "),
        (f"py3-none-manylinux_2_1_{platform.machine()}", "needs glibc 2."),
    ],
)
def test_a_wrong_tag_is_named(shop, good, tag, cause):
    assert_one_finding(shop.wheel({PLUGIN: good}, tag), "tag", cause)


def test_the_name_must_have_the_wheels_own_tag(shop, good):
    wheel = shop.wheel({PLUGIN: good}, f"py3-none-manylinux2014_{platform.machine()}")
    assert findings(wheel) == []
    renamed = wheel.rename(wheel.with_name(f"ferrule_acme-1.0-py3-none-{LINUX}.whl"))
    assert_one_finding(renamed, "tag", "WHEEL says py3-none-manylinux2014")


@pytest.mark.parametrize(
    ("source", "language", "causes"),
    [
        (source_calling() + "int helper(void) { return 0; } int table[2];", "c", ["helper, table"]),
        (source_calling(name="plugin_init"), "c", ["no library exports ferrule_plugin_init"]),
        (source_calling(), "c++", ["_Z19ferrule_plugin_initv", "FR_EXPORT"]),
    ],
)
def test_the_exports_must_be_the_one_symbol(shop, source, language, causes):
    library = shop.library("plugin.so", source, compiler=("cc", "-fPIC", f"-x{language}"))
    assert_one_finding(shop.wheel({PLUGIN: library}), "exports", *causes)


@pytest.mark.parametrize(
    ("symbol", "cause"),
    [
        ("PyGILState_Ensure", "symbols of Python"),
        ("_Py_Dealloc", "symbols of Python"),
        ("fr_register_kernels", "symbols of Ferrule"),
        ("_ZN7ferrule6Device9close_allEv", "symbols of Ferrule"),
        ("acme_sdk_start", "no library that it links has"),
    ],
)
def test_a_forbidden_or_unresolved_import_is_named(shop, symbol, cause):
    assert_one_finding(shop.wheel({PLUGIN: shop.plugin(symbol)}), "imports", symbol, cause)


def test_a_shipped_library_may_not_reach_python_either(shop):
    shop.library("libpython3.11.so.1.0", source_calling(name="Py_IsInitialized"))
    source = source_calling("Py_IsInitialized", name="fr_sdk")
    sdk = shop.library("libsdk.so", source, "-L.", "-l:libpython3.11.so.1.0")
    plugin = shop.plugin("fr_sdk", flags=["-lsdk", "-Wl,-rpath,$ORIGIN"])
    assert findings(shop.wheel({PLUGIN: plugin, "ferrule_acme/libsdk.so": sdk}), "*") == [
        "imports: ferrule_acme/libsdk.so imports symbols of Python: Py_IsInitialized",
        "imports: ferrule_acme/libsdk.so links libpython3.11.so.1.0, which is part of Python",
    ]


RUNPATH, RPATH = "-Wl,--enable-new-dtags,-rpath,", "-Wl,--disable-new-dtags,-rpath,"


@pytest.mark.parametrize(
    ("of_plugin", "of_sdk", "missing"),
    [
        ("", "", "libsdk.so"),
        (RUNPATH + "$ORIGIN", "", "libsdk.so"),
        (RUNPATH + "acme.libs", "", "libsdk.so"),
        (RUNPATH + "$ORIGIN/../acme.libs", "", "libbase.so"),
        (RPATH + "$ORIGIN/../acme.libs", "", None),
        (RPATH + "$ORIGIN/../acme.libs", RUNPATH + "/nowhere", "libbase.so"),
        (RUNPATH + "/nowhere:${ORIGIN}/../acme.libs/", RUNPATH + "$ORIGIN", None),
        (RUNPATH + "$ORIGIN/../acme.libs -Wl,--no-as-needed -lbase", "", None),
    ],
)
def test_shipped_libraries_count_exactly_when_the_loader_finds_them(
    shop, of_plugin, of_sdk, missing
):
    sdk = source_calling("base", name="sdk")
    files = {
        "acme.libs/libbase.so": shop.library("libbase.so", source_calling(name="base")),
        "acme.libs/libsdk.so": shop.library("libsdk.so", sdk, "-L.", "-lbase", *of_sdk.split()),
        PLUGIN: shop.plugin("sdk", flags=["-lsdk", *of_plugin.split()]),
    }
    wheel = shop.wheel(files)
    assert really_loads(wheel) == (missing is None)
    if missing:
        assert_one_finding(wheel, "libraries", f"would not load acme.libs/{missing}")
    else:
        assert findings(wheel) == []


def test_a_drivers_library_fails_until_it_is_declared_external(shop):
    shop.library("libdriver.so.1", source_calling(name="drive"))
    plugin = shop.plugin("drive", flags=["-l:libdriver.so.1", RUNPATH + "$ORIGIN"])
    wheel = shop.wheel({PLUGIN: plugin})
    assert_one_finding(wheel, "libraries", "which the wheel lacks", "--external libdriver.so.1")
    declared = "--external", "libdriver.so.*", "--external", "libold.so"
    result = CliRunner().invoke(main, ["audit", str(wheel), *declared])
    assert result.exit_code == 0
    assert "libdriver.so.1, which is declared external" in result.stdout
    assert "libold.so matches nothing" in result.stdout
    as_link = shop.wheel({PLUGIN: plugin, "ferrule_acme/libdriver.so.1": "libdriver.so.1.2"})
    assert_one_finding(as_link, "libraries", "symbolic links")


ZIG = sys.executable, "-m", "ziglang", "cc", "-nostdlib", "-O1", "-target"


def test_a_windows_wheel_is_audited_from_any_system(shop):
    def dll(name, source, *flags):
        source += "int DllMainCRTStartup(void) { return 1; }"
        options = {"compiler": (*ZIG, "x86_64-windows-gnu"), "export": "__declspec(dllexport)"}
        return shop.library(
            f"{name}.dll", source, *flags, f"-Wl,--out-implib,{name}.lib", **options
        )

    tag, path = "py3-none-win_amd64", "ferrule_acme/plugin.dll"
    files = {"ferrule_acme/SDK.DLL": dll("sdk", source_calling(name="sdk"))}
    files[path] = dll("plugin", source_calling("sdk"), "sdk.lib")
    assert findings(shop.wheel(files, tag)) == []
    assert "is for Windows on amd64" in findings(shop.wheel(files, "py3-none-win_arm64"))[0]
    assert_one_finding(shop.wheel(files | {path: files[path][:-600]}, tag), "exports", "damaged")

    dll("python311", source_calling(name="Py_Main"))
    source = source_calling("sdk", "Py_Main") + source_calling(name="helper")
    faults = findings(shop.wheel({path: dll("plugin", source, "sdk.lib", "python311.lib")}, tag))
    causes = "exports helper", "Python: Py_Main", "links python311.dll", "needs sdk.dll"
    assert all(cause in fault for cause, fault in zip(causes, faults, strict=True))


def test_a_macos_wheel_is_audited_from_any_system(shop):
    def dylib(name, source, *flags):
        flags += "-install_name", f"@rpath/{name}", "-Wl,-undefined,dynamic_lookup"
        return shop.library(name, source, *flags, compiler=(*ZIG, "aarch64-macos.12.0"))

    tag = "py3-none-macosx_12_0_arm64"
    files = {"ferrule_acme/libs/sdk.dylib": dylib("sdk.dylib", source_calling(name="sdk"))}
    linked = "sdk.dylib", "-Wl,-rpath,@loader_path/libs"
    files[PLUGIN] = dylib("plugin.dylib", source_calling("sdk"), *linked)
    assert findings(shop.wheel(files, tag)) == []
    assert "needs macOS 12.0" in findings(shop.wheel(files, "py3-none-macosx_11_0_arm64"))[0]
    assert "macOS on arm64" in findings(shop.wheel(files, "py3-none-macosx_12_0_universal2"))[0]

    source = source_calling("sdk", "Py_Main") + source_calling(name="helper")
    files[PLUGIN] = dylib("plugin.dylib", source, "sdk.dylib")
    causes = "exports helper", "Python: Py_Main", "needs @rpath/sdk.dylib"
    faults = findings(shop.wheel(files, tag))
    assert all(cause in fault for cause, fault in zip(causes, faults, strict=True))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({f"{INFO}/WHEEL": None}, f"lacks {INFO}/WHEEL"),
        ({"other-1.dist-info/METADATA": ""}, "one .dist-info folder, and has 2"),
        ({"../up.py": ""}, "outside site-packages"),
        ({"/root.py": ""}, "outside site-packages"),
        ({f"ferrule_acme-1.0.data/purelib/{INIT}": ""}, f"{INIT} twice"),
        ({INIT: "#" * (2**20 + 1)}, "the limit is 1,048,576"),
    ],
)
def test_an_odd_archive_is_refused(shop, good, files, cause):
    assert_one_finding(shop.wheel({PLUGIN: good, **files}), "archive", cause)


def test_a_huge_wheel_is_refused_before_it_is_unpacked(shop, monkeypatch):
    wheel = shop.wheel({})
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("weights.bin", "")
        archive.getinfo("weights.bin").file_size = 9 << 30
    assert_one_finding(wheel, "archive", "unpacks to 9,663,")
    monkeypatch.setattr(wheel_module, "MAX_FILES", 5)
    assert_one_finding(wheel, "archive", "it has 6 files")


def test_a_damaged_archive_never_raises(shop):
    wheel = shop.wheel({})
    whole, seeded = wheel.read_bytes(), random.Random(0)
    for length in (0, 30, len(whole) - 10):
        wheel.write_bytes(whole[:length])
        assert_one_finding(wheel, "archive", "cannot be unpacked")
    for _ in range(500):
        damaged = bytearray(whole)
        damaged[seeded.randrange(len(whole))] = seeded.randrange(256)
        wheel.write_bytes(damaged)
        assert findings(wheel)


@pytest.mark.parametrize("length", [0, 20, 5000])
def test_a_library_that_is_cut_short_is_named(shop, good, length):
    (finding,) = audit_wheel(shop.wheel({PLUGIN: good[:length]})).findings
    assert finding.check == "exports"
    assert f"{PLUGIN} is damaged" in finding.message


def test_a_damaged_library_that_nothing_links_gets_a_note(shop, good):
    report = audit_wheel(shop.wheel({PLUGIN: good, "ferrule_acme/libextra.so.2": good[:100]}))
    assert report.findings == []
    assert any("libextra.so.2 is damaged" in note.message for note in report.notes)


def test_the_command_exits_as_it_should_and_keeps_names_inert(shop, tmp_path):
    def audit(path):
        return CliRunner().invoke(main, ["audit", str(path)], catch_exceptions=False)

    result = audit(shop.wheel({"../\x1b[2J": ""}))
    assert result.exit_code == 1
    assert r"../\x1b[2J would be" in result.stdout
    assert result.stdout.count("not checked") == 5
    (tmp_path / "acme.zip").touch()
    assert "its name is not like" in audit(tmp_path / "acme.zip").stdout
    assert audit(tmp_path).exit_code == audit(tmp_path / "gone.whl").exit_code == 2


def test_without_the_extra_the_error_says_what_to_install(shop):
    script = f"""
        import sys
        from ferrule._cli import main
        sys.modules["lief"] = None
        main(["audit", {str(shop.wheel({}))!r}])
    """
    assert run_python(script, check=False).stderr.endswith('pip install "ferrule[kit]"\n')


def test_a_name_that_a_browser_has_changed_is_the_one_finding(tmp_path):
    wheel = tmp_path / "ferrule_acme-1-py3-none-linux_x86_64 (1).whl"
    wheel.touch()
    result = CliRunner().invoke(main, ["audit", str(wheel), "--json"])
    (finding,) = json.loads(result.stdout)["findings"]
    assert "'linux_x86_64 (1)', which is no platform" in finding["message"]
