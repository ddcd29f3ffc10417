"""What a row of the benchmark is, and how the usual kind is checked and timed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

import ferrule as fr
from interleaved import time_interleaved
from peak import Cost, least_work

FERRULE = "Ferrule"
NUMPY = "NumPy"
PYTORCH = "PyTorch"
ONNXRUNTIME = "onnxruntime"
PEAK = "peak"  # Not a peer: the machine, doing only the row's arithmetic or memory traffic.

SWEEP_TARGET = 1.5

TOLERANCE = 1e-5

# Enough to show that a peer does the same work. Some add long sums one term after another.
PEERS_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Setting:
    """How to measure a row. `folder` is for its files, and all rows share it."""

    threads: int
    rounds: int
    turn_seconds: float
    folder: Path


@dataclass(frozen=True)
class Figures:
    """Each contender's figure in each round. Less is better."""

    rounds: Mapping[str, list[float]]
    unit: Literal["seconds", "bytes"] = "seconds"


@dataclass(frozen=True)
class Row:
    """`target` bounds Ferrule's figure over that of the best of `rivals`, or else of any peer."""

    name: str
    measure: Callable[[Setting], Figures]
    target: float | None = SWEEP_TARGET
    rivals: tuple[str, ...] = ()


class WrongResultError(Exception):
    """A contender's result is wrong, so its time would mean nothing."""


def normal(*shape: int, dtype: Any = np.float32) -> Any:
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def to_numpy(result: Any) -> Any:
    if isinstance(result, fr.Array):
        return result.numpy()
    return np.asarray(result.cpu() if hasattr(result, "cpu") else result)


def check(contender: str, result: Any, expected: Any, tolerance: float = TOLERANCE) -> None:
    """Floats may be off by `tolerance` times the largest expected magnitude, and others by none."""
    actual, expected = to_numpy(result), to_numpy(expected)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise WrongResultError(f"{contender} gave {actual.dtype} of shape {actual.shape}")
    if expected.dtype.kind == "f":
        right = np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()
    else:
        right = np.array_equal(actual, expected)
    if not right:
        raise WrongResultError(f"{contender} gave wrong values")


def time_all(
    contenders: Mapping[str, Callable[[], Any]], setting: Setting, cost: Cost | None = None
) -> Figures:
    """Times contenders whose results have been checked, and with a cost, the machine's peak."""
    if cost is not None:
        contenders = {**contenders, PEAK: least_work(cost, setting.threads)}
    return Figures(time_interleaved(contenders, setting.rounds, setting.turn_seconds))


def race(
    contenders: Mapping[str, Callable[[], Any]],
    expected: Any,
    setting: Setting,
    cost: Cost | None = None,
) -> Figures:
    """Checks the one array that each contender gives, and then times them."""
    for name, work in contenders.items():
        check(name, work(), expected, TOLERANCE if name == FERRULE else PEERS_TOLERANCE)
    return time_all(contenders, setting, cost)
