"""Seeded random inputs, and edge values, for each dtype."""

import zlib

import numpy as np
from numpy.typing import ArrayLike

from ferrule._conform.numerics import NumPyDType, Shape, Values, finfo, is_inexact, kind_of


class InputGenerator:
    """Generates NumPy arrays of one dtype. The same seed always gives the same arrays."""

    def __init__(self, dtype: NumPyDType, seed: str) -> None:
        self.dtype = dtype
        self.kind = kind_of(dtype)
        self.rng = np.random.default_rng(zlib.crc32(seed.encode()))

    def __call__(self, shape: Shape, low: float = -4, high: float = 4) -> Values:
        """Uniform floats in [low, high), or integers from `low` to 8."""
        if self.kind == "b":
            return self.mask(shape)
        if self.kind in "ui":
            least = max(int(low), 0) if self.kind == "u" else int(low)
            return self.cast(self.rng.integers(least, 9, shape))
        real, imaginary = self.rng.uniform(low, high, (2, *shape))
        return self.cast(real + 1j * imaginary if self.kind == "c" else real)

    def cast(self, values: ArrayLike) -> Values:
        return np.asarray(values).astype(self.dtype)

    def mask(self, shape: Shape, share: float = 0.5) -> Values:
        return np.asarray(self.rng.random(shape) < share)

    def indices(self, shape: Shape, length: int) -> Values:
        """Indices into an axis of this length, half of them negative."""
        return np.asarray(self.rng.integers(-length, length, shape))

    def codes(self, shape: Shape, dtype: NumPyDType) -> Values:
        """Quantized values, uniform over all of an integer dtype."""
        limits = np.iinfo(dtype)
        return np.asarray(self.rng.integers(limits.min, limits.max + 1, shape)).astype(dtype)

    def full_range(self, shape: Shape) -> Values:
        """Values from the dtype's whole range. Complex ones are small enough to be squared."""
        if self.kind == "b":
            return self.mask(shape)
        if self.kind in "ui":
            bits = self.rng.integers(0, 2**64, shape, dtype=np.uint64).astype(self.dtype)
            return self.cast(bits >> self.cast(self.rng.integers(0, 8 * bits.itemsize, shape)))
        limits = finfo(self.dtype)
        low, high = (-6, 4) if self.kind == "c" else (limits.minexp - limits.nmant, limits.maxexp)
        return self.cast(self(shape, -1, 1) * 2.0 ** self.rng.integers(low, high, shape))

    def edge_values(self) -> Values:
        """Boundary values: zeros, the dtype's limits, shift counts, subnormals, infinity, NaN."""
        if self.kind == "b":
            return np.array([False, True])
        if self.kind in "ui":
            low, high, bits = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max, self.bits
            whole = [0, 1, 2, 3, 7, bits - 1, bits, bits + 1, high // 2 + 1, high - 1, high]
            return np.array(whole + [-1, -2, -7, low + 1, low] * (low < 0), self.dtype)
        if self.kind == "c":
            return self.cast([0.5, -2, 3j, -1.5j, 1 + 1j, 1e-4 - 1e-4j, np.nan, complex(1, np.nan)])
        limits = finfo(self.dtype)
        extremes = [limits.smallest_subnormal, limits.tiny, limits.eps, limits.max]
        sizes = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 100, np.inf, np.nan, *map(float, extremes)])
        return self.cast(np.concatenate([sizes, -sizes]))

    def with_nonfinite(self, shape: Shape, low: float = -4, high: float = 4) -> Values:
        """Ordinary values with a few NaNs and infinities. Integers get their full range."""
        if not is_inexact(self.dtype):
            return self.full_range(shape)
        values = self(shape, low, high)
        places = self.rng.choice(values.size, 4, replace=False)
        places[0] = values.size - 1
        values.flat[places] = [np.nan, np.nan, np.inf, -np.inf] if self.kind == "f" else np.nan
        return values

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize
