"""An If whose branches compute nothing is traced, if its condition comes from shapes."""

import numpy as np

import ferrule as fr
from support.models import save_text_model
from support.symbolic_models import check, matrices

CHOICE = """y = If(condition) <
    then_branch = long () => (a) { a = Constant<value = float[3] {1, 2, 3}>() },
    else_branch = short () => (b) { b = Constant<value = float[2] {4, 5}>() }>"""


def test_a_condition_on_a_length_is_a_guard(path, target):
    nodes = f"size = Size(x) condition = Greater(size, limit) {CHOICE}"
    save_text_model(path, f"(float[n] x) => (y) <int64 limit = {{4}}> {{ {nodes} }}")
    all_feeds = matrices((2,), (4,), (5,), (9,), (3,))
    assert check(path, all_feeds) == [1, 0, 1, 0, 0]
    assert "outside the plans" not in str(fr.onnx.load(path).explain(all_feeds[0]))


def test_a_condition_on_the_data_is_read_at_each_run(path, target):
    model = fr.onnx.load(save_text_model(path, f"(bool condition) => (y) {{ {CHOICE} }}"))
    for condition, expected in [(True, [1, 2, 3]), (False, [4, 5])] * 2:
        y = model.run({"condition": np.array(condition)})["y"]
        assert y.tolist() == expected
        y[...] = 0  # It shares no memory with the model.
