"""Builds small plugins, and installs them as pip would."""

import itertools
import shutil
import sys

import ferrule as fr
from support import ROOT, run

SOURCES = ROOT / "tests/plugins/sources"
INCLUDE = ROOT / "extension_api/include"

HOOK = """
from pathlib import Path
import pluggy

@pluggy.HookimplMarker("ferrule")
def ferrule_plugin_library():
    return Path(__file__).with_name("plugin.so"), {options!r}
"""

_BEYOND_LEVEL_1 = "custom_ops", "engine"
_numbers = itertools.count()


class Site:
    """A folder of installed plugins. A process loads each name once, so names are made unique."""

    def __init__(self, path):
        self.path = path
        path.mkdir(exist_ok=True)

    def install(self, library=None, *, name=None, project=None, hook=HOOK, options=None):
        """Return the device type."""
        name = name or f"acme{next(_numbers)}"
        project = project or f"ferrule-{name}"
        package = self.path / project.replace("-", "_")
        package.mkdir()
        (package / "__init__.py").write_text(hook.replace("{options!r}", repr(options or {})))
        if library:
            shutil.copy(library, package / "plugin.so")
        info = self.path / f"{package.name}-2.5.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project}\nVersion: 2.5\n")
        (info / "entry_points.txt").write_text(f"[ferrule.plugins]\n{name} = {package.name}\n")
        return name

    def install_level0(self, at_init="", *, code="", link=(), **installation):
        library = compile_level0(self.path, at_init, code=code, link=link)
        return self.install(library, **installation)


def sloppy_device(folder, built_plugins, error):
    """A device of sloppy.c, whose functions err "up", "down" or "mixed"."""
    name = Site(folder).install(built_plugins / "sloppy.so", options={"error": error})
    sys.path.append(str(folder))
    device = fr.empty(0, device=name).device
    sys.path.remove(str(folder))
    return device


def compile_level0(folder, at_init="", *, code="", link=()):
    """Build level0.h's plugin, with more `code` and with statements to run at its start."""
    source = folder / f"source{next(_numbers)}.c"
    source.write_text(f"""
        #include "level0.h"
        {code}
        FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin,
                                   FrError* error) {{
          *plugin = &table;
          {at_init};
          return FR_OK;
        }}
    """)
    return compile_library(source, *link)


def compile_level1_abi_1_0(folder):
    """Build level1.c and the NPU's kernels against the frozen headers of ABI 1.0."""
    npu, include = ROOT / "plugins/npu", ROOT / "tests/extension_api/frozen/include"
    kernels = [
        source
        for source in sorted(npu.glob("kernels/*_kernel.c"))
        if (include / f"ferrule/kernels/{source.stem}.h").exists()
    ]
    funcs = [source for source in npu.glob("funcs/*.c") if source.stem not in _BEYOND_LEVEL_1]
    names = [source.stem.removesuffix("_kernel") for source in kernels]
    table = folder / "kernels.c"
    table.write_text(f"""
        #include <ferrule/extension.h>
        {"".join(f"FR_REGISTER_KERNELS({name}, registry);" for name in names)}
        void fr_register_kernels(FrRegistry* registry) {{
          {"".join(f"fr_register_{name}_kernels(registry);" for name in names)}
        }}
    """)
    sources, library = [SOURCES / "level1.c", table, *funcs, *kernels], folder / "level1.so"
    options = "-shared", "-fPIC", "-O1", "-fvisibility=hidden", "-pthread", "-Wl,-z,defs"
    run_tool("cc", *options, f"-I{include}", f"-I{npu}", *sources, "-lm", "-o", library)
    return library


def run_tool(*command, check=True):
    """A sanitizer that is loaded into these tests must stay out of the compiler."""
    return run(*command, check=check, LD_PRELOAD="")


def compile_library(source, *flags):
    library = source.with_suffix(".so")
    includes = f"-I{INCLUDE}", f"-I{SOURCES}"
    run_tool("cc", "-shared", "-fPIC", *includes, source, *flags, "-o", library)
    return library


def cmake_build(source, build, *options, check=True):
    configured = run_tool("cmake", "-GNinja", "-S", source, "-B", build, *options, check=check)
    return configured if configured.returncode else run_tool("cmake", "--build", build, check=check)


def build_project(project):
    """Build what `ferrule new` wrote, with warnings as errors, and return its library."""
    options = "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON"
    cmake_build(project, project / "build", *options)
    (library,) = (project / "build").glob("*.so")
    return library
