"""Compares a device's results with the CPU's, for checking mode."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._array.conversion import peek
from ferrule._array.creation import ones_like, zeros_like
from ferrule._array.inspection import finfo
from ferrule._base.dtypes import float64, int64, is_floating, is_integer, to_numpy_dtype
from ferrule._base.errors import MismatchError
from ferrule._base.npz import save_arrays
from ferrule._core import Array, Device, ops
from ferrule._debug import checking, quantization
from ferrule._debug.call import Call, as_double


def compare(device: Device, actual: list[Array], call: Call, *nodes: Call) -> None:
    """Raise MismatchError if `actual` differs. `nodes` are those of an engine's executable."""
    if (check := checking.current()) is None:
        return
    check.calls += 1
    if not nodes and quantization.quantizes_activations(call):
        call = quantization.with_exact_activations(call)
    for index, (on_device, on_cpu) in enumerate(_comparable(actual, call, is_op=not nodes)):
        if on_device.shape != on_cpu.shape:
            difference = f"has shape {on_device.shape}, not {on_cpu.shape}"
        elif (wrong := _wrong_elements(on_device, on_cpu, call, nodes, check._epsilons)).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            difference = (
                f"differs in {np.count_nonzero(wrong)} of {wrong.size} elements; the first, at "
                f"{at}, is {peek(on_device)[at]!s} but should be {peek(on_cpu)[at]!s}"
            )
        else:
            continue
        raise _mismatch(device, actual, call, nodes, f"output {index} {difference}", check._folder)


def _comparable(actual: list[Array], call: Call, *, is_op: bool) -> list[tuple[Array, Array]]:
    pairs = list(zip(actual, call.outputs, strict=True))
    if not is_op or not call.callee.returns_info:
        return pairs
    # The first is `info`. Its code may differ, and after a failure the others are unspecified.
    failures = actual[0] != 0, call.outputs[0] != 0
    unique = call.callee.output_count - call.callee.non_unique_outputs
    return [failures, *([] if peek(failures[1]).any() else pairs[1:unique])]


def _wrong_elements(
    on_device: Array, on_cpu: Array, call: Call, nodes: Sequence[Call], epsilons: float
) -> NDArray[np.bool_]:
    wrong = np.asarray(peek(on_device) != peek(on_cpu))
    if is_floating(on_cpu.dtype):
        with np.errstate(all="ignore"):
            actual, expected = as_double(on_device), as_double(on_cpu)
            wrong &= ~(np.isnan(actual) & np.isnan(expected))
            if nodes or not _is_exact(call):
                wrong &= ~_are_close(actual, on_cpu, call, nodes, epsilons)
            if not nodes:
                are_nonfinite = ~np.isfinite(actual) & ~np.isfinite(expected)
                wrong &= ~(are_nonfinite & quantization.may_be_any_nonfinite(call))
    elif is_integer(on_cpu.dtype) and (steps := len(quantization.requantizations(nodes))):
        wrong &= np.abs(as_double(on_device) - as_double(on_cpu)) > steps
    return np.asarray(wrong & (bool(nodes) or _is_specified(call)))


def _is_exact(call: Call) -> bool:
    """The composite ops that make floats from integers have all their roundings specified."""
    return call.callee.is_composite and is_integer(call.inputs[0].dtype)


def _are_close(
    actual: NDArray[Any], on_cpu: Array, call: Call, nodes: Sequence[Call], epsilons: float
) -> Any:
    expected, limits = as_double(on_cpu), finfo(on_cpu.dtype)
    magnitudes = _finite(np.abs(expected))
    scale = _subgraph_scale(nodes, magnitudes) if nodes else _scale(call, on_cpu, magnitudes)
    tolerance = epsilons * limits.eps * scale + limits.smallest_normal
    tolerance = tolerance + _quantization_error(call, nodes)
    may_overflow = scale > limits.max  # It depends on the order of summation.
    return may_overflow | (np.isfinite(expected) & (np.abs(actual - expected) <= tolerance))


def _quantization_error(call: Call, nodes: Sequence[Call]) -> Any:
    """In a subgraph the CPU's activations may have moved too, and the other way."""
    if not nodes:
        is_permitted = quantization.quantizes_activations(call)
        return _finite(quantization.activation_error(call)) if is_permitted else 0
    products = filter(quantization.quantizes_activations, nodes)
    moved = sum(_finite(quantization.activation_error(node)).max(initial=0) for node in products)
    return 2 * moved + sum(filter(np.isfinite, quantization.requantizations(nodes)))


def _finite(magnitudes: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isfinite(magnitudes), magnitudes, 0)


def _scale(call: Call, result: Array, magnitudes: NDArray[Any]) -> Any:
    """The magnitude to which each element's tolerance is relative."""
    if call.callee.sums_terms:
        return np.maximum(magnitudes, _sum_of_magnitudes(call))
    if call.op == "var_mean" and result is call.outputs[1]:
        return np.maximum(magnitudes, _deviations(call))
    return magnitudes.max(initial=0) if call.callee.has_normwise_error else magnitudes


def _subgraph_scale(nodes: Sequence[Call], magnitudes: NDArray[Any]) -> float:
    """The largest output, or the largest magnitude that may have cancelled in any node."""
    scales = [magnitudes]
    for node in (node for node in nodes if is_floating(node.outputs[0].dtype)):
        if node.callee.sums_terms:
            scales.append(_sum_of_magnitudes(node))
        elif node.op == "var_mean":
            scales.append(_deviations(node))
        elif node.op in ("add", "subtract"):
            scales.append(_finite(np.minimum(*[np.abs(as_double(x)) for x in node.inputs])))
    return max(float(scale.max(initial=0)) for scale in scales)


def _deviations(var_mean: Call) -> NDArray[Any]:
    """The size of the terms that cancel in a mean near 0."""
    return _finite(np.sqrt(as_double(var_mean.outputs[0])))


def _sum_of_magnitudes(call: Call) -> NDArray[Any]:
    """For each element of a sum, the sum of the magnitudes of its terms."""
    if call.op == "quantized_matmul":
        return _finite(quantization.sum_of_magnitudes(call))
    terms = [
        _core.cast(ops.abs(x), float64) if x is not None and is_floating(x.dtype) else x
        for x in call.inputs
    ]
    out = _core.empty(call.outputs[0].shape, float64, terms[0].device)
    linear = {**call.attrs, "activation": 0} if "activation" in call.attrs else call.attrs
    return _finite(peek(call.callee(*terms, out=out, **linear)))


def _is_specified(call: Call) -> Any:
    """False where the op's header allows any of several values."""
    if call.op == "scatter":
        x, index, _ = call.inputs
        return (
            peek(ops.scatter_add(zeros_like(x, dtype=int64), index, ones_like(index), **call.attrs))
            <= 1
        )
    if (
        call.op == "cast"
        and is_floating(call.inputs[0].dtype)
        and is_integer(call.outputs[0].dtype)
    ):
        limits = np.iinfo(to_numpy_dtype(call.outputs[0].dtype))
        values = np.trunc(as_double(call.inputs[0]))
        return (values >= limits.min) & (values < limits.max + 1.0)
    return _sdpa_is_specified(call) if call.op == "sdpa" else True


def _sdpa_is_specified(call: Call) -> Any:
    """False for a query that may skip a key whose value or bias would make its result NaN."""
    q, _, v = call.inputs[:3]
    bias, _, lengths = [*call.inputs[3:], None, None, None][:3]
    (_, heads, queries, _), (_, groups, keys, _) = q.shape, v.shape
    spoils = ~np.isfinite(as_double(v)).all(3).repeat(heads // groups, 1)[:, :, None]
    if bias is not None:
        spoils = spoils | ~(as_double(bias) < np.inf)
    if not spoils.any():
        return True
    counts = keys if lengths is None else peek(lengths).clip(0, keys).reshape(-1, 1, 1, 1)
    ahead = np.arange(keys) - np.maximum(counts - queries, 0) - np.arange(queries)[:, None]
    hidden = np.arange(keys) >= counts
    if call.attrs["causal"]:
        hidden = hidden | (ahead > 0)
    if call.attrs["window"]:
        hidden = hidden | (ahead <= -call.attrs["window"])
    return ~(spoils & hidden).any(3, keepdims=True)


def _mismatch(
    device: Device,
    actual: list[Array],
    call: Call,
    nodes: Sequence[Call],
    difference: str,
    folder: Path | None,
) -> MismatchError:
    inputs = {f"input{index}": x for index, x in enumerate(call.inputs) if x is not None}
    details = {
        "version": 1,
        "device": str(device),
        "op": call.op,
        "graph": [node.op for node in nodes],
        "attributes": call.attrs,
        "inputs": {
            name: {"dtype": x.dtype.name, "strides": x._strides} for name, x in inputs.items()
        },
    }
    arrays = {
        **inputs,
        **{f"actual{index}": x for index, x in enumerate(actual)},
        **{f"expected{index}": x for index, x in enumerate(call.outputs)},
    }
    contents = {name: peek(x) for name, x in arrays.items()}
    try:
        path = _save({**contents, "call": np.array(json.dumps(details))}, folder)
        outcome = f"Its inputs and both results are in {path}"
    except OSError as error:
        path, outcome = None, f"Its inputs could not be saved: {error}"

    graph = ", ".join(dict.fromkeys(node.op for node in nodes))
    what = f"the engine {call.op}, running {graph}," if nodes else call.op
    operands = ", ".join(f"{x.dtype} {x.shape}" for x in inputs.values()) or "no inputs"
    message = f"{what} on {device} disagrees with the CPU, given {operands}: {difference}"
    return MismatchError(f"{message}. {outcome}", path)


def _save(contents: dict[str, NDArray[Any]], folder: Path | None) -> Path:
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(
        prefix="mismatch-", suffix=".npz", dir=folder, delete=False
    ) as file:
        save_arrays(file, contents)
    return Path(file.name)
