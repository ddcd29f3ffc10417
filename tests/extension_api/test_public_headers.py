import re
import sys
from importlib import metadata

import pytest

import ferrule as fr
from support import run
from support.plugins import INCLUDE

HEADERS = sorted(path.relative_to(INCLUDE).as_posix() for path in INCLUDE.rglob("*.h"))


def declared(macro):
    text = "".join((INCLUDE / header).read_text() for header in HEADERS)
    return set(re.findall(rf"^{macro}\((\w+),", text, re.MULTILINE))


def ops_with_kernels(device):
    plugin = fr.empty(0, device=device).device._plugin
    return {op.name: set(plugin.kernel_dtypes(op)) for op in fr._core.all_ops}


@pytest.mark.parametrize("compiler", [("cc", "-xc", "-std=c99"), ("c++", "-xc++", "-std=c++11")])
def test_each_installed_header_compiles_alone(compiler):
    installed = metadata.distribution("ferrule").locate_file("ferrule/extension_api/include")
    flags = "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{installed}"
    assert len(HEADERS) > 20
    run(*compiler, *flags, *(installed / header for header in HEADERS))


def test_each_declared_op_has_a_rule_and_a_cpu_kernel_or_host_step():
    kernels = ops_with_kernels("cpu")
    assert kernels.keys() == declared("FR_OP") | declared("FR_PRIMITIVE")
    host_steps, copies = {"fft", "ifft", "rfft", "irfft"}, {"concat", "pad"}
    assert {op for op, dtypes in kernels.items() if not dtypes} == host_steps | copies


def test_the_npu_has_the_primitives_sdpa_and_an_int8_unit_alone():
    kernels = {op: dtypes for op, dtypes in ops_with_kernels("npu").items() if dtypes}
    int8_unit = {"quantize", "dequantize", "qlinear_matmul", "qlinear_conv", "qlinear_max_pool"}
    assert kernels.keys() == declared("FR_PRIMITIVE") | {"sdpa"} | int8_unit
    others = [dtypes for op, dtypes in kernels.items() if op not in {*int8_unit, "copy"}]
    assert set.union(*others) == {fr.float32, fr.int64, fr.bool}
    assert len(declared("FR_PRIMITIVE")) <= 32


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF symbols")
@pytest.mark.parametrize("package", ["ferrule_cpu", "ferrule_npu_simulator"])
def test_a_plugin_exports_one_symbol_and_imports_none_of_ours(package):
    library, _ = __import__(package).ferrule_plugin_library()
    assert run("nm", "-Dj", "--defined-only", library).stdout.split() == ["ferrule_plugin_init"]
    imported = run("nm", "-Dj", "--undefined-only", library).stdout.split()
    assert not [name for name in imported if re.search(r"^fr_|ferrule|^_?Py", name)]
