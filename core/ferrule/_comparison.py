"""Judges, for checking mode, whether a device's results are the CPU's."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule import _checking, _core
from ferrule._array.conversion import peek
from ferrule._array.creation import ones_like, zeros_like
from ferrule._array.inspection import finfo
from ferrule._core import Array, Device, ops
from ferrule._dtypes import int64, is_floating, is_integer, to_numpy_dtype
from ferrule._errors import MismatchError
from ferrule._npz import save_arrays

# The error of a sum goes with the size of its terms, however much they cancel.
_SUMS = {
    *("sum", "reduce_as", "cumulative_sum", "scatter_add", "avg_pool", "matmul", "fused_matmul"),
    *("conv", "conv_transpose", "fused_conv", "fused_conv_transpose"),
}

# Each element of these is as accurate as the largest one is, and no more.
_NORMWISE = {
    *("gelu", "logaddexp", "layer_norm", "batch_norm", "softmax", "log_softmax", "attention"),
    *("fft", "ifft", "rfft", "irfft", "solve", "solve_triangular", "cholesky", "svd", "eigh"),
    *("prod", "cumulative_prod"),
}

# How many of the first outputs have only one right answer.
_UNIQUE_OUTPUTS = {"lu": 1, "qr": 1, "eig": 1, "svd": 2, "eigh": 2}


@dataclass
class Launch:
    """A kernel's or an engine's call. Its arrays are on the CPU."""

    device: Device
    name: str
    graph_ops: list[str]  # Those of an engine's program.
    inputs: list[Any]  # Arrays, or None.
    attrs: dict[str, Any]
    actual: list[Array]
    expected: list[Array]


def compare(launch: Launch) -> None:
    if (settings := _checking.current()) is None:
        return
    op = "" if launch.graph_ops else launch.name
    has_failed = op and len(launch.expected) > 1 and peek(launch.expected[0]).any()
    for index in range(1 if has_failed else _UNIQUE_OUTPUTS.get(op, len(launch.expected))):
        actual, expected = launch.actual[index], launch.expected[index]
        if actual.shape != expected.shape:
            difference = f"has shape {actual.shape}, not {expected.shape}"
        elif (wrong := _wrong_elements(launch, op, index, settings.epsilons)).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            difference = (
                f"differs in {np.count_nonzero(wrong)} of {wrong.size} elements; the first, at "
                f"{at}, is {peek(actual)[at]!s} but should be {peek(expected)[at]!s}"
            )
        else:
            continue
        raise _mismatch(launch, f"output {index} {difference}", settings.folder)


def _wrong_elements(launch: Launch, op: str, index: int, epsilons: float) -> NDArray[np.bool_]:
    dtype = launch.expected[index].dtype
    actual, expected = peek(launch.actual[index]), peek(launch.expected[index])
    if op and len(launch.expected) > 1 and index == 0:
        actual, expected = actual != 0, expected != 0  # Which failure `info` tells of may differ.
    wrong = np.asarray(actual != expected)
    if is_floating(dtype):
        with np.errstate(all="ignore"):
            actual, expected = _wide(actual), _wide(expected)
            limits = finfo(dtype)
            tolerance = (
                epsilons * limits.eps * _scale(launch, op, expected) + limits.smallest_normal
            )
            is_close = np.isfinite(expected) & (np.abs(actual - expected) <= tolerance)
            wrong &= ~is_close & ~(np.isnan(actual) & np.isnan(expected))
    return np.asarray(wrong & _is_specified(launch, op))


def _wide(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _scale(launch: Launch, op: str, expected: NDArray[Any]) -> Any:
    """What an element's rounding error is in proportion to."""
    sizes = np.where(np.isfinite(expected), np.abs(expected), 0)
    if op in _SUMS:
        terms = [ops.abs(x) if x is not None and is_floating(x.dtype) else x for x in launch.inputs]
        out = _core.empty(expected.shape, terms[0].dtype, terms[0].device)
        linear = {**launch.attrs, "activation": 0} if "activation" in launch.attrs else launch.attrs
        return np.fmax(sizes, _wide(peek(getattr(ops, op)(*terms, out=out, **linear))))
    if op in _NORMWISE or not op:
        return sizes.max(initial=0)
    return sizes


def _is_specified(launch: Launch, op: str) -> Any:
    """False where the op's header allows any of several values."""
    if op == "scatter":
        x, index, _ = launch.inputs
        writes = ops.scatter_add(
            zeros_like(x, dtype=int64), index, ones_like(index), **launch.attrs
        )
        return peek(writes) <= 1
    if op == "cast" and is_floating(launch.inputs[0].dtype) and is_integer(launch.actual[0].dtype):
        limits = np.iinfo(to_numpy_dtype(launch.actual[0].dtype))
        values = np.trunc(_wide(peek(launch.inputs[0])))
        return (values >= limits.min) & (values < limits.max + 1.0)
    return True


def _mismatch(launch: Launch, difference: str, folder: Path | None) -> MismatchError:
    inputs = {f"input{index}": x for index, x in enumerate(launch.inputs) if x is not None}
    details = {
        "version": 1,
        "device": str(launch.device),
        "op": launch.name,
        "graph": launch.graph_ops,
        "attributes": launch.attrs,
        "inputs": {
            name: {"dtype": x.dtype.name, "strides": x._strides} for name, x in inputs.items()
        },
    }
    arrays = {
        **inputs,
        **{f"actual{index}": x for index, x in enumerate(launch.actual)},
        **{f"expected{index}": x for index, x in enumerate(launch.expected)},
    }
    contents = {name: peek(x) for name, x in arrays.items()} | {
        "call": np.array(json.dumps(details))
    }
    path: Path | None = None
    try:
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(
            prefix="mismatch-", suffix=".npz", dir=folder, delete=False
        ) as file:
            save_arrays(file, contents)
        path = Path(file.name)
        outcome = f"Its inputs and both results are in {path}"
    except OSError as error:
        outcome = f"Its inputs could not be saved: {error}"

    what = f"the engine {launch.name}, running {', '.join(dict.fromkeys(launch.graph_ops))},"
    operands = ", ".join(f"{x.dtype} {x.shape}" for x in inputs.values()) or "no inputs"
    return MismatchError(
        f"{what if launch.graph_ops else launch.name} on {launch.device} disagrees with the CPU, "
        f"given {operands}: {difference}. {outcome}",
        path,
    )
