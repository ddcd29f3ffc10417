"""FERRULE_PLUGIN_LIBRARY loads a library that is in no wheel."""

import json
import os

import pytest

from support import run_ferrule, run_python
from support.plugins import compile_level0


def described(folder, description):
    return compile_level0(folder, f'table.description = "{description}"')


def listing(variable, **options):
    result = run_ferrule("devices", "--json", FERRULE_PLUGIN_LIBRARY=variable, **options)
    return {entry["name"]: entry for entry in json.loads(result.stdout)}


def test_several_libraries_load_beside_the_installed_ones(tmp_path):
    folder = tmp_path / "a b=é"
    folder.mkdir()
    variable = os.pathsep.join([f"one={described(folder, 1)}", f"two={described(folder, 2)}"])
    script = """
        x = fr.asarray([1, 2], device="custom:one").to_device("two").to_device("npu")
        assert x.tolist() == [1, 2]
    """
    run_python(script, FERRULE_PLUGIN_LIBRARY=variable)


@pytest.mark.parametrize("spelling", ["acme={}", " acme = ./{}\r", "acme=~/{}" + os.pathsep])
def test_paths_as_people_type_them(tmp_path, spelling):
    variable = spelling.format(described(tmp_path, "draft").name)
    entry = listing(variable, cwd=tmp_path, HOME=tmp_path)["custom:acme"]
    assert (entry["description"], entry["distribution"]) == ("draft", "FERRULE_PLUGIN_LIBRARY")


def test_a_library_takes_the_place_of_the_installed_wheel_even_if_it_is_missing(site, tmp_path):
    name = site.install_level0()
    assert listing(f"{name}={described(tmp_path, 'new')}")[f"custom:{name}"]["description"] == "new"
    entries = listing(f"{name}={tmp_path}/gone.so")
    assert entries["cpu"]["available"]
    assert not entries[f"custom:{name}"]["available"]
    assert f"{tmp_path}/gone.so" in entries[f"custom:{name}"]["reason"]


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("build/acme.so", "'build/acme.so', which is not like"),
        ("acme=", "'acme=', which is not like"),
        ("a/b=acme.so", "'a/b=acme.so', which is not like"),
        (f"acme=a.so{os.pathsep}acme=b.so", "'acme' twice"),
    ],
)
def test_a_malformed_variable_is_named(variable, cause):
    result = run_ferrule("devices", FERRULE_PLUGIN_LIBRARY=variable)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: FERRULE_PLUGIN_LIBRARY")
    assert cause in result.stderr
