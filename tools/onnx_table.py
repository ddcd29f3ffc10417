"""Write the table of ops in docs/using/onnx-ops.md from the registry of converters."""

import re
from collections import defaultdict
from pathlib import Path

import onnx

from ferrule.onnx._functions import has_body, op_name
from ferrule.onnx._registry import CONVERTERS

PAGE = Path(__file__).resolve().parents[1] / "docs/using/onnx-ops.md"

_TABLE = re.compile(r"(?<=<!-- tools/onnx_table.py writes this table. -->\n)(\|.*\n)*")

# By the module of the converter.
_FAMILIES = {
    "elementwise": "Elementwise",
    "activations": "Activations",
    "fused_activations": "Activations",
    "reductions": "Reductions",
    "matmul": "Products",
    "einsum": "Products",
    "convolution": "Convolution and pooling",
    "pooling": "Convolution and pooling",
    "normalization": "Normalization",
    "fused_norms": "Normalization",
    "attention": "Attention",
    "group_query_attention": "Attention",
    "multi_head_attention": "Attention",
    "rotary": "Attention",
    "recurrent": "Recurrent",
    "shapes": "Shapes",
    "creation": "Creation and random",
    "random": "Creation and random",
    "indexing": "Indexing",
    "scatter": "Indexing",
    "resize": "Images",
    "sampling": "Images",
    "signals": "Signals",
    "quantization": "Quantization",
    "integer_products": "Quantization",
    "qlinear_ops": "Quantization",
    "block_quantization": "Quantization",
    "quantized_layers": "Quantization",
    "optimizers": "Optimizers",
    "control_flow": "Control flow",
    "sequences": "Sequences and optionals",
    "numpy_ops": "In NumPy, on the host",
}
_BY_BODY, _UNSUPPORTED = "Through ONNX's function body", "Not supported"


def table() -> str:
    rows = defaultdict(set, {"Creation and random": {"Constant"}})
    for name, (converter, *_) in CONVERTERS.items():
        function = getattr(converter.function, "__wrapped__", converter.function)
        module = getattr(function, "func", function).__module__
        rows[_FAMILIES[module.rpartition(".")[2]]].add(name)
    for schema in onnx.defs.get_all_schemas():
        name = op_name(schema.domain, schema.name)
        if name not in (*CONVERTERS, "Constant") and (has_body(schema) or not schema.domain):
            rows[_BY_BODY if has_body(schema) else _UNSUPPORTED].add(name)
    titles = dict.fromkeys([*_FAMILIES.values(), _BY_BODY, _UNSUPPORTED])
    lines = [f"| {title} | {', '.join(sorted(rows[title]))} |\n" for title in titles]
    return "| Kind | Ops |\n|---|---|\n" + "".join(lines)


def updated(page: str) -> str:
    text, count = _TABLE.subn(lambda _: table(), page, count=1)
    if not count:
        raise SystemExit(f"{PAGE} has lost the comment that marks its table")
    return text


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
