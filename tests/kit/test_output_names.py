"""A model's output names become the members of an archive, whatever they hold."""

import ast
import random
import re
import zipfile
from pathlib import PureWindowsPath

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper

from ferrule._base.npz import save_arrays
from ferrule._cli import main

ORDINARY = [
    "y",
    "Y",
    "file",
    "aux",
    "y:0",
    "onnx::Add_5",
    "present.0.key",
    "a/b",
    "a",
    "50% é",
    "..",
]
AWKWARD = [
    *("../up", "/abs", "a/../../up", "..\\up", "C:/x", "C:x", ".. /up"),  # These would escape,
    *("n\0a", "n\0b", "a//b", "a/./b", "y.npy", "a.npy/b"),  # these collide,
    *("x" * 70_000, "x" * 70_001, "é" * 200, "line\nbreak"),  # and these not be written.
]


def check_archive(path, keys, folder):
    """The array of each name holds that name's position, by `np.load` and once extracted."""
    with np.load(path) as saved:
        assert [saved[key].item() for key in keys] == list(range(len(keys)))
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        archive.extractall(folder)
    assert [np.load(folder / member).item() for member in members] == list(range(len(keys)))
    for member in map(PureWindowsPath, set(members) - {"y:0.npy"}):
        assert not member.anchor
        assert ".." not in (part.strip() for part in member.parts)


def test_run_saves_every_output_and_says_which_have_other_keys(tmp_path):
    names = [*ORDINARY, "..%2Fup", "y.npy.npy", *AWKWARD]
    nodes = [helper.make_node("Constant", [], [n], value_int=i) for i, n in enumerate(names)]
    outputs = [helper.make_tensor_value_info(name, TensorProto.INT64, []) for name in names]
    graph = helper.make_graph(nodes, "names", [], outputs)
    model, saved = tmp_path / "model.onnx", tmp_path / "out.npz"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), model)

    result = CliRunner().invoke(main, ["run", str(model), "--output", str(saved)])
    assert result.exit_code == 0, result.output
    told = re.findall(r"^Output (.*) has the key (.*): ", result.stdout, re.MULTILINE)
    renamed = {ast.literal_eval(name): ast.literal_eval(key) for name, key in told}
    assert list(renamed) == AWKWARD
    check_archive(saved, [renamed.get(name, name) for name in names], tmp_path / "extracted")


@pytest.mark.parametrize("seed", range(5))
def test_names_made_of_awkward_pieces_never_collide(tmp_path, seed):
    rng = random.Random(seed)
    pieces = ["a", "/", ".", ".npy", "\0", "%00", "%2F", "_2", "\udc80"]
    names = dict.fromkeys("".join(rng.choices(pieces, k=rng.randint(0, 4))) for _ in range(200))
    keys = save_arrays(tmp_path / "out.npz", {name: np.array(i) for i, name in enumerate(names)})
    check_archive(tmp_path / "out.npz", list(keys.values()), tmp_path / "extracted")
