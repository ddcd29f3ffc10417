"""Makes the plugin build each of its kernel templates. With --all, it does so in every dtype.

It judges no result, so it also serves with the real NVRTC, whose kernels the stand-in cannot run.
"""

import itertools
import sys

import ferrule as fr
from ferrule import _core
from ferrule._conform.declarations import declared, one_for_each_op
from ferrule._conform.op_test import OpTest, Variant

# These reach each branch that device code takes on a dtype.
MORE = {
    "add": "complex128",
    "arange": "bfloat16",
    "argmax": "float16 uint8",
    "bitwise_invert": "int64",
    "cast": "int64-bfloat16 float64-float16 float16-complex64 complex64-bool complex64-complex128",
    "cumulative_prod": "float16 float64 int8",
    "cumulative_sum": "complex128 int64",
    "dequantize": "float32-int32 float64-uint8",
    "eigh": "complex128",
    "fill": "bool complex64",
    "floor_divide": "int8",
    "gather": "complex128",
    "layer_norm": "bfloat16",
    "matmul": "int64",
    "min": "bool",
    "pow": "int64 float64",
    "prod": "float64 uint8",
    "quantize": "float32-uint8 float64-int16",
    "quantized_gather": "bfloat16",
    "quantized_matmul": "float16 float64",
    "scatter_add": "int8 float16 int64 float64 complex64",
    "sdpa": "float16 float64",
    "sum": "float16 complex128",
    "top_k": "float64 int8",
}


def main():
    device = fr.empty(0, device="cuda").device
    kernels = declared(device)
    more = [s for s in kernels if s.label in MORE.get(s.op, "").split()]
    for typed_op in kernels if "--all" in sys.argv else one_for_each_op(kernels) + more:
        try:
            OpTest(typed_op, Variant(), device).launch()
        except fr.DeviceError as error:
            # nonzero reads back a count that no kernel has written.
            if "negative length" not in str(error):
                raise

    # Strides too long for 32 bits, in memory that is never touched.
    sparse = _core.as_strided(fr.empty(2**30 + 16, device=device), (2, 3), (2**30, 2), 0)
    fr.sum(sparse + sparse, axis=0), fr.sum(sparse, axis=1)
    fr.take(sparse, fr.asarray([1], device=device), axis=0)
    # Rows that several blocks share, and heads that are read in vectors.
    for dtype in (fr.float32, fr.float64):
        fr.sort(fr.empty(3000, dtype=dtype, device=device))
    for dtype, queries in itertools.product((fr.float16, fr.float32), (1, 2)):
        keys = fr.empty((1, 1, 600, 16), dtype=dtype, device=device)
        fr.nn.scaled_dot_product_attention(keys[:, :, :queries, :], keys, keys)
    # Packed rows that are read in vectors, for one row of x, for a few, and for cuBLAS.
    for dtype, bits, rows in itertools.product((fr.float16, fr.float32), (4, 8), (1, 3, 20)):
        x, scales = (fr.empty(shape, dtype=dtype, device=device) for shape in [(rows, 64), (5, 2)])
        w = fr.empty((5, 8 * bits), dtype=fr.uint8, device=device)
        _core.ops.quantized_matmul(x, w, scales, None, None, bits=bits, block_size=32)
    x = fr.ones((3, 5), device=device)
    fr.compile(lambda x: fr.where(x > 0, fr.exp(x) * 2, x))(x)


if __name__ == "__main__":
    with fr.fallback("error"):
        main()
