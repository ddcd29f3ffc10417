"""Weights in files of their own, which must be in the model's folder."""

import os

import numpy as np
import onnx
import pytest

import ferrule as fr
from support.models import save_linear_model


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


def save_with_weights_at(path, location, **fields):
    """Return the model's path and its weights' bytes, which are for the test to put somewhere."""
    model = onnx.load(save_linear_model(path))
    (tensor,) = model.graph.initializer
    data = tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path, data


def runs(path, device="cpu"):
    return fr.onnx.load(path, device).run({"x": [[1, 1, 1]]})["y"].tolist() == [[6, 0]]


def test_as_onnx_saves_them(device, path):
    model = onnx.load(save_linear_model(path))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert runs(path, device)
    (path.parent / "weights").unlink()
    with pytest.raises(fr.ModelError, match="'weights', is not a file"):
        fr.onnx.load(path)


def test_at_an_odd_offset_in_a_subfolder_from_another_directory(folder, monkeypatch):
    _, data = save_with_weights_at(folder / "m.onnx", "data/w", offset=3, length=24)
    (folder / "data").mkdir()
    (folder / "data/w").write_bytes(b"abc" + data + b"more")
    (folder.parent / "alias").symlink_to(folder)
    monkeypatch.chdir(folder.parent)
    assert runs("model/m.onnx")
    assert runs("alias/m.onnx")


def test_in_a_download_cache_of_links_to_blobs(tmp_path, folder):
    (blobs := tmp_path / "blobs").mkdir()
    _, data = save_with_weights_at(blobs / "1f", "weights")
    (blobs / "2e").write_bytes(data)
    (folder / "m.onnx").symlink_to("../blobs/1f")
    (folder / "weights").symlink_to("../blobs/2e")
    assert runs(folder / "m.onnx")

    (blobs / "2e").rename(tmp_path / "elsewhere")
    (blobs / "2e").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(fr.ModelError, match="outside the model's folder"):
        fr.onnx.load(folder / "m.onnx")


@pytest.mark.parametrize("location", ["../w", "sub/../../w", "{}/w", "link", "up/w", "../model2/w"])
def test_not_outside_the_folder(tmp_path, folder, location):
    path, data = save_with_weights_at(folder / "m.onnx", location.format(tmp_path))
    (tmp_path / "model2").mkdir()
    for file in ("w", "model2/w"):
        (tmp_path / file).write_bytes(data)
    (folder / "link").symlink_to(tmp_path / "w")
    (folder / "up").symlink_to(tmp_path)
    with pytest.raises(fr.ModelError, match="outside the model's folder"):
        fr.onnx.load(path)


@pytest.mark.parametrize(
    ("location", "fields", "message"),
    [
        ("w", {"offset": 4}, "truncated"),
        ("w", {"length": 2**60}, "its shape takes 24"),
        ("w", {"offset": -1}, "offset"),
        ("pipe", {}, "is not a file"),
        ("loop", {}, "is not a file"),
        ("", {}, "is not a file"),
    ],
)
def test_data_that_is_not_there(folder, location, fields, message):
    path, data = save_with_weights_at(folder / "m.onnx", location, **fields)
    (folder / "w").write_bytes(data)
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe")
    with pytest.raises(fr.ModelError, match=message):
        fr.onnx.load(path)


def test_a_model_in_memory_does_not_look_in_the_current_directory(folder, monkeypatch):
    path, data = save_with_weights_at(folder / "m.onnx", "w")
    (folder / "w").write_bytes(data)
    monkeypatch.chdir(folder)
    with pytest.raises(fr.ModelError, match="has no folder"):
        fr.onnx.backend.prepare(onnx.load(path, load_external_data=False))
    assert fr.onnx.backend.prepare(onnx.load(path)).run(np.ones((1, 3), "f4")).y.tolist() == [
        [6, 0]
    ]
