"""The stand-in must catch the mistakes that it is there to catch."""

import sys

import pytest

from support import run

LAUNCH = """
from ctypes import *
import sys
cu = CDLL("libcuda.so.1")
context, program, module, function, data, size = (c_void_p() for _ in range(6))
cu.cuInit(0), cu.cuDevicePrimaryCtxRetain(byref(context), 0)
assert cu.cuMemAlloc_v2(byref(data), c_size_t(256)) == 201, "there is no current context"
cu.cuCtxPushCurrent_v2(context), cu.cuMemAlloc_v2(byref(data), c_size_t(256))
source = 'extern "C" __global__ void __launch_bounds__(64) f(int* x) { %s; }' % sys.argv[1]
cu.nvrtcCreateProgram(byref(program), source.encode(), None, 0, None, None)
assert cu.nvrtcCompileProgram(program, 1, (c_char_p * 1)(b"--gpu-architecture=sm_90")) == 0
cu.nvrtcGetCUBINSize(program, byref(size))
cu.nvrtcGetCUBIN(program, image := create_string_buffer(size.value))
cu.cuModuleLoadData(byref(module), image), cu.cuModuleGetFunction(byref(function), module, b"f")
def launch(rows, threads):
    arguments = byref(pointer(data))
    return cu.cuLaunchKernel(function, 1, rows, 1, threads, 1, 1, 0, None, arguments, None)
assert (launch(65536, 64), launch(1, 65), launch(1, 64)) == (1, 1, 0)
if "unload" in sys.argv:
    cu.cuModuleUnload(module)
print("code", cu.cuStreamSynchronize(None))
"""


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("x[threadIdx.x] = __shfl_xor_sync(~0U, 1, 1); __syncthreads()", "code 0"),
        ("x[threadIdx.x + 1] = 0", "code 700"),
        ("struct alignas(16) V { int a[4]; }; *(V*)x = *(V*)(x + 5)", "code 716"),
        ("if (threadIdx.x < 32) __syncthreads()", "a thread left while others wait"),
        (
            "if (threadIdx.x % 2) __syncthreads(); else __shfl_xor_sync(~0U, 1, 1)",
            "not all threads",
        ),
    ],
)
def test_it_judges_a_kernel(body, verdict):
    result = run(sys.executable, "-c", LAUNCH, body, check=False)
    assert verdict in result.stdout + result.stderr


def test_it_catches_a_module_that_is_unloaded_under_queued_work():
    result = run(sys.executable, "-c", LAUNCH, "x[0] = 0", "unload", check=False)
    assert "after its module was unloaded" in result.stderr
