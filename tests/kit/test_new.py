"""`ferrule new` writes a project that works as it is, or writes nothing."""

import os
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from ferrule._cli import main
from support import ROOT, run, run_ferrule, run_python
from support.plugins import SOURCES, build_project, cmake_build


def new(*arguments):
    return CliRunner().invoke(main, ["new", *map(str, arguments)], catch_exceptions=False)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("name", "folder"), [("int", "a b é"), ("class", "deep/e,r [1]")])
def test_a_project_builds_and_passes_its_tests_even_under_a_keyword(name, folder, tmp_path):
    assert new(name, "--output", folder).exit_code == 0
    project = tmp_path / folder
    mentions = [path for path, text in contents(project).items() if b"acme" in text + path.encode()]
    assert all(path.startswith("extension_api/") for path in mentions)  # Copied as it is.
    variable = f"{name}={build_project(project)}"
    result = run(sys.executable, "-m", "pytest", cwd=project, FERRULE_PLUGIN_LIBRARY=variable)
    assert "3 passed" in result.stdout


def test_an_sdk_that_is_installed_into_the_package_ships_and_loads(tmp_path):
    project = tmp_path / "work [old]/ferrule-acme"
    new("acme", "--output", project)
    (project / "sdk.c").write_text("int sdk_start(void) { return 0; }\n")
    (project / "funcs/driver.c").write_text("int sdk_start(void), (*start)(void) = sdk_start;\n")
    with (project / "CMakeLists.txt").open("a") as file:
        file.write("""
            add_library(sdk SHARED sdk.c)
            target_link_libraries(ferrule_acme PRIVATE sdk)
            install(TARGETS sdk DESTINATION ferrule_acme)
        """)
    pip = sys.executable, "-m", "pip"
    run(*pip, "wheel", "--no-build-isolation", "--config-settings=build-dir=build", project)
    (wheel,) = tmp_path.glob("*.whl")
    run(*pip, "install", "--target", "site", wheel)
    for library in (project / "build/ferrule_acme.so", "site/ferrule_acme/ferrule_acme.so"):
        linkage = run("readelf", "-d", library).stdout
        assert "libsdk" in linkage
        assert "path: [$ORIGIN]" in linkage  # An empty entry would mean the working folder.
    assert run_ferrule("audit", wheel).returncode == 0
    assert run_ferrule("doctor", "acme", PYTHONPATH=tmp_path / "site").returncode == 0


def test_a_project_carries_the_public_api_as_it_is(tmp_path):
    new("acme")
    for folder in ("include", "cmake"):
        copy = tmp_path / "ferrule-acme/extension_api" / folder
        assert contents(copy) == contents(ROOT / "extension_api" / folder)
    assert (tmp_path / "ferrule-acme/extension_api/LICENSE").is_file()


def test_a_leaking_header_fails_the_projects_build_with_the_chain(tmp_path):
    new("acme", "--output", ".")
    header = tmp_path / "extension_api/include/ferrule/kernels/sort_kernel.h"
    header.write_text('#ifdef ACME_V2\n#include "funcs/launch.h"\n#endif\n' + header.read_text())
    result = cmake_build(tmp_path, tmp_path / "build", check=False)
    assert result.returncode != 0
    assert all(part in result.stdout for part in ("sort_kernel.h:2", "ACME_V2", "funcs/launch.h"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "is reserved") for name in ("cpu", "cuda", "custom", "npu_simulator")),
        *((name, "as in 'acme'") for name in ("", "9lives", "../up", "é", 'a"b', "a\n", "CPU")),
        *((name, "as in 'big_chip'") for name in ("Big-Chip", "big__chip", "custom:big_chip_")),
        ("a" * 33, "the limit is 32"),
    ],
)
def test_a_bad_name_is_refused(name, cause, tmp_path):
    result = new(name)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("existing", "cause"),
    [
        ("ferrule-acme/plugin.c", "is not empty: it holds 'plugin.c'"),
        ("ferrule-acme/.hidden", "is not empty: it holds '.hidden'"),
        ("ferrule-acme", "is not a folder"),
    ],
)
def test_nothing_is_overwritten(existing, cause, tmp_path):
    Path(existing).parent.mkdir(exist_ok=True)
    Path(existing).write_text("mine")
    result = new("acme")
    assert result.exit_code == 2
    assert cause in result.stderr
    assert contents(tmp_path) == {existing: b"mine"}


def test_a_folder_in_use_is_known_by_a_roundabout_path(tmp_path):
    Path("notes").touch()
    assert new("acme", "--output", "absent/..").exit_code == 2
    assert list(tmp_path.iterdir()) == [tmp_path / "notes"]


def test_a_folder_that_cannot_be_made_is_named():
    Path("file").touch()
    for folder in ("file/project", "x" * 300):
        result = new("acme", "--output", folder)
        assert result.exit_code == 1
        assert folder.removesuffix("/project") in result.stderr


@pytest.mark.parametrize("folder", ["empty", "empty/new/project"])
def test_a_failure_halfway_leaves_nothing_behind(folder, tmp_path):
    Path("empty").mkdir()
    script = f"""
        import resource
        from ferrule._cli import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))  # The template fits, not the rest.
        main(["new", "acme", "--output", {folder!r}])
    """
    result = run_python(script, check=False, PYTHONDONTWRITEBYTECODE=1)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: nothing was written")
    assert list(tmp_path.rglob("*")) == [tmp_path / "empty"]


def test_the_installed_folders_serve_a_build_that_a_vendor_has_already(tmp_path):
    include, cmake = (run_ferrule(flag).stdout.strip() for flag in ("--include-dir", "--cmake-dir"))
    run("cc", "-shared", "-fPIC", f"-I{include}", SOURCES / "picky.c", "-o", "plain.so")
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.26)
        project(sdk C)
        find_package(Ferrule CONFIG REQUIRED)
        ferrule_add_plugin(found SOURCES "{SOURCES}/picky.c")
    """)
    cmake_build(".", "build", f"-DFerrule_DIR={cmake}")
    run_python(
        "assert fr.asarray([1], device='plain').to_device('found').tolist() == [1]",
        FERRULE_PLUGIN_LIBRARY=os.pathsep.join(["plain=plain.so", "found=build/found.so"]),
    )
