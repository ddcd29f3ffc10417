"""ferrule_register_kernels(), on a copy of the NPU plugin that has only extension_api/."""

import re
import shutil

import pytest

import ferrule as fr
from support import ROOT, run
from support.plugins import cmake_build

RELU = """
#include <ferrule/kernels/activation_kernel.h>

#include "funcs/elementwise.h"

UNARY_ROW(relu_f32, f32, f32, x < 0 ? 0 : x)

FrCode fr_relu_kernel(const FrCall* call, FrError* error) {
  return npu_launch_rows(call, relu_f32, error);
}

FR_REGISTER_KERNELS(activation, registry) {
  static const FrDType dtypes[] = {FR_FLOAT32, 0};
  FR_ADD_KERNEL(registry, relu, dtypes, FR_ANY_LAYOUT);
}
"""


@pytest.fixture
def project(tmp_path):
    project = tmp_path / "a vendor"
    shutil.copytree(ROOT / "extension_api", project / "extension_api")
    shutil.copytree(ROOT / "plugins/npu", project / "npu")
    (project / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.26)
        project(vendor LANGUAGES C)
        include(extension_api/cmake/FerrulePlugin.cmake)
        add_subdirectory(npu)
    """)
    return project


def build(project, only="", check=True):
    return cmake_build(project, project / "build", f"-DFERRULE_NPU_KERNELS={only}", check=check)


def registered(project):
    table = (project / "build/npu/ferrule_npu_kernels.c").read_text()
    return set(re.findall(r"fr_register_(\w+)_kernels\(", table))


def rebuild(project):
    run("cmake", "--build", project / "build")


def test_adding_a_kernel_is_adding_a_file(project, site):
    build(project)
    (project / "npu/kernels/activation_kernel.c").write_text(RELU)
    rebuild(project)
    x = fr.asarray([-1.0, 2.0], device=site.install(project / "build/npu/ferrule_npu.so"))
    with fr.profile() as profile:
        y = fr.nn.relu(x)
    assert y.tolist() == [0, 2]
    assert [(record.op, record.route) for record in profile.records] == [("relu", "kernel")]


def test_a_restricted_build_takes_what_it_reuses_and_no_more(project):
    build(project, "scatter;where_kernel.c")
    assert registered(project) == {"scatter", "copy", "where"}
    objects = {path.name for path in (project / "build").rglob("*_kernel.c.o")}
    assert objects == {"scatter_kernel.c.o", "copy_kernel.c.o", "where_kernel.c.o"}


def test_reuse_is_followed_through_other_kernels_and_helpers_at_each_build(project):
    build(project, "where")
    assert registered(project) == {"where"}
    (project / "npu/funcs/helper.h").write_text("#  include <ferrule/kernels/scatter_kernel.h>\n")
    with (project / "npu/kernels/where_kernel.c").open("a") as source:
        source.write('// #include <ferrule/kernels/matmul_kernel.h>\n#include "funcs/helper.h"\n')
    rebuild(project)
    assert registered(project) == {"where", "scatter", "copy"}


def test_an_unknown_kernel_file_is_named(project):
    result = build(project, "scater", check=False)
    assert result.returncode != 0
    assert "scater_kernel" in result.stderr
