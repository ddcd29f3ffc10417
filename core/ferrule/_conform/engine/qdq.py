"""Quantized layers as a QDQ file has them: dequantize, a float op, and quantize.

The result of each layer is a sum of integers divided by an odd number, so none is near a tie. An
engine that computes in integers and one that computes in floats must then give the same codes.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrule._base.tracing import untraced
from ferrule._conform.case import Case, reported_as
from ferrule._conform.declarations import TypedOp, only_kernels
from ferrule._conform.engine.graphs import Oracles, run_on_engine
from ferrule._conform.guarded_tensor import upload
from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, NumPyDType, Shape, Values
from ferrule._core import Device, ops
from ferrule._graph.compiled import Compiled

_SAME = {"stride": (1, 1), "dilation": (1, 1), "pad_before": (1, 1), "pad_after": (1, 1)}
_DIVISOR = 1201  # It keeps most results of a layer of some 40 terms inside 8 bits.
_WEIGHT_STEP = 2.0**-10


class _Quantized(NamedTuple):
    codes: Any
    scale: Values
    zero_point: Values


class _Layers:
    """Builds a network with `ops` or the oracles. The same seed gives the same weights."""

    def __init__(self, o: Any, put: Callable[[Values], Any], gen: InputGenerator) -> None:
        self._o, self._put, self._gen = o, put, gen

    def input(self, codes: Any) -> _Quantized:
        return _Quantized(codes, np.array(2.0**-5, np.float32), self._zero_point(()))

    def dequantize(self, x: _Quantized) -> Any:
        return self._o.dequantize(x.codes, self._put(x.scale), self._put(x.zero_point))

    def matmul(self, x: _Quantized, columns: int, *, is_transposed: bool = False) -> Any:
        shape = (x.codes.shape[-1], columns)
        if is_transposed:
            w = self.dequantize(self._weights(shape[::-1], (columns, 1))).T
        else:
            w = self.dequantize(self._weights(shape, (columns,)))
        return self._o.matmul(self.dequantize(x), w)

    def conv(self, x: _Quantized, filters: int) -> Any:
        w = self._weights((filters, x.codes.shape[1], 3, 3), (filters, 1, 1, 1))
        sums = self._put(self._gen.rng.integers(-20_000, 20_000, filters, np.int32))
        bias = _Quantized(sums, x.scale * w.scale.ravel(), np.zeros(filters, np.int32))
        return self._o.conv(*map(self.dequantize, (x, w, bias)), groups=1, **_SAME)

    def quantize(self, y: Any, source: _Quantized) -> _Quantized:
        """`y` is the result of a layer on `source`."""
        scale = np.asarray(source.scale * np.float32(_WEIGHT_STEP * _DIVISOR))
        zero_point = self._zero_point(())
        codes = self._o.quantize(y, self._put(scale), self._put(zero_point))
        return _Quantized(codes, scale, zero_point)

    def _weights(self, shape: Shape, channels: Shape) -> _Quantized:
        scale = (_WEIGHT_STEP * self._gen.rng.integers(1, 4, channels)).astype(np.float32)
        codes = self._put(self._gen.codes(shape, self._gen.dtype))
        return _Quantized(codes, scale, self._zero_point(channels))

    def _zero_point(self, shape: Shape) -> Values:
        lowest = np.iinfo(self._gen.dtype).min
        return self._gen.cast(lowest + self._gen.rng.integers(120, 136, shape))


def _matmul(layers: _Layers, x: _Quantized) -> list[Any]:
    return [layers.quantize(layers.matmul(x, 19), x).codes]


def _transposed_weights(layers: _Layers, x: _Quantized) -> list[Any]:
    return [layers.quantize(layers.matmul(x, 37, is_transposed=True), x).codes]


def _conv(layers: _Layers, x: _Quantized) -> list[Any]:
    return [layers.quantize(layers.conv(x, 7), x).codes]


def _chain(layers: _Layers, x: _Quantized) -> list[Any]:
    hidden = layers.quantize(layers.conv(x, 4), x)
    return [layers.quantize(layers.conv(hidden, 3), hidden).codes]


def _shared_input(layers: _Layers, x: _Quantized) -> list[Any]:
    """One dequantize feeds two layers, and is a result too."""
    return [*_matmul(layers, x), *_transposed_weights(layers, x), layers.dequantize(x)]


def _float_result(layers: _Layers, x: _Quantized) -> list[Any]:
    """The float product is wanted besides its codes. Each step of it is exact."""
    y = layers.matmul(x, 19)
    return [layers.quantize(y, x).codes, y]


_Network = Callable[[_Layers, _Quantized], list[Any]]
_ROWS, _IMAGES = (5, 37), (2, 5, 6, 7)

NETWORKS: dict[str, tuple[_Network, Shape]] = {
    "matmul": (_matmul, _ROWS),
    "transposed-weights": (_transposed_weights, _ROWS),
    "conv": (_conv, _IMAGES),
    "chain": (_chain, _IMAGES),
    "shared-input": (_shared_input, _ROWS),
    "float-result": (_float_result, _ROWS),
}


def run_network(name: str, dtype: NumPyDType, o: Any, put: Callable[[Values], Any], x: Any) -> Any:
    """`o` is `ops` or the oracles, and `put` turns a NumPy constant into one of their operands."""
    layers = _Layers(o, put, InputGenerator(dtype, f"{name}/{dtype}"))
    return NETWORKS[name][0](layers, layers.input(x))


def _check(name: str, dtype: NumPyDType, engine_ops: list[str], device: Device) -> None:
    def put(values: Values) -> Any:
        with untraced():
            return upload(values, device)

    gen = InputGenerator(dtype, name)
    compiled = Compiled(partial(run_network, name, dtype, ops, put))

    def run_and_verify() -> None:
        x = gen.codes(NETWORKS[name][1], dtype)
        results = run_on_engine(partial(compiled, put(x)))
        expected = run_network(name, dtype, Oracles(), np.asarray, x)
        for index, (result, values) in enumerate(zip(results, expected, strict=True)):
            Expected(values).check([result.numpy()], f"result {index}")

    with only_kernels(device, *engine_ops):
        run_and_verify()
        with reported_as("wrong value", "in a second run"):
            run_and_verify()


def cases(declared: list[TypedOp]) -> Iterator[Case]:
    engine_ops = sorted({typed_op.op for typed_op in declared})
    labels = {typed_op.label for typed_op in declared if typed_op.op == "dequantize"}
    for dtype in (np.dtype(name) for name in ("int8", "uint8") if f"float32-{name}" in labels):
        for name in NETWORKS:
            yield Case(f"engine/qdq/{dtype}/{name}", partial(_check, name, dtype, engine_ops))
