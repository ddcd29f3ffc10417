#!/usr/bin/env python3
"""Rewrites the types of `Op` and `ops` in core/ferrule/_core.pyi, from the built op table."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from ferrule._core import Op, all_ops

STUB = Path(__file__).resolve().parents[1] / "core/ferrule/_core.pyi"
_GENERATED = re.compile(
    r"(?<=^# Begin: tools/op_stubs.py writes this.\n).*(?=^# End\.$)", re.M | re.S
)


def value_type(value: object) -> str:
    if isinstance(value, tuple):
        return f"Sequence[{value_type(value[0])}]"
    return "dict[str, Any]" if isinstance(value, dict) else type(value).__name__


def op_class() -> str:
    """`Op`, with each property that the binding gives it."""
    properties = [
        f"    @property\n    def {name}(self) -> {value_type(getattr(all_ops[0], name))}: ..."
        for name, member in vars(Op).items()
        if isinstance(member, property)
    ]
    call = "    def __call__(self, *inputs: Any, **out_and_attrs: Any) -> _Result_co: ..."
    return "\n".join(["class Op(Generic[_Result_co]):", *properties, call])


def result_type(op: Op[Any]) -> str:
    if op.min_output_count < op.output_count:
        return "tuple[Array, ...]"
    return "Array" if op.output_count == 1 else f"tuple[{', '.join(['Array'] * op.output_count)}]"


def parameters(op: Op[Any]) -> str:
    # A binary elementwise op takes a Python number in place of either array.
    required = "_Operand" if op.is_elementwise and op.input_count == 2 else "Array"
    inputs = [
        f"{name}: {'Array | None' if optional else required}"
        for name, optional in re.findall(r"(\w+)(\??)", op.signature.partition("->")[0])
    ]
    keywords = [f"{name}: {value_type(value)} = ..." for name, value in op.defaults.items()]
    if op.output_count == 1:
        keywords.append("out: Array" if op.needs_out else "out: Array | None = None")
    return ", ".join(["self", *inputs, "/", *(["*", *keywords] if keywords else [])])


def generated() -> str:
    """Ops with one Python signature share a class, which is named for the first of them."""
    classes: dict[tuple[str, str], str] = {}
    members = []
    for op in all_ops:
        name = "_Like" + op.name.title().replace("_", "")
        members.append(
            f"    {op.name}: {classes.setdefault((parameters(op), result_type(op)), name)}"
        )
    definitions = [
        f"class {name}(Op[{result}]):\n    def __call__({inputs}) -> {result}: ..."
        for (inputs, result), name in classes.items()
    ]
    return "\n\n".join([op_class(), *definitions, "\n".join(["class _Ops:", *members])]) + "\n\n"


def updated(stub: str) -> str:
    text, count = _GENERATED.subn(lambda _: generated(), stub, count=1)
    if not count:
        raise SystemExit(f"{STUB} has lost the comments that mark its generated part")
    return text


if __name__ == "__main__":
    STUB.write_text(updated(STUB.read_text()))
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", STUB], check=True)
