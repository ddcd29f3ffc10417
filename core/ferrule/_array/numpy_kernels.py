"""The FFT ops on the host. The CPU plugin has no kernels for them, so NumPy computes them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule._core import Array

# Each op's function, and the `norm` at which that does not scale.
_TRANSFORMS: dict[str, tuple[Callable[..., NDArray[Any]], str]] = {
    "fft": (np.fft.fftn, "backward"),
    "ifft": (np.fft.ifftn, "forward"),
    "rfft": (np.fft.rfftn, "backward"),
    "irfft": (np.fft.irfftn, "forward"),
}


def run(op: str, inputs: list[Array | None], attrs: dict[str, Any], out: Array) -> bool:
    """Compute the op into `out`, if it is one of these. All arrays are on the CPU."""
    if op not in _TRANSFORMS:
        return False
    transform, norm = _TRANSFORMS[op]
    x, axes = np.asarray(inputs[0]), range(-attrs["rank"], 0)
    lengths = (*x.shape[axes.start : -1], attrs["length"])
    scale = attrs["scale"]
    if norm == "forward" and scale == math.prod(lengths) ** -1.0:
        norm, scale = "backward", 1.0  # The usual inverse, which then rounds exactly as NumPy's.
    with np.errstate(all="ignore"):
        result = transform(x, lengths, axes, norm)
        if attrs["scale"] < 1 and not np.isfinite(result).all():
            # Single precision may have overflowed on a sum that the scale brings back in range.
            result = transform(x.astype(np.result_type(x, np.float64)), lengths, axes, norm)
        # Scale the real and imaginary parts separately: a complex product turns inf into NaN.
        np.multiply(_parts(result), scale, out=_parts(out.numpy()))
    return True


def _parts(values: NDArray[Any]) -> NDArray[Any]:
    return values[..., None].view(values.real.dtype)
