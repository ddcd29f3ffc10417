"""Helpers for the operands of the quantized ops, shared by the importers and the compiler."""

from ferrule import _core
from ferrule._array.creation import full
from ferrule._array.manipulation import broadcast_to, reshape
from ferrule._core import Array, Device, DType, ops
from ferrule._device import devices


def scalar(value: float, dtype: DType, device: Device) -> Array:
    """It is filled on the host, since the device may have no kernel in this dtype."""
    return full((), value, dtype=dtype, device=devices.host()).to_device(device)


def contiguous(x: Array) -> Array:
    return x if x._is_contiguous else _core.contiguous_copy(x)


def per_channel(x: Array, channels: int) -> Array:
    """One value, or one for each channel, as a contiguous vector."""
    return contiguous(broadcast_to(reshape(x, x.size), (channels,)))


def unpack_nibbles(packed: Array) -> Array:
    """Each byte of the last axis as two, the low nibble first. The compiler sees through this."""
    pairs = packed[..., None]
    unused = [None] * (ops.concat.input_count - 2)
    both = ops.concat(pairs & 15, pairs >> 4, *unused, axis=packed.ndim)
    return reshape(both, (*packed.shape[:-1], 2 * packed.shape[-1]))
