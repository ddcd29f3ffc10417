"""The update rules of ai.onnx.preview.training.

After the learning rate and the step count, the inputs are all the parameters, then their
gradients, then all the states of each kind. The outputs are laid out likewise.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from ferrule import _core
from ferrule._array.elementwise import where
from ferrule._core import Array, ops
from ferrule.onnx._registry import converter

_Arrays = tuple[Array, ...]


def _for_each(update: Callable[..., _Arrays], arrays: Sequence[Array], kinds: int) -> _Arrays:
    count = len(arrays) // kinds
    results = [update(*arrays[position::count]) for position in range(count)]
    return tuple(result for kind in zip(*results, strict=True) for result in kind)


@converter("ai.onnx.preview.training.Adagrad")
def adagrad(
    rate: Array,
    steps: Array,
    *arrays: Array,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> _Arrays:
    rate = rate / (_core.cast(steps, rate.dtype) * decay_factor + 1)

    def update(x: Array, gradient: Array, squares: Array) -> _Arrays:
        gradient = gradient + x * norm_coefficient
        squares = squares + gradient * gradient
        return x - _core.cast(rate, x.dtype) * gradient / (ops.sqrt(squares) + epsilon), squares

    return _for_each(update, arrays, 3)


@converter("ai.onnx.preview.training.Momentum")
def momentum(
    rate: Array,
    steps: Array,
    *arrays: Array,
    alpha: float,
    beta: float,
    mode: Literal["standard", "nesterov"],
    norm_coefficient: float,
) -> _Arrays:
    def update(x: Array, gradient: Array, velocity: Array) -> _Arrays:
        gradient = gradient + x * norm_coefficient
        velocity = velocity * alpha + where(steps > 0, gradient * beta, gradient)
        change = gradient + velocity * alpha if mode == "nesterov" else velocity
        return x - _core.cast(rate, x.dtype) * change, velocity

    return _for_each(update, arrays, 3)


def _one_minus_power(decay: float, count: Array) -> Array:
    """For a decay near 1, a subtraction would magnify the error of `pow`."""
    return -ops.expm1(count * math.log(decay)) if 0 < decay < 1 else 1 - decay**count


@converter("ai.onnx.preview.training.Adam")
def adam(
    rate: Array,
    steps: Array,
    *arrays: Array,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> _Arrays:
    count = _core.cast(steps, rate.dtype)
    corrected = rate * ops.sqrt(_one_minus_power(beta, count)) / _one_minus_power(alpha, count)
    rate = where(steps > 0, corrected, rate)

    def update(x: Array, gradient: Array, velocity: Array, squares: Array) -> _Arrays:
        gradient = gradient + x * norm_coefficient
        velocity = velocity * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        x = x - _core.cast(rate, x.dtype) * velocity / (ops.sqrt(squares) + epsilon)
        return x * (1 - norm_coefficient_post), velocity, squares

    return _for_each(update, arrays, 4)
