"""Memory stays flat in a long run. Each has a process of its own, whose size is the measure."""

import json

import pytest

from support import ROOT, run_python


def measure(call):
    source = f"import json\nfrom support.soak import *\nkept = []\nprint(json.dumps({call}))"
    return json.loads(run_python(source, PYTHONPATH=ROOT / "tests").stdout)


def is_flat(growth):
    return growth["resident"] < 2**20 and growth["objects"] < 1000 and growth["arrays"] == 0


def test_a_million_mixed_ops_keep_memory_flat():
    growth = measure("growth(mixed_ops, 100, 1_000_000 // STEPS_PER_ROUND + 1)")
    assert is_flat(growth), growth


def test_the_caches_of_plans_level_off_over_2000_shapes():
    growth = measure("growth(a_new_shape, 1000, 1000)")
    assert is_flat(growth), growth


@pytest.mark.parametrize("leak", ["np.ones(100)", "object()", "fr.empty(1, device='npu')"])
def test_a_leak_would_show(leak):
    assert not is_flat(measure(f"growth(lambda _: kept.append({leak}), 1, 4000)"))
