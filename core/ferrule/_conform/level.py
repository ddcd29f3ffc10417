"""Computes a plugin's conformance level from the results."""

from collections.abc import Mapping

from ferrule._base.dtypes import bool_, float32, int64
from ferrule._conform.case import Result
from ferrule._conform.declarations import typed_ops
from ferrule._conform.inventory import Inventory
from ferrule._core import all_ops


def primitives() -> list[str]:
    """Return what level 1 asks for, such as add/float32."""
    return [
        f"{op}/{typed_op.label}"
        for op in sorted(op.name for op in all_ops if op.is_primitive)
        for typed_op in typed_ops(op, [float32, int64, bool_])
    ]


def missing_primitives(inventory: Inventory) -> list[str]:
    return [primitive for primitive in primitives() if primitive not in inventory.kernels]


def unproven_primitives(results: Mapping[str, Result]) -> list[str]:
    """Return the primitives with a case that failed, was declined or was skipped."""
    doubtful = {
        "/".join(case_id.split("/")[1:3])
        for case_id, result in results.items()
        if result.status != "passed" and case_id.startswith(("kernels/", "leaks/"))
    }
    return [primitive for primitive in primitives() if primitive in doubtful]


def level_reached(inventory: Inventory, results: Mapping[str, Result]) -> int | None:
    """Return the level for a run of the whole suite. None means that even level 0 fails."""
    failed = [case_id for case_id, result in results.items() if result.status == "failed"]
    if any(case_id.startswith("runtime/") for case_id in failed):
        return None
    if missing_primitives(inventory) or unproven_primitives(results):
        return 0
    offers_more = inventory.extensions or set(inventory.kernels) - set(primitives())
    return 2 if offers_more and not failed else 1
