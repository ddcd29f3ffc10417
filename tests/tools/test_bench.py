"""The benchmark runs, and refuses to time a wrong result. No test here depends on a time."""

import sys
from pathlib import Path

import numpy as np
import pytest

from support import decoders, run

BENCH = Path(__file__).parents[2] / "tools" / "bench"


def test_chosen_rows_are_printed_and_drawn(tmp_path):
    chart = tmp_path / "chart.svg"
    words = ["add, 4M", "sum over axis 1, 30x30"]
    result = run(sys.executable, BENCH / "speed.py", *words, "--rounds", 1, "--chart", chart)
    rows = [line.split(" | ") for line in result.stdout.splitlines() if "NumPy" in line]
    assert [row[0] for row in rows] == [f"| {word}" for word in words]
    assert rows[0][-1].endswith("% |")
    assert "add, 4M" in chart.read_text()


@pytest.mark.parametrize(
    "wrong",
    [np.array([1, 2.001]), np.array([1, np.nan]), np.array([[1.0, 2]]), np.array([1, 2], "f4")],
    ids=repr,
)
def test_a_wrong_result_is_not_timed(wrong, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCH)
    import rows

    setting = rows.Setting(threads=1, rounds=1, turn_seconds=0, folder=tmp_path)
    with pytest.raises(rows.WrongResultError, match="Ferrule gave"):
        rows.race({rows.FERRULE: lambda: wrong}, np.array([1.0, 2]), setting)


@pytest.mark.parametrize(
    ("name", "fake"),
    [
        ("svd", lambda a: (a, np.ones(len(a), "f4"), np.eye(len(a), dtype="f4"))),
        ("eigh", lambda a: (np.linalg.eigh(a)[0] / 4, np.linalg.eigh(a)[1] * 2)),
    ],
)
def test_other_factors_with_the_right_product_are_not_timed(name, fake, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCH)
    import linalg
    import rows

    monkeypatch.setattr(linalg, "SIDE", 8)
    monkeypatch.setattr(linalg.fr.linalg, name, lambda a: fake(a.numpy()))
    setting = rows.Setting(threads=1, rounds=1, turn_seconds=0, folder=tmp_path)
    with pytest.raises(rows.WrongResultError, match="Ferrule gave wrong values"):
        getattr(linalg, name)(setting)


def test_changing_shapes_prints_the_chosen_rows():
    result = run(sys.executable, BENCH / "changing_shapes.py", "60 rounds")
    (row,) = result.stdout.strip().splitlines()[2:]
    name, calls, ours, theirs, *_ = row.strip("| ").split(" | ")
    assert (name, calls) == ("Loop whose state grows, 60 rounds", "7")
    assert float(ours) > 0
    assert float(theirs) > 0


def test_changing_shapes_checks_every_output_of_every_call(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCH)
    import changing_shapes
    import rows

    path = decoders.export_small(tmp_path / "decoder.onnx")
    feeds = [decoders.SMALL.feeds(1, past) for past in range(2, 7)]
    workload = changing_shapes.Workload("decoder", lambda _: (path, feeds))
    setting = rows.Setting(threads=1, rounds=1, turn_seconds=0, folder=tmp_path)
    first, repeated = changing_shapes.measure(workload, None, setting)
    assert [len(times) for times in (*first.values(), *repeated.values())] == [2] * 4

    runs = changing_shapes.load_both(path, 1)

    def wrong_at_the_end(feed):
        *outputs, last = runs[rows.FERRULE](feed)
        return [*outputs, last + np.float32(feed is feeds[-1])]

    faulty = {**runs, rows.FERRULE: wrong_at_the_end}
    monkeypatch.setattr(changing_shapes, "load_both", lambda *_: faulty)
    with pytest.raises(rows.WrongResultError, match="Ferrule gave wrong values"):
        changing_shapes.measure(workload, None, setting)


@pytest.mark.parametrize("ours", [1.02, np.nan])
def test_a_quantized_model_is_not_timed_if_it_is_further_from_its_original(ours, monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    import quantized

    assert quantized.error_cells("model", [[1.01], [0.99], [1.0]]) == ["1.00e-02"] * 2
    with pytest.raises(SystemExit, match="off its original"):
        quantized.error_cells("model", [[ours], [0.99], [1.0]])
