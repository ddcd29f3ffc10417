"""The machine's peak, as work that can be timed in turn with the contenders."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Cost:
    """The float32 operations of some work, and the bytes that it touches."""

    flops: int = 0
    bytes: int = 0


@cache
def _probes() -> ctypes.CDLL:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = ["-O3", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        subprocess.run(
            [*compiler, *flags, Path(__file__).with_suffix(".c"), "-o", library], check=True
        )
        return ctypes.CDLL(str(library))


def least_work(cost: Cost, threads: int) -> Callable[[], object]:
    """Does the arithmetic or, if there is little of it for each byte, the reading.

    That is over memory of the work's own size, so that it gains as much from the caches.
    """
    if cost.flops > 2 * cost.bytes:
        flops, factor = ctypes.c_int64(cost.flops), ctypes.c_float(0.5)
        return partial(_probes().multiply_add, flops, factor, threads)
    memory = np.ones(cost.bytes // 4, np.float32).ctypes.data_as(ctypes.c_void_p)
    return partial(_probes().read_through, memory, ctypes.c_int64(cost.bytes), threads)
