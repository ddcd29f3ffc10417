"""A model's memory comes back at once, with no help from the garbage collector."""

import gc

import numpy as np
import pytest

import ferrule as fr
from support.models import save_text_model

WEIGHTS = f"float[1, 64, 16] w = {{{', '.join(['0.01'] * 1024)}}}"

GRAPHS = {
    "one plan": "a = Mul(w, w) b = Transpose<perm = [0, 2, 1]>(a) y = MatMul(x, b)",
    "float16": "a = Cast<to = 10>(w) b = Mul(a, a) c = Sqrt(b) d = Cast<to = 1>(c) y = Add(d, x)",
    "a data-dependent shape": "a = Add(w, x) b = NonZero(a) y = Neg(b)",
    "a loop": """y = Loop(two, , x) <body = step(int64 i, bool c, float[n, 1, 16] s) => (d, t) {
        d = Identity(c) a = SequenceConstruct(s, w) b = SequenceAt(a, i) t = Add(s, b) }>""",
    "a long recurrence": "y = LSTM<hidden_size = 16>(x, w, w)",
    "an error": "y = Concat<axis = 0>(x, w)",
}


@pytest.fixture
def without_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def loaded_and_run(path, name):
    graph = f"(float[n, 1, 16] x) => (y) <{WEIGHTS}, int64 two = {{2}}> {{ {GRAPHS[name]} }}"
    model = fr.onnx.load(save_text_model(path, graph))
    loaded = live_bytes()
    for length in (17, 18):
        try:
            model.run({"x": np.ones((length, 1, 16), np.float32)})
        except fr.ArgumentError:
            assert name == "an error"
    return model, loaded


def live_bytes():
    fr.synchronize()
    return fr.memory_stats().live


@pytest.mark.parametrize("name", GRAPHS)
def test_deleting_a_model_frees_all_that_it_held(target, path, without_collector, name):
    loaded_and_run(path, name)  # Fills the caches that all models share.
    before = live_bytes()
    model, loaded = loaded_and_run(path, name)
    assert loaded >= before + 4096
    del model
    assert live_bytes() == before


@pytest.mark.parametrize("name", GRAPHS)
def test_empty_cache_leaves_only_the_weights(target, path, without_collector, name):
    fr.empty_cache()
    model, loaded = loaded_and_run(path, name)
    fr.empty_cache()
    assert live_bytes() <= loaded + 64  # A small constant may have been copied to the device.
    del model
