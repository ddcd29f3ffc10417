"""Uses of a symbolic size that would otherwise specialize it: in a float, and in a host step."""

from collections.abc import Callable, Sequence
from typing import Any

from ferrule import _core
from ferrule._array.creation import full
from ferrule._base import sizes, tracing
from ferrule._base.dtypes import float64, int64
from ferrule._core import Array, Device, DType, SymInt
from ferrule._device import devices
from ferrule.torch._common.pytree import map_instances
from ferrule.torch._common.tensors import Layout


def as_real(size: int) -> float | Array:
    """A symbolic size becomes a 0-d float64 array on the host, which is folded for each shape."""
    if sizes.is_symbolic(size):
        return full((), size, dtype=float64, device=devices.host())
    return float(size)


def quotient(a: int, b: int) -> float | Array:
    """`a / b`, in the form that `as_real` gives."""
    return as_real(a) / as_real(b) if b else a / b


def real_operand(x: float | Array, dtype: DType, device: Device) -> float | Array:
    """Round it on the host, since the device may have no float64."""
    return _core.cast(x, dtype).to_device(device) if isinstance(x, Array) else x


def host_step_with_sizes(
    name: str,
    function: Callable[..., object],
    settings: Any,
    inputs: Sequence[Array] = (),
    outputs: Sequence[Array] = (),
) -> None:
    """As `host_step`, but it calls `function(settings, *inputs, *outputs)`.

    `settings` is a tree that may hold layouts and symbolic sizes. The function gets that call's
    values for them, which reach the step as one more input.
    """
    if tracing.state.trace is None:
        function(settings, *inputs, *outputs)
        return
    found: list[int] = []
    _map_sizes(found.append, settings)
    if not found:
        tracing.host_step(name, lambda *arrays: function(settings, *arrays), inputs, outputs)
        return

    keys, count = sizes.canonical(found), len(inputs)
    distinct = dict(zip(keys, found, strict=True))
    positions = [list(distinct).index(key) for key in keys]
    vector = _core.empty((len(distinct),), int64, devices.host())
    for position, size in enumerate(distinct.values()):
        _core.fill(vector[position], size)

    def step(*arrays: Array) -> None:
        values = map(arrays[count].tolist().__getitem__, positions)
        current = _map_sizes(lambda _: next(values), settings)
        function(current, *arrays[:count], *arrays[count + 1 :])

    tracing.host_step(name, step, [*inputs, vector], outputs)


def _map_sizes(function: Callable[[int], Any], tree: Any) -> Any:
    def leaf(x: Any) -> Any:
        return Layout(*_map_sizes(function, tuple(x))) if type(x) is Layout else function(x)

    return map_instances(leaf, (Layout, SymInt), tree)
