"""The engine extension, through the NPU simulator's engine and a wrapper that makes trouble."""

import gc
import threading

import numpy as np
import pytest

import ferrule as fr
from support import run_python
from support.arrays import assert_close, sample

W = sample((40, 40)) / 8


def network(device):
    w = fr.asarray(W, device=device)

    def f(x):
        hidden = fr.nn.relu(x @ w + 1)
        return (hidden @ w.T + x) @ w + fr.sum(hidden, axis=1, keepdims=True)

    return f


def expected(x):
    hidden = np.maximum(x.astype(float) @ W + 1, 0)
    return (hidden @ W.T + x) @ W + hidden.sum(axis=1, keepdims=True)


def check(f, rows, device):
    x = sample((rows, 40), seed=rows)
    assert_close(f(fr.asarray(x, device=device)), expected(x), "float32")


def test_the_engine_takes_the_largest_subgraphs_that_make_no_cycle():
    f = fr.compile(network("npu"))
    check(f, 3, "npu")
    x = fr.ones((3, 40), device="npu")
    nodes = f.explain(x).nodes
    assert [(node.op, node.subgraph) for node in nodes] == [
        ("fused_matmul", 0),
        ("fused_matmul", 0),
        ("sum", None),
        ("fused_matmul", 1),
    ]
    with fr.profile() as profile:
        f(x)
    assert [(r.op, r.route) for r in profile.records] == [
        ("dense_layers", "engine"),
        ("sum", "kernel"),
        ("dense_layers", "engine"),
    ]


def test_the_engine_is_offered_only_what_it_declares_and_can_be_switched_off():
    def routes(f, x, **options):
        return {node.route for node in fr.compile(f, **options).explain(x).nodes}

    x, wide = fr.ones((3, 40), device="npu"), fr.asarray(np.ones((2, 2)), device="npu")
    assert "engine" not in routes(network("npu"), x, disable_passes=["engines"])
    assert routes(lambda x: x @ x.T + 1, x) == {"kernel"}
    assert routes(lambda x: x @ wide + 1, wide) == {"fallback"}
    with fr.disable_kernels("npu", "fused_matmul"):
        assert "engine" not in routes(network("npu"), x)


def test_plans_share_packed_weights_and_give_them_back():
    def live():
        gc.collect()
        fr.synchronize("npu")
        return fr.memory_stats("npu").live

    start = live()
    f = fr.compile(network("npu"))
    check(f, 1, "npu")
    with_one_plan = live()
    assert with_one_plan - start > 3 * W.nbytes
    for rows in range(2, 12):
        check(f, rows, "npu")
    assert live() == with_one_plan
    del f
    assert live() == start


def test_an_executable_outlives_its_queued_runs(troubled):
    f, x = fr.compile(network(troubled)), sample((5, 40))
    f(on_device := fr.asarray(x, device=troubled))
    fr.configure(troubled, stall_compute=100)
    result = f(on_device)
    del f
    gc.collect()
    clutter = [fr.full(W.size + 1000, 7.0, device=troubled) for _ in range(8)]
    assert_close(result, expected(x), "float32")
    assert clutter[-1][0] == 7


def test_an_engine_that_fails_to_compile_gives_way_to_kernels(troubled):
    fr.configure(troubled, break_engine=True)
    f = fr.compile(network(troubled))
    with fr.fallback("error"), pytest.warns(fr.EngineWarning, match="injected fault") as caught:
        check(f, 3, troubled)
    assert caught[0].filename == __file__
    nodes = f.explain(fr.ones((3, 40), device=troubled)).nodes
    assert {node.route for node in nodes} == {"decomposition", "kernel"}
    assert "injected fault" in nodes[0].reason


ENGINE = """
#include <ferrule/engine.h>
#include <ferrule/kernels/exponential_kernel.h>
#include <ferrule/kernels/softmax_kernel.h>
#include <unistd.h>

static int running, misuse;
static void declare(FrRegistry* registry) {
  static const FrDType floats[] = {FR_FLOAT32, 0};
  FR_ADD_ENGINE_OP(registry, exp, floats);
  fr_registry_add(registry, "softmax", sizeof(uint32_t), floats, 0, NULL, NULL); /* No axis yet. */
}
static FrCode compile(const FrGraph* graph, FrProgram** program, FrError* error) {
  const void* data;
  *program = NULL;
  return misuse ? graph->read_constant(graph, 0, &data, error) : FR_OK;
}
static FrCode run(FrProgram* program, const FrCall* call, FrError* error) {
  const int others = __atomic_fetch_add(&running, 1, __ATOMIC_SEQ_CST);
  usleep(2000);
  __atomic_fetch_sub(&running, 1, __ATOMIC_SEQ_CST);
  return others ? fr_fail(error, FR_FAILED, "runs overlap") : FR_OK;
}
static void destroy(FrDevice* device, FrProgram* program) {}
static FrEngine engine = {FR_ENGINE_SIZE, "sleepy", declare, NULL, compile, run, destroy};
static const void* find(const char* name, uint32_t version) {
  return strcmp(name, FR_ENGINE_EXTENSION) == 0 ? &engine : NULL;
}
"""


def install_engine(site, at_init=""):
    return site.install_level0(f"table.get_extension = find; {at_init}", code=ENGINE)


def test_an_engine_is_not_offered_an_attribute_newer_than_its_header(site):
    x, softmax = fr.empty((2, 2), device=install_engine(site)), fr.compile(fr.nn.softmax)
    assert [node.route for node in softmax.explain(x, 0).nodes] == ["engine"]
    assert [node.route for node in softmax.explain(x, 1).nodes] == ["fallback"]


def test_the_runs_of_one_executable_never_overlap(site):
    x, f, done = fr.empty(1 << 16, device=install_engine(site)), fr.compile(fr.exp), []
    f(x)
    threads = [
        threading.Thread(target=lambda: done.extend(f(x) for _ in range(10))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(done) == 40


def test_a_fork_during_a_run_leaves_the_executable_usable(site):
    name = install_engine(site, "table.flags = FR_FORK_SAFE")
    run_python(f"""
        import os, signal, threading, time
        x, f = fr.empty(1 << 16, device={name!r}), fr.compile(fr.exp)
        f(x)
        threading.Thread(target=lambda: [f(x) for _ in range(200)], daemon=True).start()
        time.sleep(0.02)
        if os.fork() == 0:
            signal.alarm(20)
            try:
                f(x)
            except fr.DeviceError as error:  # The engine's own count was copied in mid-run.
                assert "runs overlap" in str(error)
            os._exit(0)
        assert os.wait()[1] == 0
    """)


def test_only_a_constant_can_be_read(site):
    x = fr.empty(2, device=install_engine(site, "misuse = 1;"))
    with pytest.warns(fr.EngineWarning, match="value 0 is not a constant"):
        fr.compile(fr.exp).explain(x)


@pytest.mark.parametrize(
    ("fault", "message"), [("engine.run = NULL", "FrEngine.run"), ("engine.name = NULL", "no name")]
)
def test_an_incomplete_engine_is_refused_by_name(site, fault, message):
    with pytest.raises(fr.DeviceError, match=message):
        fr.empty(1, device=install_engine(site, fault))


def test_an_op_is_taken_apart_only_for_an_engine_that_wants_a_part(site):
    setup = "table.get_extension = find; table.register_kernels = fr_register_kernels"
    kernels = """
        #include <ferrule/kernels/cast_kernel.h>
        FrCode fr_cast_kernel(const FrCall* call, FrError* error) { return FR_OK; }
        FrCode fr_exp_kernel(const FrCall* call, FrError* error) { return FR_OK; }
        void fr_register_kernels(FrRegistry* registry) {
          FR_ADD_KERNEL(registry, cast, ((const FrDType[]){FR_FLOAT16, FR_FLOAT32, 0}), 0);
          FR_ADD_KERNEL(registry, exp, ((const FrDType[]){FR_FLOAT32, 0}), 0);
        }
    """
    x = fr.empty(2, dtype=fr.float16, device=site.install_level0(setup, code=ENGINE + kernels))
    routes = [(node.op, node.route) for node in fr.compile(fr.exp).explain(x).nodes]
    assert routes == [("cast", "kernel"), ("exp", "engine"), ("cast", "kernel")]
    (node,) = fr.compile(fr.exp, disable_passes=["decompositions"]).explain(x).nodes
    assert node.route == "decomposition"
    (node,) = fr.compile(fr.nn.softmax).explain(fr.empty(2, device="npu")).nodes
    assert node.route == "decomposition"
