"""Discrete Fourier transforms. The oracle sums the definition, since the CPU uses numpy.fft."""

import math
from functools import partial

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, Shape, Values
from ferrule._conform.specs.spec import COMPLEX, REAL_FLOAT, Call, Sample, Spec

# The shape of the signal, and how many of its axes are transformed.
_SIGNALS: dict[str, tuple[Shape, int]] = {
    "odd": ((3, 5, 7), 1),
    "even": ((3, 12), 1),
    "power-of-two": ((256,), 1),
    "prime": ((2, 131), 1),
    "single": ((3, 1), 1),
    "2-d": ((3, 6, 9), 2),
    "3-d": ((4, 3, 6), 3),
    "large": ((67, 4, 60), 2),
    "special": ((9, 12), 1),
    "empty": ((0, 8), 1),
}


def _dft(x: Values, axes: range, sign: int) -> Values:
    one = x.real.dtype.type(1)
    for axis in axes:
        steps = np.arange(x.shape[axis])
        turns = np.outer(steps, steps) % len(steps) * one / len(steps)
        waves = np.exp(sign * 8j * np.arctan(one) * turns)
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ waves, -1, axis)
    return x


def _expected(result: Values, rank: int, scale: float) -> Expected:
    """A fast transform's error is in proportion to the signal's root mean square."""
    axes = tuple(range(-rank, 0))
    power = np.mean(np.abs(result * scale) ** 2, axes, keepdims=True)
    atol = 4 * (2 + math.log2(math.prod(result.shape[-rank:]))) * np.sqrt(power)
    return Expected(result * scale, 1, atol)


def _complex(sign: int, x: Values, rank: int, scale: float, length: int) -> Expected:
    return _expected(_dft(x, range(-rank, 0), sign), rank, scale)


def _from_real(x: Values, rank: int, scale: float, length: int) -> Expected:
    return _expected(_dft(x, range(-rank, 0), -1)[..., : length // 2 + 1], rank, scale)


def _to_real(x: Values, rank: int, scale: float, length: int) -> Expected:
    half = _dft(x, range(-rank, -1), 1)
    mirrored = np.conj(half[..., (length - 1) // 2 : 0 : -1])
    whole = np.concatenate([half, mirrored], -1)
    return _expected(_dft(whole, range(-1, 0), 1).real, rank, scale)


def _samples(halved: bool) -> dict[str, Sample]:
    def sample(name: str, shape: Shape, rank: int, gen: InputGenerator) -> Call:
        x = gen((*shape[:-1], shape[-1] // 2 + 1) if halved else shape)
        if name == "special":
            x[::4, 0] = np.nan  # It reaches all of its own signal, and no other.
        return Call(x, rank=rank, scale=0.3, length=shape[-1])

    return {name: partial(sample, name, *row) for name, row in _SIGNALS.items()}


SPECS = {
    "fft": Spec(COMPLEX, partial(_complex, -1), _samples(halved=False)),
    "ifft": Spec(COMPLEX, partial(_complex, 1), _samples(halved=False)),
    "rfft": Spec(REAL_FLOAT, _from_real, _samples(halved=False), supports_half=False),
    "irfft": Spec(COMPLEX, _to_real, _samples(halved=True)),
}
