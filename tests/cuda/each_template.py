"""Makes the plugin build each of its kernel templates. With --all, it does so in every dtype.

It judges no result, so it also serves with the real NVRTC, whose kernels the stand-in cannot run.
"""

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
    "eigh": "complex128",
    "fill": "bool complex64",
    "floor_divide": "int8",
    "gather": "complex128",
    "layer_norm": "bfloat16",
    "matmul": "int64",
    "min": "bool",
    "pow": "int64 float64",
    "scatter_add": "int8 float16 int64 float64 complex64",
    "sum": "float16 complex128",
}


def main():
    device = fr.empty(0, device="cuda").device
    kernels = declared(device)
    more = [s for s in kernels if s.label in MORE.get(s.op, "").split()]
    for typed_op in kernels if "--all" in sys.argv else one_for_each_op(kernels) + more:
        OpTest(typed_op, Variant(), device).launch()

    # Strides too long for 32 bits, in memory that is never touched.
    sparse = _core.as_strided(fr.empty(2**30 + 16, device=device), (2, 3), (2**30, 2), 0)
    fr.sum(sparse + sparse, axis=0), fr.sum(sparse, axis=1)
    fr.take(sparse, fr.asarray([1], device=device), axis=0)
    x = fr.ones((3, 5), device=device)
    fr.compile(lambda x: fr.where(x > 0, fr.exp(x) * 2, x))(x)


if __name__ == "__main__":
    with fr.fallback("error"):
        main()
