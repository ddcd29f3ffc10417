"""Stores quantized initializers in the layout that their kernels read, so each is held only once.

The compiler could convert them too, but the initializer would then stay beside its converted copy.
Here a `Storage` converts one as it is loaded, and back when the model is pickled.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from ferrule import _core
from ferrule._array.quantization import scalar, unpack_nibbles
from ferrule._base.dtypes import int8, uint8
from ferrule._core import Array, Device, Op, ops
from ferrule.onnx._capabilities import supports
from ferrule.onnx._four_bit import WIDER
from ferrule.onnx._ir import Graph, Node, Value
from ferrule.onnx._ops.indexing import gather
from ferrule.onnx._ops.quantization import dequantize_linear

_Values = NDArray[Any]
_Use = tuple[Op[Any] | None, int]


class Storage(NamedTuple):
    """The steps from an initializer to the array that holds it, in this order."""

    data_type: int
    shape: tuple[int, ...]
    unpacks: int = 0  # Each row has this many 4-bit values, two to a byte, which get a byte each.
    rows: int = 0  # With `unpacks`, how many there are.
    transposes: bool = False
    offset: int = 0  # It is added to make signed codes unsigned.
    columns: int = 0  # Each row is padded to this length.
    packs: bool = False  # Two codes share a byte.

    def encoded(self, x: _Values) -> _Values:
        x = x.astype(helper.tensor_dtype_to_np_dtype(WIDER.get(self.data_type, self.data_type)))
        if self.unpacks:
            return np.ascontiguousarray(_nibbles(x.reshape(self.rows, -1))[:, : self.unpacks])
        x = x.T if self.transposes else x
        if self.offset:
            x = x.view(np.uint8) + np.uint8(self.offset)
        if self.columns:
            x = np.pad(x, [(0, 0), (0, self.columns - x.shape[1])])
        return np.asarray(_bytes(x) if self.packs else x, order="C")

    def decoded(self, x: _Values) -> _Values:
        if self.unpacks:
            return _bytes(x).reshape(self.shape)
        x = _nibbles(x) if self.packs else x
        if self.columns:
            x = x[:, : self.shape[not self.transposes]]
        if self.offset:
            x = (x - np.uint8(self.offset)).view(np.int8)
        x = x.T if self.transposes else x
        return x.astype(helper.tensor_dtype_to_np_dtype(self.data_type))


def _nibbles(x: _Values) -> _Values:
    return np.stack([x & 15, x >> 4], axis=2).reshape(len(x), -1)


def _bytes(x: _Values) -> _Values:
    x = np.pad(x, [(0, 0), (0, x.shape[1] % 2)])
    return np.asarray(x[:, ::2] | (x[:, 1::2] << 4))


def choose_storage(
    graph: Graph, initializers: Mapping[Value, TensorProto], device: Device
) -> dict[Value, Storage]:
    """The initializers that are not stored as they are. It adapts the nodes that read them."""
    chooser = _Chooser(graph, initializers, device)
    for node in graph.nodes:
        if node.op_type == "DequantizeLinear" or node.attributes.get("_four_bit"):
            chooser.store_as_rows(node)
        elif node.op_type in ("MatMulNBits", "GatherBlockQuantized"):
            chooser.unpack_zero_points(node)
    widened = {
        value: Storage(tensor.data_type, tuple(tensor.dims))
        for value, tensor in initializers.items()
        if tensor.data_type in WIDER and not value.is_foreign
    }
    return widened | chooser.chosen


class _Chooser:
    def __init__(
        self, graph: Graph, initializers: Mapping[Value, TensorProto], device: Device
    ) -> None:
        self.chosen: dict[Value, Storage] = {}
        self._device = device
        self._initializers = initializers
        self._visible = {*graph.inputs, *graph.outputs}
        self._producers = {value: node for node in graph.nodes for value in node.produces}
        self._readers = defaultdict[Value, list[Node]](list)
        for node in graph.nodes:
            for value in node.reads:
                self._readers[value].append(node)

    def _own(self, value: Value | None) -> Storage | None:
        """The plain storage of an initializer that has only one reader."""
        if value is None or value in self._visible or len(self._readers[value]) != 1:
            return None
        tensor = self._initializers.get(value)
        return (
            Storage(tensor.data_type, tuple(tensor.dims)) if tensor and all(tensor.dims) else None
        )

    def unpack_zero_points(self, node: Node) -> None:
        scales, zero_points = [*node.inputs, None][2:4]
        plain = self._own(zero_points)
        if not (plain and zero_points and scales and scales.shape and node.converter.checks):
            return
        if node.attributes.get("bits", 4) != 4 or zero_points.dtype is not uint8:
            return
        rows, blocks = scales.shape[0], scales.shape[-1]
        if node.op_type == "MatMulNBits":
            rows, blocks = (
                node.attributes["N"],
                -(-node.attributes["K"] // node.attributes["block_size"]),
            )
        elif len(scales.shape) != 2 or plain.shape != (
            rows,
            isinstance(blocks, int) and -(-blocks // 2),
        ):
            return
        if isinstance(rows, int) and isinstance(blocks, int):
            self.chosen[zero_points] = plain._replace(unpacks=blocks, rows=rows)
            checks = [partial(_check_without, 3, check) for check in node.converter.checks]
            node.converter = replace(node.converter, checks=checks)
            node.attributes["_is_unpacked"] = True

    def store_as_rows(self, node: Node) -> None:
        """For a matrix that the compiler will hand to `quantized_matmul` or `quantized_gather`."""
        is_gather = node.op_type == "GatherBlockQuantized"
        if not node.converter.checks or not (is_gather or node.op_type == "DequantizeLinear"):
            return
        inputs = [*node.inputs, None]
        codes, scale, zero_point = (inputs[at] for at in ((0, 2, 3) if is_gather else (0, 1, 2)))
        if not (codes and scale and (plain := self._own(codes)) and len(plain.shape) == 2):
            return
        if codes.dtype not in (int8, uint8) or not scale.dtype or scale not in self._initializers:
            return
        is_single = all(n == 1 for n in self._initializers[scale].dims)
        axis = node.attributes.get("quantize_axis" if is_gather else "axis", 1) % 2
        block_size = 0 if is_single else node.attributes.get("block_size", 128 * is_gather)
        is_four_bit = plain.data_type in WIDER
        uses: set[_Use] = {(ops.quantized_gather, node.attributes.get("gather_axis", 0) % 2)}
        if not is_gather:
            uses = self._uses(node.produces[0], takes_codes=not block_size)
        row_axes = {row_axis for _, row_axis in uses}
        if len(row_axes) != 1 or not all(
            op and supports(self._device, op, scale.dtype) for op, _ in uses
        ):
            return
        (row_axis,) = row_axes
        is_ready = row_axis == 0 and not is_four_bit and codes.dtype is uint8 and not block_size
        if is_ready or not (is_single or (axis != row_axis) == bool(block_size)):
            return

        length = plain.shape[1 - row_axis]
        columns = -(-length // block_size) * block_size if 0 < block_size < length else length
        offset = (8 if is_four_bit else 128) if codes.dtype is int8 else 0
        turned = row_axis == 1
        self.chosen[codes] = plain._replace(
            transposes=turned, offset=offset, columns=columns, packs=is_four_bit
        )
        for value, shift in ((scale, 0), (zero_point, offset)):
            if value and (own := self._own(value)):
                self.chosen[value] = own._replace(transposes=turned, offset=shift)
        storages = [
            self.chosen.get(value) if value else None for value in (codes, scale, zero_point)
        ]
        function = partial(_dequantize_rows, storages, block_size)
        if is_gather:
            function = partial(_gather_rows, function, row_axis)
        node.converter = replace(
            node.converter, function=function, attributes_of=node.converter.function, checks=()
        )

    def _uses(self, value: Value, *, takes_codes: bool) -> set[_Use]:
        """For each reader: the op that it could become, and which axis of the value is its rows."""
        uses: set[_Use] = {(None, 0)} if value in self._visible else set()
        for node in self._readers[value]:
            at = node.inputs.index(value) if node.inputs.count(value) == 1 else None
            if node.op_type == "Transpose" and node.attributes.get("perm", [1, 0]) == [1, 0]:
                inner = self._uses(node.produces[0], takes_codes=takes_codes)
                uses |= {(op, 1 - axis) for op, axis in inner}
            elif node.op_type == "Gather" and at == 0 and node.attributes.get("axis", 0) in (0, -2):
                uses.add((ops.quantized_gather, 0))
            elif node.op_type in ("MatMul", "Gemm") and at == 1:
                is_qlinear = takes_codes and self._is_eight_bit(node.reads[0])
                uses.add(
                    (
                        None if is_qlinear else ops.quantized_matmul,
                        int(not node.attributes.get("transB")),
                    )
                )
            else:
                uses.add((None, 0))
        return uses

    def _is_eight_bit(self, value: Value) -> bool:
        node = self._producers.get(value)
        return bool(
            node and node.op_type == "DequantizeLinear" and node.reads[0].dtype in (int8, uint8)
        )


def _check_without(position: int, check: Any, inputs: list[Any], attributes: Any) -> None:
    check([None if at == position else x for at, x in enumerate(inputs)], attributes)


def _dequantize_rows(
    storages: list[Storage | None],
    size: int,
    /,
    codes: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    output_dtype: int = 0,
    **_: object,
) -> Array:
    """DequantizeLinear, of codes that are stored as rows with blocks of this size."""
    stored, scale_storage, zero_point_storage = storages
    assert stored is not None
    if stored.packs:
        codes = unpack_nibbles(codes)[:, : stored.columns]
    if stored.transposes and scale.ndim == 2 and not scale_storage:
        scale = scale.mT
    if zero_point is None:
        zero_point = scalar(stored.offset, uint8, codes.device)
    elif not zero_point_storage:
        zero_point = _core.cast(zero_point, uint8) + stored.offset
        zero_point = zero_point.mT if stored.transposes and zero_point.ndim == 2 else zero_point
    rows = dequantize_linear(
        codes, scale, zero_point, axis=int(size > 0), block_size=size, output_dtype=output_dtype
    )[:, : stored.shape[not stored.transposes]]
    return rows.mT if stored.transposes else rows


def _gather_rows(
    dequantize: Any, axis: int, /, codes: Array, indices: Array, *parameters: Array, **_: object
) -> Array:
    return gather(dequantize(codes, *parameters), indices, axis=axis)
