"""Torch's OpInfo samples give the same results on the NPU as on the CPU."""

import torch

from ferrule.torch._aten import CONVERTERS
from ferrule.torch._common.schemas import overload
from support import opinfo

# How many entries agree with no fallback, on five samples of each. Raise these as ops are added.
FLOOR_ON_THE_NPU, FLOOR_ON_THE_CPU_PLUGIN = 438, 483


def test_converters_cover_most_of_core_aten():
    names = [x for x in torch._C._dispatch_get_all_op_names() if x.startswith("aten::")]
    core = {op for op in map(overload, names) if torch.Tag.core in op.tags}
    assert len(core) == 193
    assert len(core & CONVERTERS.keys()) >= 150


def test_float32_entries_agree_and_enough_need_no_fallback():
    outcomes = opinfo.survey()
    print(report := opinfo.report(outcomes, with_fallbacks=True))
    kinds = [kind for kind, _ in outcomes.values()]
    assert len(kinds) > 600
    assert opinfo.CRASHES not in kinds, report
    differing = {name for name, (kind, _) in outcomes.items() if kind == opinfo.DIFFERS}
    # Out of training, these return their statistics where the CPU's kernel returns empty tensors.
    known = {"native_batch_norm", "_native_batch_norm_legit"}
    assert {name for name in differing if "jiterator" not in name} == known, report
    agreeing = kinds.count(opinfo.AGREES) + kinds.count(opinfo.AGREES_BY_FALLBACK)
    assert agreeing >= 0.95 * len(kinds), report
    assert kinds.count(opinfo.AGREES) >= FLOOR_ON_THE_NPU, report
    assert len(opinfo.without_aten_fallback(outcomes)) >= FLOOR_ON_THE_CPU_PLUGIN, report
