"""Passes arrays between Ferrule, PyTorch and CuPy, with slow work queued ahead of each handover.

The first passes compile kernels and allocate memory, which gives the GPU time to catch up and would
hide a missing wait. So there are several, each with a value that no reused memory holds already.
"""

import itertools

import cupy  # type: ignore[import-not-found]
import torch

import ferrule as fr

SIZE = 4096
PASSES = 4
values = itertools.count(1)


def require(condition: object, what: str) -> None:
    if not condition:
        raise SystemExit(f"wrong: {what}")
    print(f"right: {what}")


def from_torch() -> None:
    value, ones = next(values), torch.ones(SIZE, SIZE, device="cuda")
    theirs = (ones * value) @ ones
    ours = fr.from_dlpack(theirs)
    require(bool(fr.all(ours == value * SIZE)), "Ferrule waits for PyTorch's stream")
    ours[0, 0] = -1
    fr.synchronize("cuda")
    require(theirs[0, 0].item() == -1, "Ferrule writes to PyTorch's memory")


def to_torch() -> None:
    value, ones = next(values), fr.ones((SIZE, SIZE), device="cuda")
    ours = (ones * value) @ ones
    theirs = torch.from_dlpack(ours.T[1:])  # type: ignore[attr-defined]
    require((theirs == value * SIZE).all(), "PyTorch's stream waits for Ferrule")
    theirs[0, 0] = -1
    torch.cuda.synchronize()
    require(float(ours[0, 1]) == -1, "PyTorch writes to Ferrule's memory")


def with_cupy() -> None:
    value, ones = next(values), fr.ones((SIZE, SIZE), device="cuda")
    ours = (ones * value) @ ones
    doubled = fr.from_dlpack(cupy.from_dlpack(ours) * 2)
    require(bool(fr.all(doubled == 2 * value * SIZE)), "an array goes through CuPy and back")


def dropped_early() -> None:
    value, slow = next(values), torch.ones(SIZE, SIZE, device="cuda")
    torch.mm(slow, slow)
    doubled = torch.from_dlpack(fr.full(SIZE, value, device="cuda")) * 2  # type: ignore[attr-defined]
    fr.full(SIZE, -1, device="cuda")
    require((doubled == 2 * value).all(), "dropped memory outlasts work on the default stream")


def one_pass() -> None:
    dropped_early()
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            from_torch()
            to_torch()
    with_cupy()
    with cupy.cuda.Stream(non_blocking=True):
        with_cupy()


if __name__ == "__main__":
    with fr.fallback("error"):
        for _ in range(PASSES):
            one_pass()
