"""The functions of `ferrule.random`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._array.arguments import ShapeLike, checked_real, checked_shape
from ferrule._array.conversion import asarray
from ferrule._array.elementwise import clip, nextafter
from ferrule._array.inspection import finfo, iinfo
from ferrule._base.dtypes import checked_dtype, float64, int64, is_integer
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._base.sizes import specialized
from ferrule._base.tracing import host_step
from ferrule._core import Array, Device, DType
from ferrule._device import devices
from ferrule._device.devices import DeviceLike

_Seed = int | np.random.Generator | None


def uniform(
    shape: ShapeLike,
    *,
    low: float = 0.0,
    high: float = 1.0,
    seed: _Seed = None,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Uniformly distributed floats from `low` up to, but not including, `high`."""
    dtype, target = _float_target("uniform", dtype, device)
    low, high = checked_real("uniform", "low", low), checked_real("uniform", "high", high)
    least, most = (asarray(bound, dtype=dtype, device="cpu") for bound in (low, high))
    if not (least < most and -finfo(dtype).max <= low and high <= finfo(dtype).max):
        raise ArgumentError(f"uniform: {low} to {high} is not a rising, finite range in {dtype}")
    fraction = _sample("uniform", shape, float64, seed, np.random.Generator.random)
    values = _core.cast(low * (1 - fraction) + high * fraction, dtype)
    # Rounding can land on `high`, which is out of the range.
    return clip(values, least, nextafter(most, least)).to_device(target)


def normal(
    shape: ShapeLike,
    *,
    mean: float = 0.0,
    std: float = 1.0,
    seed: _Seed = None,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Floats from a normal distribution."""
    dtype, target = _float_target("normal", dtype, device)
    checked_real("normal", "mean", mean)
    if not 0 <= checked_real("normal", "std", std) < math.inf:
        raise ArgumentError(f"normal: std must be finite and not negative, but is {std}")
    values = _sample("normal", shape, float64, seed, np.random.Generator.standard_normal)
    return asarray(values * std + mean, dtype=dtype, device=target)


def integers(
    shape: ShapeLike,
    *,
    low: int = 0,
    high: int,
    seed: _Seed = None,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Uniformly distributed integers from `low` up to, but not including, `high`."""
    dtype = int64 if dtype is None else checked_dtype(dtype)
    if not is_integer(dtype):
        raise DTypeError(f"integers: makes integers, not {dtype}")
    limits = iinfo(dtype)
    if not all(isinstance(bound, int | np.integer) for bound in (low, high)):
        raise DTypeError(f"integers: low and high must be integers, not {low!r} and {high!r}")
    if not limits.min <= low < high <= limits.max + 1:
        raise ArgumentError(f"integers: {low} to {high} is not a rising range in {limits.dtype}")
    low, high = int(low), int(high)  # A host step must hold no symbolic size.

    def distribution(generator: np.random.Generator, out: NDArray[Any]) -> None:
        out[...] = generator.integers(low, high, out.shape, out.dtype)

    values = _sample("integers", shape, limits.dtype, seed, distribution)
    return values.to_device(devices.resolve(device))


def _float_target(
    caller: str, dtype: DType | None, device: DeviceLike | None
) -> tuple[DType, Device]:
    target = devices.resolve(device)
    dtype = target._default_float if dtype is None else checked_dtype(dtype)
    if dtype.kind != "real floating":
        raise DTypeError(f"{caller}: makes real floats, not {dtype}")
    return dtype, target


def _generator(caller: str, seed: _Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ArgumentError(
            f"{caller}: {seed!r} is not a seed; give an integer from 0 up"
        ) from None


def _sample(
    caller: str, shape: ShapeLike, dtype: DType, seed: _Seed, distribution: Callable[..., object]
) -> Array:
    """A host step, so that a compiled function samples again at each call."""
    values = _core.empty(checked_shape(caller, shape), dtype, devices.host())
    seed = specialized(seed)

    def fill(out: Array) -> None:
        distribution(_generator(caller, seed), out=out.numpy())

    host_step(f"random_{caller}", fill, outputs=[values])
    return values
