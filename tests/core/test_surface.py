"""The public names, signatures, commands and flags are a promise: none goes, or comes unnoticed.

After adding one on purpose, run this in tests/:

    python -m support.surface > core/fixtures/surface.txt
"""

import inspect
from pathlib import Path

from support import ROOT, surface

PROMISED = Path(__file__).with_name("fixtures") / "surface.txt"


def test_the_surface_is_the_promised_one():
    promised, present = set(PROMISED.read_text().splitlines()), set(surface.listing())
    assert {"gone": promised - present, "new": present - promised} == {"gone": set(), "new": set()}


def test_each_function_and_class_of_ours_has_a_docstring():
    names = surface.python_names().items()
    ours = {name: x for name, x in names if callable(x) and x.__module__.startswith("ferrule")}
    assert len(ours) > 200
    assert [name for name, x in ours.items() if not inspect.getdoc(x)] == []


def test_the_manual_has_each_environment_variable():
    manual = (ROOT / "docs/using/command-line.md").read_text()
    assert [name for name in surface.environment_variables() if f"`{name}=" not in manual] == []
