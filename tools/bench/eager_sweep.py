"""The sweep of eager ops over other sizes, layouts and dtypes, in float32 unless a row says so."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import ferrule as fr
from eager import (
    ADD,
    CONV_TRANSPOSE,
    LAYER_NORM,
    LONG,
    MATMUL,
    SOFTMAX,
    TRANSPOSED_COPY,
    normals,
    numpy_softmax,
)
from rows import Row
from single_op import Op, measure

Shape = tuple[int, ...]

MILLION = 1_000_003
EXP, SUM = Op.named("exp"), Op.named("sum")
SCALE = Op.alike(lambda x: x * 3)


def spelled(*shapes: Shape) -> str:
    return " and ".join("x".join(map(str, shape)) for shape in shapes)


def near_one(x: Any) -> Any:
    return 1 + x / 1000


def positive_under(view: Callable[[Any], Any], x: Any) -> Any:
    """A sum that cancels could not be checked to a relative tolerance."""
    return view(np.abs(x))


def row(
    name: str,
    op: Op,
    *shapes: Shape,
    dtype: Any = np.float32,
    flops: int = 0,
    view: Callable[[Any], Any] = np.asarray,
) -> Row:
    """`view` turns each random input into what is timed."""

    def make_inputs() -> list[Any]:
        if np.dtype(dtype).kind == "f":
            return [view(x) for x in normals(*shapes, dtype=dtype)]
        rng = np.random.default_rng(0)
        return [view(rng.integers(1, 100, shape).astype(dtype)) for shape in shapes]

    suffix = "" if dtype is np.float32 else f", {np.dtype(dtype)}"
    title = f"{name}, {spelled(*dict.fromkeys(shapes))}{suffix}"
    return Row(title, partial(measure, op, make_inputs, flops=flops))


def product(m: int, k: int, n: int, batch: Shape = (), dtype: Any = np.float32) -> Row:
    flops = 2 * math.prod(batch) * m * k * n * np.dtype(dtype).itemsize // 4
    return row("matmul", MATMUL, (*batch, m, k), (*batch, k, n), dtype=dtype, flops=flops)


def sizes() -> Iterator[Row]:
    for count in (100, 1000, 10_000, 30_000, 100_000, MILLION, 10 * LONG):
        yield row("add", ADD, (count,), (count,))
        yield row("times a number", SCALE, (count,))
        yield row("exp", EXP, (count,))
        yield row("sum", SUM, (count,), view=np.abs)
    for shape in ((10, 10), (32, 31), (100, 100), (317, 317), (100_003, 7), (40_960, 1024)):
        yield row("softmax", SOFTMAX, shape)
        yield row("layer_norm", LAYER_NORM, shape, shape[1:], shape[1:])
    for shape in ((10, 10), (100, 100), (317, 317), (1999, 2001), (300_007, 3), (6475, 6475)):
        yield row("transposed copy", TRANSPOSED_COPY, shape)
    for size in (10, 32, 100, 317, 1023, 2200):
        yield product(size, size, size)
    yield product(1, 2048, 2048)
    yield product(2048, 2048, 1)
    yield product(8, 1024, 1024)
    yield product(128, 384, 1536)
    yield product(64, 100_000, 64)
    yield product(128, 32, 128, batch=(8, 12))
    yield product(4, 4, 4, batch=(10_000,))


def layouts() -> Iterator[Row]:
    square = (1024, 1024)
    for other in ((1024,), (1024, 1), (1,)):
        yield row("broadcast add", ADD, square, other)
    yield row("broadcast add", ADD, (1024, 1), (1, 1024))
    yield row("broadcast add", ADD, (300_007, 3), (3,))
    yield row("broadcast add", ADD, (300_007, 3), (300_007, 1))
    yield row("broadcast add", ADD, (8, 64, 56, 56), (64, 1, 1))
    yield row("broadcast add", ADD, (30, 30), (30,))
    yield row("add, one transposed", Op.alike(lambda a, b: a + b.T), square, square)
    views: dict[str, Callable[[Any], Any]] = {
        "transposed": np.transpose,
        "every other column": lambda x: x[:, ::2],
        "without its border": lambda x: x[1:-1, 1:-1],
    }
    for name, view in views.items():
        yield row(f"add, {name}", ADD, square, square, view=view)
        yield row(f"exp, {name}", EXP, square, view=view)
        yield row(f"sum, {name}", SUM, square, view=partial(positive_under, view))
        yield row(f"softmax, {name}", SOFTMAX, square, view=view)
    yield row(
        "matmul, transposed", MATMUL, (512, 512), (512, 512), flops=2 * 512**3, view=np.transpose
    )
    down = Op(fr.nn.softmax, numpy_softmax, torch.softmax).given(axis=0)
    yield row("softmax over axis 0", down, square)


def reductions() -> Iterator[Row]:
    for shape in ((30, 30), (2048, 2048), (MILLION, 4), (4, MILLION), (128, 129, 130)):
        for axis in range(len(shape)):
            largest = Op(fr.max, np.max, torch.amax).given(axis=axis)
            summed = Op.named("sum", axis=axis)
            yield row(f"sum over axis {axis}", summed, shape, view=np.abs)
            yield row(f"max over axis {axis}", largest, shape)
    for axis in (0, 1):
        for name in ("mean", "argmax"):
            yield row(f"{name} over axis {axis}", Op.named(name, axis=axis), (1000, 1000))
        variance = Op.named("var", axis=axis, correction=0)
        yield row(f"var over axis {axis}", variance, (1000, 1000))
    yield row("max", Op.named("max"), (MILLION,))
    yield row("argmax", Op.named("argmax"), (MILLION,))
    yield row("prod", Op.named("prod"), (MILLION,), view=near_one)
    yield row("prod over axis 0", Op.named("prod", axis=0), (1000, 1000), view=near_one)


def dtypes() -> Iterator[Row]:
    long, square = (MILLION,), (1024, 1024)
    for dtype in (np.float64, np.int64, np.int32, np.int8):
        yield row("add", ADD, long, long, dtype=dtype)
        yield row("multiply", Op.alike(operator.mul), long, long, dtype=dtype)
        yield row("less", Op.alike(operator.lt), long, long, dtype=dtype)
        yield row("sum", SUM, long, dtype=dtype)
        yield row("sum over axis 0", Op.named("sum", axis=0), square, dtype=dtype)
        yield row("max", Op.named("max"), long, dtype=dtype)
        yield row("transposed copy", TRANSPOSED_COPY, square, dtype=dtype)
    yield row("floor_divide", Op.alike(operator.floordiv), long, long, dtype=np.int64)
    yield product(256, 256, 256, dtype=np.int64)
    yield row("softmax", SOFTMAX, square, dtype=np.float64)
    yield row("layer_norm", LAYER_NORM, square, square[1:], square[1:], dtype=np.float64)
    yield product(1024, 1024, 1024, dtype=np.float64)
    yield row("exp", EXP, long, dtype=np.float64)
    for real in (np.float32, np.float64):
        for name in ("log", "log1p", "sqrt", "tanh", "sin"):
            yield row(name, Op.named(name), long, dtype=real, view=lambda x: np.abs(x) + 0.1)
    for name in ("float16", "float64", "int32"):
        cast = Op(
            lambda x, name=name: fr.astype(x, getattr(fr, name)),
            lambda x, name=name: x.astype(name),
            lambda x, name=name: x.to(getattr(torch, name)),
        )
        yield row(f"cast to {name}", cast, long)


def convolutions() -> Iterator[Row]:
    def convolution(name: str, x: Shape, w: Shape, **options: int) -> Row:
        op = Op(fr.nn.conv2d, None, functional.conv2d).given(**options)
        positions = x[0] * math.prod(
            (x[axis] + 2 * options.get("padding", 0) - w[axis]) // options.get("stride", 1) + 1
            for axis in (2, 3)
        )
        return row(name, op, x, w, w[:1], flops=2 * positions * math.prod(w))

    for batch in (1, 8):
        yield convolution("conv2d", (batch, 64, 56, 56), (64, 64, 3, 3), padding=1)
        yield convolution("1x1 conv2d", (batch, 256, 28, 28), (128, 256, 1, 1))
        yield convolution(
            "depthwise conv2d", (batch, 96, 56, 56), (96, 1, 3, 3), padding=1, groups=96
        )
    yield convolution("conv2d, stride 2", (1, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3)
    yield convolution("conv2d", (1, 13, 37, 41), (19, 13, 3, 3))
    yield convolution("conv2d", (1, 3, 8, 8), (4, 3, 3, 3))
    for x, channels in (((8, 128, 64, 64), 64), ((1, 37, 19, 23), 11), ((1, 128, 202, 202), 64)):
        w, flops = (x[1], channels, 4, 4), 2 * math.prod(x) * channels * 4 * 4
        yield row("conv2d_transpose", CONV_TRANSPOSE, x, w, (channels,), flops=flops)


ROWS = [*sizes(), *layouts(), *reductions(), *dtypes(), *convolutions()]
