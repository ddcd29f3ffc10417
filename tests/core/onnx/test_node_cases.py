"""Each node case of the onnx package passes, or is refused at load, in the published numbers."""

import re
from collections import Counter

import ferrule as fr
from support import ROOT
from support.node_cases import NOT_BY_VALUE, node_cases, outcome

COLUMNS = "passed", "refused", "falls back", "not by value"


def published(device, policy):
    row = rf"^\| `{device}` \| `{policy}` \| (.*) \|$"
    (cells,) = re.findall(row, (ROOT / "docs/using/onnx-ops.md").read_text(), re.MULTILINE)
    return Counter(dict(zip(COLUMNS, map(int, cells.replace(",", "").split("|")), strict=True)))


def outcomes(cases, device, policy):
    results = {}
    with fr.default_device(device), fr.fallback(policy):
        for case in cases:
            try:
                results[case.name] = outcome(case)
            except Exception as error:
                results[case.name] = f"failed: {error!r}"
    assert {name: result for name, result in results.items() if "failed" in result} == {}
    return results


def test_on_the_cpu():
    counts = Counter(outcomes(node_cases(), "cpu", "error").values())
    assert counts == published("cpu", "error")
    assert counts["passed"] >= 1800
    assert counts["not by value"] == len(NOT_BY_VALUE) == 28
    assert counts["falls back"] == 0


def test_on_the_npu():
    strict = outcomes(node_cases(), "custom:npu", "error")
    counts = Counter(strict.values())
    assert counts == published("custom:npu", "error")

    # The policy makes no difference to the others.
    falling_back = [case for case in node_cases() if strict[case.name] == "falls back"]
    counts = Counter((strict | outcomes(falling_back, "custom:npu", "allow")).values())
    assert counts == published("custom:npu", "allow")
    assert counts["passed"] >= 1800


def test_how_many_more_pass_with_onnxruntime(monkeypatch):
    refused = [case for case in node_cases() if not fr.onnx.backend.is_compatible(case.model)]
    monkeypatch.delenv("FERRULE_ONNXRUNTIME")
    strict = Counter(outcomes(refused, "cpu", "error").values())
    page = (ROOT / "docs/using/onnxruntime.md").read_text()
    (row,) = re.findall(r"^\| (\d+) \| (\d+) \| (\d+) \| (\d+) \|$", page, re.MULTILINE)
    total, through, alone, still_refused = map(int, row)
    assert len(refused) == total
    assert strict == {"falls back": through, "passed": alone, "refused": still_refused}
    for device in ("cpu", "custom:npu"):
        counts = Counter(outcomes(refused, device, "allow").values())
        assert counts == {"passed": through + alone, "refused": still_refused}


def test_a_sample_on_a_plugin_without_kernels(level0):
    assert "passed" in outcomes(node_cases()[::20], level0, "allow").values()
