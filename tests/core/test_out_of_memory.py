"""Caches give way before memory is reported as out, and a failed allocation never aborts."""

import json
import sys
from pathlib import Path

import pytest

import ferrule as fr
from ferrule import _core
from support import run_python
from support.arrays import assert_same, sample
from support.plugins import run_tool

HOARDER = """
#include <ferrule/kernels/sign_kernel.h>
static int is_hoarding;

static void empty_cache(FrDevice* device) { is_hoarding = 0; }

static FrCode set_option(const char* name, const char* value, FrError* error) {
  is_hoarding = 1;
  return FR_OK;
}

static FrCode allocate_unless_hoarding(FrDevice* device, int64_t size, FrBuffer* buffer,
                                       FrError* error) {
  if (is_hoarding && size > 1000) return fr_fail(error, FR_OUT_OF_MEMORY, "all is cached");
  return allocate(device, size, buffer, error);
}

/* While hoarding, it fails after the first element. */
FrCode fr_negative_kernel(const FrCall* call, FrError* error) {
  const float* x = (float*)memory_of(call->inputs[0]->buffer);
  float* out = (float*)memory_of(call->outputs[0]->buffer);
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    out[i] = -x[i];
    if (is_hoarding) return fr_fail(error, FR_OUT_OF_MEMORY, "all is cached");
  }
  return FR_OK;
}

static void register_kernels(FrRegistry* registry) {
  static const FrDType floats[] = {FR_FLOAT32, 0};
  FR_ADD_KERNEL(registry, negative, floats, FR_IN_PLACE);
}
"""
HOARDER_INIT = """
table.allocate = allocate_unless_hoarding;
table.empty_cache = empty_cache;
table.set_option = set_option;
table.register_kernels = register_kernels
"""


@pytest.fixture
def hoarder(site):
    """A device whose own cache takes all its memory, from the option `hoard` until empty_cache."""
    return site.install_level0(HOARDER_INIT, code=HOARDER)


def test_the_plugins_cache_gives_way_to_an_array_and_to_a_kernel(hoarder):
    fr.configure(hoarder, hoard=True)
    assert_same(fr.asarray(sample(5000), device=hoarder), sample(5000))
    x = fr.asarray(sample(8), device=hoarder)
    fr.configure(hoarder, hoard=True)
    assert_same(-x, -sample(8))


def test_a_kernel_that_may_have_half_updated_its_input_is_not_launched_again(hoarder):
    x = fr.asarray(sample(8), device=hoarder)
    fr.configure(hoarder, hoard=True)
    with pytest.raises(fr.OutOfMemoryError, match="all is cached"):
        _core.ops.negative(x, out=x)


def test_a_plugin_of_abi_1_0_is_not_asked_to_empty_its_cache(site):
    older = "; table.struct_size = FR_SIZE_THROUGH(FrPlugin, alignment); table.abi_minor = 0"
    device = site.install_level0(HOARDER_INIT + older, code=HOARDER)
    fr.configure(device, hoard=True)
    fr.empty_cache(device)
    with pytest.raises(fr.OutOfMemoryError, match="all is cached"):
        fr.empty(5000, device=device)


FAIL_EACH_ALLOCATION = """
    import ctypes, itertools, json
    fail_from = ctypes.CDLL(None).fail_from
    fail_from.restype = ctypes.c_bool
    values = np.arange(4, dtype="float32").reshape(2, 2)
    x = fr.asarray(values, device="npu")
    compiled = fr.compile(lambda y: y @ x + 1)

    def failing_launch():
        try:
            fr.take(x, fr.asarray([5], device="npu"), axis=0).numpy()
        except fr.IndexingError:
            return values

    def many_frees():
        arrays = [fr.empty(1, device="npu") for _ in range(30)]
        del arrays
        return values

    WORK = {
        "kernel": (lambda: (x + x).numpy(), 2 * values),
        "decomposition": (lambda: fr.nn.relu(x - 1).numpy(), np.maximum(values - 1, 0)),
        "fallback": (lambda: fr.sort(x, axis=0, descending=True).numpy(), values[::-1]),
        "plan": (lambda: compiled(x).numpy(), values @ values + 1),
        "failing launch": (failing_launch, values),
        "many frees": (many_frees, values),
    }
    failures = dict.fromkeys(WORK, 0)
    with fr.fallback("allow"):
        for name, (work, expected) in WORK.items():
            work()
            for nth in itertools.count(1):
                fail_from(nth)
                try:
                    result = work()
                except fr.OutOfMemoryError:
                    result = expected
                    failures[name] += 1
                has_failed = fail_from(0)
                assert np.array_equal(result, expected), (name, nth)
                try:
                    fr.synchronize("npu")
                except (fr.IndexingError, fr.OutOfMemoryError):
                    assert name == "failing launch"
                assert np.array_equal(work(), expected), (name, nth)
                if not has_failed:
                    break
    print(json.dumps(failures))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs LD_PRELOAD")
def test_any_allocation_of_the_runtime_may_fail(tmp_path):
    source, library = Path(__file__).with_name("fixtures") / "failing_new.cpp", tmp_path / "new.so"
    run_tool("c++", "-std=c++20", "-shared", "-fPIC", source, "-o", library, "-ldl")
    failures = json.loads(run_python(FAIL_EACH_ALLOCATION, LD_PRELOAD=library).stdout)
    assert all(failures.values()), failures
