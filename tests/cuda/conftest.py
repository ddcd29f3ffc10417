"""These tests need the plugin and the stand-in, which run.py builds before it starts them."""

import ctypes
import os
from pathlib import Path

import pytest

import ferrule as fr

if "STAND_IN_LAPACK" not in os.environ:
    collect_ignore_glob = ["*"]


@pytest.fixture(autouse=True)
def on_the_gpu():
    with fr.fallback("error"), fr.default_device("cuda"):
        yield
        fr.synchronize("cuda")
    fr.configure("cuda", tf32=False, graphs=True, cache_mb=256)


@pytest.fixture(scope="session")
def stand_in():
    return ctypes.CDLL("libcuda.so.1")


@pytest.fixture
def calls(stand_in):
    """Gives a function that runs some work, and counts its calls of one function of the API."""

    def count(function, work):
        before = stand_in.stand_in_calls(function.encode())
        work()
        return stand_in.stand_in_calls(function.encode()) - before

    return count


@pytest.fixture
def build():
    return Path(os.environ["LD_LIBRARY_PATH"]).parent


@pytest.fixture
def only_libraries(build, tmp_path):
    """Gives a library path on which the stand-in is only the named libraries."""

    def path_with(*names):
        for name in names:
            (library,) = (build / "stand_in").glob(f"lib{name}.so.*")
            (tmp_path / library.name).symlink_to(library)
        return tmp_path

    return path_with
