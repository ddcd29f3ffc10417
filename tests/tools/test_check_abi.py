"""The ABI gate, on mutated copies of the real headers."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
SCRIPT = REPOSITORY / "tools/check_abi.py"
sys.path.insert(0, str(SCRIPT.parent))

import check_abi  # noqa: E402
from abi_gate import gate  # noqa: E402
from abi_gate.model import Kind  # noqa: E402
from abi_gate.reader import read_surface  # noqa: E402


class Checkout:
    def __init__(self, root):
        self.root = root
        self.include = root / "extension_api/include"
        self.abi = root / "extension_api/abi"

    def headers(self):
        return sorted(self.include.rglob("*.h"))

    def snapshots(self):
        return {path.name: path.read_text() for path in self.abi.iterdir()}

    def edit(self, *edits):
        for edit in edits:
            edit(self)

    def run(self, *arguments):
        return check_abi.main(["--root", str(self.root), *arguments])


# Edits. Each gives a function of a Checkout, and fails unless its anchor occurs exactly once.


def substitute(pattern, replacement):
    def edit(checkout):
        total = 0
        for header in checkout.headers():
            text, count = re.subn(pattern, replacement, header.read_text())
            if count:
                header.write_text(text)
            total += count
        assert total == 1, f"the anchor {pattern!r} occurs {total} times in the headers"

    return edit


def change(old, new):
    return substitute(re.escape(old), lambda _: new)


def change_in_call(old, new):
    """For a field of FrCall that other structs have too."""
    return substitute(rf"(struct FrCall {{[^}}]*?){re.escape(old)}", lambda found: found[1] + new)


def define(name, value):
    return substitute(rf"(?m)^#define {name} .*$", f"#define {name} {value}")


def declare(code, guard="FERRULE_STREAMS_H"):
    return change(f"#endif /* {guard} */", f"{code}\n#endif /* {guard} */")


def declare_struct(fields, last):
    return declare(
        f"typedef struct FrNovel {{ {fields} }} FrNovel;\n"
        f"#define FR_NOVEL_SIZE FR_SIZE_THROUGH(FrNovel, {last})"
    )


def append(struct, field, name="novel"):
    """Adds a last field and moves the size macro to it."""
    return substitute(
        rf"(\}} {struct};\n#define \w+ FR_SIZE_THROUGH\({struct}, )\w+", rf"{field};\n\g<1>{name}"
    )


def swap(first, second):
    pattern = rf"(?s)({re.escape(first)})(.*?)({re.escape(second)})"
    return substitute(pattern, r"\3\2\1")


def write(path, text):
    return lambda checkout: (checkout.root / "extension_api" / path).write_text(text)


def remove(path):
    return lambda checkout: (checkout.root / "extension_api" / path).unlink()


def edit_snapshot(**entries):
    def edit(checkout):
        path = checkout.abi / "1.0.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | entries))

    return edit


def rewrite_headers(rewrite):
    def edit(checkout):
        for header in checkout.headers():
            header.write_bytes(rewrite(header.read_text()).encode())

    return edit


RAISE_MINOR = define("FR_ABI_MINOR", 1)
FREEZE = edit_snapshot(draft=False)
BREAK = define("FR_PENDING", 99)
RELU = "FR_OP(relu, FR_NO_ATTRS);"
GATHER = "FR_PRIMITIVE(gather, FR_GATHER_ATTRS_SIZE)"


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    """Today's headers as version 1.0, with a snapshot taken from them."""
    checkout = Checkout(tmp_path_factory.mktemp("pristine"))
    shutil.copytree(REPOSITORY / "extension_api/include", checkout.include)
    checkout.edit(define("FR_ABI_MINOR", 0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gate, "TARGETS", gate.TARGETS[:1])
        assert checkout.run("--update") == 0
    return checkout


@pytest.fixture
def portable(pristine, tmp_path):
    """A copy that is checked for every target, once its snapshot is updated."""
    return Checkout(shutil.copytree(pristine.root, tmp_path / "a checkout"))


@pytest.fixture
def checkout(portable, monkeypatch):
    """A copy that is checked for one target, which is quicker."""
    monkeypatch.setattr(gate, "TARGETS", gate.TARGETS[:1])
    return portable


def table(rows):
    """Each row is the text to expect in the output, then the edits."""
    cases = [pytest.param(row[0], row[1:], id=name) for name, row in rows.items()]
    return pytest.mark.parametrize(("expected", "edits"), cases)


def test_respelling_the_headers_leaves_the_snapshot_as_it_was(checkout):
    before = checkout.snapshots()
    checkout.edit(
        define("FR_STRIDED_INPUTS", "1U"),
        define("FR_STRIDED_OUTPUTS", "(1U << 1)"),
        define("FR_STREAMS_EXTENSION", '("ferrule." "streams")'),
        change("FrBuffer buffer;", "uint64_t buffer;"),
        change("const char* description;", "char const *description;"),
        change("FrSupportsFn supports;", "int32_t (*supports)(const struct FrCall*);"),
        change("int64_t timeout_ns", "int64_t patience"),
        swap(RELU, "FR_OP(gelu, FR_NO_ATTRS);"),
        change("FR_REGISTER_KERNELS(file,", "FR_REGISTER_KERNELS(stem,"),
        change("##file##", "##stem##"),
        rewrite_headers(lambda text: re.sub(r"(?s)/\*.*?\*/", "/* Déjà vu. */", text)),
        rewrite_headers(lambda text: text.replace(", ", " ,/**/").replace("\n  ", "\n")),
        rewrite_headers(lambda text: text.replace("\n", "\r\n")),
    )
    assert checkout.run("--update") == 0
    assert checkout.snapshots() == before


ADDITIONS = {
    "field": ("FrPlugin.novel", append("FrPlugin", "void (*novel)(FrDevice* device)")),
    "field in trailing padding": ("FrTensor.novel", append("FrTensor", "int32_t novel")),
    "attribute": ("FrGatherAttrs.novel", append("FrGatherAttrs", "int64_t novel")),
    "op": ("op novel", declare("FR_OP(novel, FR_NO_ATTRS);")),
    "constant": ("constant FR_NOVEL", declare("#define FR_NOVEL (-0.5)")),
    "macro": ("macro FR_NOVEL", declare("#define FR_NOVEL {0}")),
    "struct": ("struct FrNovel", declare_struct("uint32_t struct_size;", "struct_size")),
    "header": ("novel.h: the header", write("include/ferrule/novel.h", "#define FR_NOVEL 1\n")),
}


@table(ADDITIONS)
def test_an_addition_passes_only_with_a_higher_minor_version(checkout, capsys, expected, edits):
    checkout.edit(*edits)
    assert checkout.run() == 1
    assert f"{expected} was added without raising FR_ABI_MINOR" in capsys.readouterr().out
    checkout.edit(RAISE_MINOR)
    assert checkout.run() == 0


BREAKS = {
    "swap fields of one type": (
        "FrTensor.shape moved from offset 24 to 32",
        swap("const int64_t* shape; ", "const int64_t* strides;"),
    ),
    "insert": (
        "FrTensor.novel was inserted",
        change("FrBuffer buffer;", "int64_t novel; FrBuffer buffer;"),
    ),
    "insert into padding": (
        "FrCall.novel was inserted",
        change_in_call("int32_t output_count;", "int32_t output_count; int32_t novel;"),
    ),
    "remove a field": ("FrTensor.buffer was removed", change("FrBuffer buffer;", "")),
    "remove the last field": (
        "FrFillAttrs.imag was removed",
        change("double imag;", ""),
        change("(FrFillAttrs, imag)", "(FrFillAttrs, real)"),
    ),
    "rename a field": (
        "FrTensor.buffer was renamed to or replaced by handle",
        change("FrBuffer buffer;", "FrBuffer handle;"),
    ),
    "change a sign": (
        "FrCall.input_count changed from `int32_t`",
        change_in_call("int32_t input_count;", "uint32_t input_count;"),
    ),
    "lengthen an array": ("FrError.message changed", change("message[508]", "message[1020]")),
    "drop a const": ("FrCall.attrs changed", change_in_call("const void* attrs;", "void* attrs;")),
    "drop an inner const": (
        "FrCall.inputs changed",
        change_in_call("* const* inputs;", "** inputs;"),
    ),
    "retype a parameter": (
        "FrStreams.poll_event changed",
        change("int64_t timeout_ns", "int32_t timeout_ns"),
    ),
    "retype behind a typedef": (
        "FrKernel.supports changed",
        change("int32_t (*FrSupportsFn)", "int64_t (*FrSupportsFn)"),
    ),
    "change a calling convention": (
        "FrStreams.destroy_stream changed",
        change("void (*destroy_stream)", "void (__attribute__((ms_abi)) *destroy_stream)"),
    ),
    "pack a struct": (
        "FrGatherAttrs.axis moved from offset 8 to 4",
        change("struct FrGatherAttrs {", "struct __attribute__((packed)) FrGatherAttrs {"),
    ),
    "retype a typedef": (
        "typedef FrBuffer changed",
        change("typedef uint64_t FrBuffer;", "typedef void* FrBuffer;"),
    ),
    "define an opaque struct": (
        "struct FrEvent changed from `opaque`",
        declare("struct FrEvent { uint32_t struct_size; };\n#define FR_EVENT_SIZE 4"),
    ),
    "retype the entry point": (
        "function ferrule_plugin_init changed",
        change("ferrule_plugin_init(const FrRuntime*", "ferrule_plugin_init(FrRuntime*"),
    ),
    "hide the entry point": (
        "function ferrule_plugin_init changed",
        change("FR_EXPORT FrCode ferrule_plugin_init", "FR_HIDDEN FrCode ferrule_plugin_init"),
    ),
    "retype a helper": (
        "function fr_dtype_size changed",
        change("fr_dtype_size(FrDType", "fr_dtype_size(uint64_t"),
    ),
    "change a value": ("constant FR_PENDING changed from `1` to `99`", BREAK),
    "change a derived value": ("constant FR_ANY_LAYOUT changed", define("FR_IN_PLACE", "0x80U")),
    "change a string": ("FR_STREAMS_EXTENSION changed", define("FR_STREAMS_EXTENSION", '"queues"')),
    "remove a constant": ("constant FR_PENDING was removed", change("#define FR_PENDING 1", "")),
    "undefine a constant": ("constant FR_PENDING was removed", declare("#undef FR_PENDING")),
    "change a function-like macro": (
        "macro FR_ADD_KERNEL changed",
        change("dtypes, flags, NULL)", "flags, dtypes, NULL)"),
    ),
    "change an attribute macro": ("macro FR_EXPORT changed", change('"default"', '"protected"')),
    "remove an op": ("op relu was removed", change(RELU, "")),
    "give an op another struct of one size": (
        "op gather changed from `FrGatherAttrs` to `FrArgmaxAttrs`",
        change(GATHER, "#include <ferrule/kernels/argmax_kernel.h>\n" + GATHER),
        change("gather, FR_GATHER_ATTRS_SIZE", "gather, FR_ARGMAX_ATTRS_SIZE"),
    ),
    "demote a primitive": ("primitive add was removed", change("FR_PRIMITIVE(add,", "FR_OP(add,")),
    "promote an op": ("primitive relu was added", change("FR_OP(relu,", "FR_PRIMITIVE(relu,")),
    "add a primitive": ("primitive novel was added", declare("FR_PRIMITIVE(novel, FR_NO_ATTRS);")),
    "move an op": (
        "op relu moved here from ferrule/kernels/activation_kernel.h",
        change(RELU, ""),
        declare(RELU),
    ),
    "remove a header": ("streams.h: the header was removed", remove("include/ferrule/streams.h")),
    "change the major version": ("FR_ABI_MAJOR changed to 2", define("FR_ABI_MAJOR", 2)),
}

BROKEN_RULES = {
    "size macro left behind": (
        "FrPlugin.novel",
        change("} FrPlugin;", "int8_t novel; } FrPlugin;"),
    ),
    "size macro with padding": (
        "FR_NOVEL_SIZE is 24, but the last field, FrNovel.b, ends at 20",
        declare("struct FrNovel { uint32_t struct_size; int64_t a; int32_t b; };"),
        declare("#define FR_NOVEL_SIZE sizeof(struct FrNovel)"),
    ),
    "no size macro": ("FR_NOVEL_SIZE", declare("struct FrNovel { uint32_t struct_size; };")),
    "no struct_size": ("FrNovel must start with", declare_struct("uint32_t a;", "a")),
    "nested struct": (
        "FrInner must start with",
        append("FrPlugin", "struct FrInner { int32_t a; }* novel"),
    ),
    "embedded struct": ("FrPlugin.novel (`struct FrTensor`)", append("FrPlugin", "FrTensor novel")),
    "struct argument": ("fr_novel passes a struct", declare("void fr_novel(FrTensor tensor);")),
    "attributes too large": (
        "op gather: FrGatherAttrs takes",
        append("FrGatherAttrs", "int8_t novel[FR_MAX_ATTRS_SIZE]"),
    ),
    "bare attribute size": ("op novel must give", declare("FR_OP(novel, 16);")),
    "variable": ("declaration fr_novel is not", declare("extern int32_t fr_novel;")),
    "long extension.h": ("the limit is 500", declare("\n" * 500, "FERRULE_EXTENSION_H")),
}


@table(BREAKS | BROKEN_RULES)
def test_a_break_fails_even_with_a_higher_minor_version(checkout, capsys, expected, edits):
    checkout.edit(RAISE_MINOR, *edits)
    assert checkout.run() == 1
    assert expected in capsys.readouterr().out


def test_each_unportable_field_is_named(checkout, capsys):
    refused = {
        "int a": "depends on the platform",
        "size_t b": "depends on the platform",
        "char c": "depends on the platform",
        "void (*d)(long size)": "depends on the platform",
        "FrMode e": "uses an enum",
        "FrFlag f": "uses bool",
        "uint32_t g : 1": "is a bit-field",
        "FrTensor h[2]": "holds a struct by value",
        "union { int32_t x; float y; } i": "uses a union",
    }
    checkout.edit(
        RAISE_MINOR,
        declare("#ifndef __cplusplus\ntypedef _Bool FrFlag;\n#else\ntypedef bool FrFlag;\n#endif"),
        declare("typedef enum { FR_MODE_A } FrMode;"),
        declare_struct(f"uint32_t struct_size; {'; '.join(refused)}; char z[4];", "z"),
    )
    assert checkout.run() == 1
    named = re.findall(r"FrNovel\.(\w) \(`.*`\) (.*)", capsys.readouterr().out)
    assert [name for name, _ in named] == list("abcdefghi")
    for (_, message), reason in zip(named, refused.values(), strict=True):
        assert reason in message


def test_each_unprefixed_name_is_named(checkout, capsys):
    checkout.edit(
        RAISE_MINOR,
        declare("#define A 1\n#define B(x) x\nenum { C };\ntypedef int32_t D;\nstruct E;"),
        declare("void f(void);"),
    )
    assert checkout.run() == 1
    assert re.findall(r"(\w+) lacks the prefix", capsys.readouterr().out) == list("ABCDEf")


UNREADABLE = {
    "error": ("unknown type name 'FrNovel'", change("FrBuffer buffer;", "FrNovel buffer;")),
    "warning": ("redefined", declare("#define FR_PENDING 99")),
    "not C99": ("is a C11 feature", declare("typedef int32_t FrCode;")),
    "not C++": ("as C++11", append("FrPlugin", "int32_t class", "class")),
    "a field for C++ alone": (
        "is laid out differently in C and C++",
        change(
            "FrBuffer buffer;", "\n#ifdef __cplusplus\nint64_t hidden;\n#endif\nFrBuffer buffer;"
        ),
    ),
    "bare sum": ("FR_IN_PLACE needs parentheses", define("FR_IN_PLACE", "0x2U + 0x2U")),
    "stale size macro": ("no member named 'imag'", change("double imag;", "double imaginary;")),
    "system header": ("'stdio.h' file not found", declare("#include <stdio.h>")),
    "private header": (
        "private.h, which is no public header",
        write("private.h", "\n"),
        declare('#include "../../private.h"'),
    ),
    "reused include guard": (
        "zeta.h declares nothing",
        write("include/ferrule/zeta.h", "#ifndef FERRULE_STREAMS_H\nint x;\n#endif\n"),
    ),
    "no version": ("FR_ABI_MINOR", change("#define FR_ABI_MINOR 0", "")),
    "no headers": ("extension.h is missing", lambda checkout: shutil.rmtree(checkout.include)),
    "no snapshot": ("holds no snapshot", remove("abi/1.0.json")),
    "unknown format": ("has format 99", edit_snapshot(format=99)),
    "not JSON": ("1.0.json is not a snapshot", write("abi/1.0.json", "<<<<<<<")),
    "wrong shape": ("1.0.json is not a snapshot", edit_snapshot(targets={"t": {"a.h": []}})),
    "empty snapshot": ("records no declarations", edit_snapshot(targets={})),
    "misnamed snapshot": ("must be 1.7.json", edit_snapshot(abi="1.7")),
    "unknown target": ("unknown target t", edit_snapshot(targets={"t": {"a.h": {"op a": ""}}})),
}


@table(UNREADABLE)
def test_unreadable_input_gives_no_verdict(checkout, capsys, expected, edits):
    checkout.edit(*edits)
    assert checkout.run() == 2
    assert expected in capsys.readouterr().err


def test_update_rewrites_a_draft(checkout):
    checkout.edit(BREAK)
    assert checkout.run("--update") == 0
    assert checkout.run() == 0


@table(
    {
        "frozen snapshot": ("ABI 1.0 is frozen", FREEZE, declare("#define FR_NOVEL 1")),
        "break of an older snapshot": ("FR_PENDING changed", RAISE_MINOR, BREAK),
        "broken rule": ("FrPlugin.novel", append("FrPlugin", "int novel")),
    }
)
def test_update_refuses_and_writes_nothing(checkout, capsys, expected, edits):
    checkout.edit(*edits)
    before = checkout.snapshots()
    assert checkout.run("--update") == 1
    assert expected in capsys.readouterr().out
    assert checkout.snapshots() == before


def test_every_snapshot_binds_and_the_version_cannot_fall(checkout, capsys):
    checkout.edit(FREEZE, RAISE_MINOR, declare("#define FR_NOVEL 1"))
    frozen = checkout.snapshots()["1.0.json"]
    assert checkout.run("--update") == 0
    assert checkout.snapshots()["1.0.json"] == frozen

    checkout.edit(define("FR_ABI_MINOR", 0), define("FR_NOVEL", 2), BREAK)
    assert checkout.run() == 1
    output = capsys.readouterr().out
    assert "FR_ABI_MINOR was lowered to 0 [ABI 1.1]" in output
    assert "FR_NOVEL changed from `1` to `2` [ABI 1.1]" in output
    assert "FR_PENDING changed from `1` to `99` [ABI 1.0]" in output


def test_layouts_and_values_agree_with_the_c_compiler(pristine, tmp_path):
    surface = read_surface(pristine.include.resolve(), "x86_64-unknown-linux-gnu")
    claims = [
        f"offsetof(struct {struct.name}, {field.name}) == {field.offset} && "
        f"sizeof(((struct {struct.name}*)0)->{field.name}) == {field.size} && "
        f"__builtin_types_compatible_p(__typeof__(((struct {struct.name}*)0)->{field.name}), "
        f"{field.type})"
        for struct in surface.all(Kind.STRUCT)
        for field in struct.fields
    ]
    assert len(claims) > 50
    constants = surface.all(Kind.CONSTANT)
    claims += [f"{each.name} == {each.value}" for each in constants if each.value is not None]
    source = tmp_path / "claims.c"
    source.write_text(
        "".join(f"#include <{header}>\n" for header in surface.headers)
        + "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    )
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run([*compiler, "-fsyntax-only", f"-I{pristine.include}", source], check=True)


def test_a_change_for_one_platform_alone_is_found_and_named(portable, capsys):
    portable.edit(declare("#ifndef __APPLE__\n#define FR_NOVEL 1\n#endif"))
    assert portable.run("--update") == 0
    portable.edit(
        change("#ifndef __APPLE__\n#define FR_NOVEL", "#ifndef __aarch64__\n#define FR_NOVEL"),
        change("#define FR_OK 0", "#define FR_OK 99"),
        change(
            "struct FrGatherAttrs {",
            "struct\n#ifdef _WIN32\n__attribute__((packed))\n#endif\nFrGatherAttrs {",
        ),
    )
    assert portable.run() == 1
    output = capsys.readouterr().out
    assert "offset 8 to 4 [x86_64-pc-windows-msvc, x86_64-pc-windows-gnu] [ABI 1.0]" in output
    assert "FR_NOVEL was removed [aarch64-unknown-linux-gnu] [ABI 1.0]" in output
    assert "FR_NOVEL was added without raising FR_ABI_MINOR [x86_64-apple-macos]" in output
    assert output.count("FR_OK changed from `0` to `99` [ABI 1.0]") == 1


def test_every_committed_snapshot_covers_linux_macos_and_windows():
    for path in (REPOSITORY / "extension_api/abi").glob("*.json"):
        targets = " ".join(json.loads(path.read_text())["targets"])
        for platform in ("x86_64-unknown-linux", "aarch64-unknown-linux", "macos", "windows"):
            assert platform in targets, path


@pytest.mark.parametrize("target", gate.TARGETS[1:])
def test_structs_read_the_same_for_other_64_bit_targets(pristine, target):
    usual = read_surface(pristine.include.resolve(), "x86_64-unknown-linux-gnu")
    other = read_surface(pristine.include.resolve(), target)
    assert other.all(Kind.STRUCT) == usual.all(Kind.STRUCT)


def test_the_committed_snapshot_matches_from_any_directory(tmp_path):
    result = subprocess.run([sys.executable, SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    # Raising the minor version passes the gate, but protects nothing new until it is recorded.
    version = re.search(r"ABI (\d+\.\d+)", result.stdout)[1]
    assert (REPOSITORY / f"extension_api/abi/{version}.json").is_file()


@pytest.mark.parametrize(
    ("command", "expected"),
    [([SCRIPT, "--frobnicate"], "usage:"), (["-S", "-E", SCRIPT], "pip install libclang")],
    ids=["unknown flag", "no libclang"],
)
def test_wrong_usage_exits_2_without_a_traceback(command, expected):
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert result.returncode == 2
    assert expected in result.stderr
    assert "Traceback" not in result.stderr
