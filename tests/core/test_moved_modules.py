"""Pickles name functions and classes by their module, and still open after a module has moved."""

import importlib
import pickle
import sys
from pathlib import Path

import pytest

import ferrule as fr
from ferrule._base.moved import MOVED
from support import run, surface

# Written once, by the first release: each public function and class, an object of each class that
# users are handed, and each error. Never regenerate it.
RELEASED = Path(__file__).with_name("fixtures") / "public_names_version1.pickle"


@pytest.fixture(scope="module")
def released():
    return pickle.loads(RELEASED.read_bytes())


def test_each_function_and_class_opens_as_itself(released):
    present = surface.python_names()
    assert len(released["names"]) > 200
    assert [name for name, value in released["names"].items() if value != present[name]] == []


def test_each_result_opens_with_its_class_and_its_fields(released):
    present = surface.results()
    for name, value in released["results"].items():
        assert type(value) is type(present[name]), name
        assert surface.members(value).keys() == surface.members(present[name]).keys(), name
    assert released["results"]["compile()"](fr.zeros(())).item() == 1
    assert "exp(x)" in str(released["results"]["compile().explain()"])


def test_each_error_opens(released):
    assert all(isinstance(error, fr.FerruleError) for error in released["errors"])
    assert {error.args for error in released["errors"]} == {("message",)}


def test_an_old_path_is_the_new_module():
    for old, new in MOVED.items():
        assert importlib.import_module(old) is importlib.import_module(new)


def test_an_old_path_may_be_the_first_that_a_process_imports():
    sort = b"cferrule._array.ordering\nsort\n."
    script = f"import pickle; print(pickle.loads({sort!r}).__name__)"
    assert run(sys.executable, "-c", script).stdout == "sort\n"
