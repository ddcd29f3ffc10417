import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import ferrule as fr


@pytest.fixture
def explanation():
    w = fr.ones((3, 3), device="npu")

    @fr.compile
    def step(x, state):
        y = fr.nn.relu(x @ w + w[0])
        state[1:] = fr.sort(y[0, :2] * 2)
        return y.T + fr.random.uniform((), device="npu")

    with fr.fallback("error"), fr.disable_kernels("npu", "gather"):
        return step.explain(fr.ones((2, 3), device="npu"), fr.zeros(3, device="npu"))


def test_the_text_shows_fusions_engines_fallback_and_writes(explanation):
    lines = str(explanation).splitlines()
    assert lines[0].startswith("step(x: float32[2,3], state: float32[3]) on custom:npu:0")
    assert lines[1] == "  engine dense_layers on custom:npu:0:"
    assert lines[2] == (
        "    %1: float32[2,3] = fused_matmul(x, $1, $2, activation=relu)"
        "  # fuses matmul + add + relu; test_explanation.py:16"
    )
    assert "multiply(%1[shape=(2,)], 2)  # kernel" in lines[3]
    assert "# fallback; custom:npu:0 has no kernel for sort in float32" in lines[4]
    assert "update(state[shape=(2,) offset=1], %3)" in lines[5]
    assert "random_uniform()  # host step" in lines[6]
    assert lines[-3] == "  state[...] = %4"


def test_a_kernel_that_is_switched_off_is_told_from_one_that_is_missing():
    with fr.disable_kernels("npu", "exp"):
        (node,) = fr.compile(fr.exp).explain(fr.ones(1, device="npu")).nodes
    assert "has a kernel for exp in float32, but disable_kernels" in node.reason


def test_explaining_runs_nothing():
    x = fr.zeros(2)
    fr.compile(lambda x: x.__iadd__(1)).explain(x)
    assert x.tolist() == [0, 0]


def texts_in(path):
    return [item.text for item in ElementTree.parse(path).findall(".//{*}text")]


def test_graphviz_draws_each_node_and_edge(explanation, tmp_path):
    explanation.save(tmp_path / "plan.svg")
    assert {node.text for node in explanation.nodes} <= set(texts_in(tmp_path / "plan.svg"))
    edges = ElementTree.parse(tmp_path / "plan.svg").findall(".//{*}g[@class='edge']")
    assert len(edges) == 2 + sum(len(set(node._reads)) for node in explanation.nodes)


def test_a_users_text_stays_text(tmp_path):
    name = 'a" ]; x -> y [label="\\N&amp;<b>\n\x1b'
    explanation = fr.compile(lambda d: -d[name]).explain({name: fr.asarray(np.ones(1))})
    explanation.save(tmp_path / "plan.svg")
    shown = 'd.a" ]; x -> y [label="\\N&amp;<b>\\n\\x1b'
    assert shown in texts_in(tmp_path / "plan.svg")
    assert f"negative({shown})" in str(explanation)


def test_only_a_rendered_picture_needs_graphviz(explanation, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert shutil.which("dot") is None
    explanation.save(tmp_path / "plan.dot")
    assert (tmp_path / "plan.dot").read_text().startswith("digraph plan {")
    with pytest.raises(fr.UnsupportedError, match="Graphviz"):
        explanation.save(tmp_path / "plan.png")
    with pytest.raises(fr.ArgumentError, match=r"use \.dot"):
        explanation.save(tmp_path / "plan.txt")
