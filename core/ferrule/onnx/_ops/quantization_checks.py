"""Checks of the shapes and dtypes of scales, zero points and packed weights.

Each runs at load, on what is known then, and again on the arrays. See `Converter.checks`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ferrule._base.dtypes import int8, int16, int32, is_floating, uint8, uint16
from ferrule._base.errors import ModelError
from ferrule._core import DType
from ferrule.onnx._registry import Operand, SymbolicShape

Inputs = Sequence[Operand | None]
Attributes = Mapping[str, Any]

EIGHT_BITS = (int8, uint8)
CODES = (*EIGHT_BITS, int16, uint16)


def at(inputs: Inputs, position: int | None) -> Operand | None:
    return inputs[position] if position is not None and position < len(inputs) else None


def known_shape(x: Operand | None) -> SymbolicShape | None:
    """With None for each length that is not known."""
    if x is None or x.shape is None:
        return None
    return tuple(None if isinstance(n, str) else n for n in x.shape)


def expect_dtype(name: str, x: Operand | None, allowed: Collection[DType | None]) -> None:
    if x is not None and x.dtype is not None and None not in allowed and x.dtype not in allowed:
        expected = " or ".join(dict.fromkeys(map(str, allowed)))
        raise ModelError(f"{name} must be {expected}, not {x.dtype}")


def expect_float(name: str, x: Operand | None) -> None:
    if x is not None and x.dtype is not None and not is_floating(x.dtype):
        raise ModelError(f"{name} must be a float, not {x.dtype}")


def expect_shape(name: str, x: Operand | None, *allowed: SymbolicShape) -> None:
    def fits(shape: SymbolicShape, wanted: SymbolicShape) -> bool:
        return len(shape) == len(wanted) and all(
            n is None or m is None or n == m for n, m in zip(shape, wanted, strict=True)
        )

    if (shape := known_shape(x)) is not None and not any(fits(shape, each) for each in allowed):
        expected = " or ".join(dict.fromkeys(map(str, allowed)))
        raise ModelError(f"{name} must have shape {expected}, not {shape}")


def _may_be_single(x: Operand | None) -> bool:
    shape = known_shape(x)
    return shape is None or all(n is None or n == 1 for n in shape)


def _checked_axis(name: str, axis: int, shape: SymbolicShape) -> int:
    if not -len(shape) <= axis < len(shape):
        raise ModelError(f"{name} has shape {shape}, and so no axis {axis}")
    return axis % len(shape)


def blocked_shape(shape: SymbolicShape, axis: int, block_size: int) -> SymbolicShape:
    length = shape[axis]
    blocks = None if length is None or isinstance(length, str) else -(-length // block_size)
    return (*shape[:axis], blocks, *shape[axis + 1 :])


class Linear(NamedTuple):
    """An 8-bit operand or result, by the positions of its inputs.

    With an `axis`, its scale and zero point may have an element for each position along that one.
    """

    name: str
    codes: int | None
    scale: int | None
    zero_point: int
    axis: int | Callable[[Attributes], int] | None = None
    is_stacked: bool = False  # They may also differ from one matrix of a stack to the next.

    def __call__(self, inputs: Inputs, attributes: Attributes) -> None:
        codes, scale, zero_point = (
            at(inputs, n) for n in (self.codes, self.scale, self.zero_point)
        )
        expect_dtype(self.name, codes, EIGHT_BITS)
        expect_float(f"the scale of {self.name}", scale)
        dtypes = [codes.dtype] if codes is not None and codes.dtype else EIGHT_BITS
        expect_dtype(f"the zero point of {self.name}", zero_point, dtypes)
        for role, x in (("scale", scale), ("zero point", zero_point)):
            if not _may_be_single(x) and (shapes := self._shapes(codes, attributes)):
                expect_shape(f"the {role} of {self.name}", x, *shapes)

    def _shapes(self, codes: Operand | None, attributes: Attributes) -> list[SymbolicShape]:
        if self.axis is None:
            return [()]
        if (shape := known_shape(codes)) is None:
            return []
        axis = self.axis if isinstance(self.axis, int) else self.axis(attributes)
        axis = _checked_axis(self.name, axis, shape)
        shapes: list[SymbolicShape] = [(), (shape[axis],)]
        if self.is_stacked and len(shape) > 1:
            matrix = (1, shape[-1]) if axis == len(shape) - 1 else (shape[-2], 1)
            shapes.append((*shape[:-2], *matrix))
        return shapes


class Bias(NamedTuple):
    """An optional vector with an element for each position along an axis of the weights."""

    position: int
    weights: int
    axis: int
    dtype: DType | None = None  # Or else any float.

    def __call__(self, inputs: Inputs, _: Attributes) -> None:
        bias, shape = at(inputs, self.position), known_shape(at(inputs, self.weights))
        if self.dtype:
            expect_dtype("the bias", bias, [self.dtype])
        else:
            expect_float("the bias", bias)
        if shape:
            expect_shape("the bias", bias, (shape[self.axis],))


def _check_granularity(inputs: Inputs, attributes: Attributes) -> None:
    x, scale, zero_point = (at(inputs, position) for position in range(3))
    block_size, shape = attributes.get("block_size", 0), known_shape(x)
    if block_size < 0:
        raise ModelError(f"block_size cannot be {block_size}")
    is_blocked = block_size and known_shape(scale)
    if shape is not None and (is_blocked or not _may_be_single(scale)):
        axis = _checked_axis("x", attributes.get("axis", 1), shape)
        shapes = [blocked_shape(shape, axis, block_size)] if block_size else [(), (shape[axis],)]
        expect_shape("the scale", scale, *shapes)
    if (wanted := known_shape(scale)) is not None and not all(map(_may_be_single, inputs[1:3])):
        expect_shape("the zero point", zero_point, wanted)


def check_quantize(inputs: Inputs, attributes: Attributes) -> None:
    expect_dtype("the zero point", at(inputs, 2), CODES)
    _check_granularity(inputs, attributes)


def check_dequantize(inputs: Inputs, attributes: Attributes) -> None:
    x = at(inputs, 0)
    expect_dtype("x", x, (*CODES, int32))
    expect_float("the scale", at(inputs, 1))
    expect_dtype("the zero point", at(inputs, 2), [x.dtype if x is not None else None])
    _check_granularity(inputs, attributes)


def check_matmul_nbits(inputs: Inputs, attributes: Attributes) -> None:
    a, b, scales, zero_points, _, bias = (at(inputs, position) for position in range(6))
    depth, count, block_size = (attributes[name] for name in ("K", "N", "block_size"))
    bits, dtype = attributes.get("bits", 4), a.dtype if a is not None else None
    if min(depth, count, block_size) < 1 or block_size * bits % 8:
        raise ModelError(
            f"K, N and block_size must be positive, and a block must fill whole bytes, but they "
            f"are {depth}, {count} and {block_size}"
        )
    if (shape := known_shape(a)) is not None:
        expect_shape("A", a, (*shape[:-1], depth))
    expect_dtype("B", b, [uint8])
    expect_dtype("the bias", bias, [dtype])
    expect_shape("the bias", bias, (count,))
    if 0 in (known_shape(b) or ()):  # It stands for a product that is left out.
        expect_shape("B", b, (None, None, None))
        return
    blocks = -(-depth // block_size)
    width = block_size * bits // 8
    expect_shape("B", b, (count, blocks, width), (count, blocks * width))
    expect_dtype("the scales", scales, [dtype])
    expect_shape("the scales", scales, (count, blocks), (count * blocks,))
    expect_dtype("the zero points", zero_points, [uint8, dtype])
    if zero_points is not None and zero_points.dtype is not None:
        length = -(-blocks * bits // 8) if zero_points.dtype is uint8 else blocks
        expect_shape("the zero points", zero_points, (count, length), (count * length,))


def check_matmul_bnb4(inputs: Inputs, attributes: Attributes) -> None:
    size, block_size = attributes["K"] * attributes["N"], attributes["block_size"]
    if min(attributes["K"], attributes["N"], block_size) < 1:
        raise ModelError("K, N and block_size must be positive")
    expect_dtype("B", inputs[1], [uint8])
    expect_shape("B", inputs[1], (-(-size // 2),))
    expect_float("absmax", inputs[2])
    expect_shape("absmax", inputs[2], (-(-size // block_size),))


def check_gather_block_quantized(inputs: Inputs, attributes: Attributes) -> None:
    data, _, scales, zero_points = (at(inputs, position) for position in range(4))
    is_four_bit = attributes.get("_four_bit", False)
    if not is_four_bit:
        expect_dtype("the data, unless it is a constant in int4 or uint4,", data, [uint8])
    expect_dtype("the zero points", zero_points, [data.dtype if data is not None else None])
    if (block_size := attributes.get("block_size", 128)) < 1:
        raise ModelError(f"block_size must be positive, not {block_size}")
    if (shape := known_shape(data)) is None:
        return
    _checked_axis("the data", attributes.get("gather_axis", 0), shape)
    axis = _checked_axis("the data", attributes.get("quantize_axis", 1), shape)
    per_byte = 1 if is_four_bit else 8 // attributes.get("bits", 4)
    last = shape[-1]
    unpacked = (*shape[:-1], None if last is None else last * per_byte)
    wanted = blocked_shape(unpacked, axis, block_size)
    expect_shape("the scales", scales, wanted)
    expect_shape("the zero points", zero_points, blocked_shape(wanted, len(shape) - 1, per_byte))


def check_quantized_lstm(inputs: Inputs, attributes: Attributes) -> None:
    count = 1 + (attributes.get("direction") == "bidirectional")
    size = attributes.get("hidden_size")
    gates = size and 4 * size
    for name, position, rows in (("W", 1, None), ("R", 2, size)):
        weights, scale, zero_point = (
            at(inputs, n) for n in (position, 6 + 2 * position, 7 + 2 * position)
        )
        expect_dtype(name, weights, EIGHT_BITS)
        expect_shape(name, weights, (count, rows, gates))
        expect_float(f"the scale of {name}", scale)
        dtype = weights.dtype if weights is not None else None
        expect_dtype(f"the zero point of {name}", zero_point, [dtype])
        for role, x in (("scale", scale), ("zero point", zero_point)):
            expect_shape(f"the {role} of {name}", x, (count,), (count, gates))
