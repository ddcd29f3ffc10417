"""Passes arrays between Ferrule, PyTorch and CuPy, with slow work queued ahead of each handover."""

import cupy  # type: ignore[import-not-found]
import torch

import ferrule as fr

SIZE = 4096


def require(condition: object, what: str) -> None:
    if not condition:
        raise SystemExit(f"wrong: {what}")
    print(f"right: {what}")


def from_torch() -> None:
    ones = torch.ones(SIZE, SIZE, device="cuda")
    theirs = ones @ ones
    ours = fr.from_dlpack(theirs)
    require(bool(fr.all(ours == SIZE)), "Ferrule waits for PyTorch's stream")
    ours[0, 0] = -1
    fr.synchronize("cuda")
    require(theirs[0, 0].item() == -1, "Ferrule writes to PyTorch's memory")


def to_torch() -> None:
    ones = fr.ones((SIZE, SIZE), device="cuda")
    ours = ones @ ones
    theirs = torch.from_dlpack(ours.T[1:])  # type: ignore[attr-defined]
    require((theirs == SIZE).all(), "PyTorch's stream waits for Ferrule")
    theirs[0, 0] = -1
    torch.cuda.synchronize()
    require(float(ours[0, 1]) == -1, "PyTorch writes to Ferrule's memory")


def with_cupy() -> None:
    ones = fr.ones((SIZE, SIZE), device="cuda")
    ours = ones @ ones
    doubled = fr.from_dlpack(cupy.from_dlpack(ours) * 2)
    require(bool(fr.all(doubled == 2 * SIZE)), "an array goes through CuPy and back")


def main() -> None:
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        with torch.cuda.stream(stream):
            from_torch()
            to_torch()
    with_cupy()
    with cupy.cuda.Stream(non_blocking=True):
        with_cupy()


if __name__ == "__main__":
    with fr.fallback("error"):
        main()
