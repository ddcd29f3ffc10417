"""An engine compiles each distinct subgraph once, and is never given one that it declined."""

import warnings

import numpy as np
import pytest

import ferrule as fr
from support.arrays import assert_close, sample
from support.models import save_text_model
from support.symbolic import counted

# It multiplies vectors, unless they have 13 elements, and copies its constants when it compiles.
ENGINE = """
#include <ferrule/engine.h>
#include <ferrule/kernels/arithmetic_kernel.h>
#include <stdio.h>
#include <unistd.h>

struct FrProgram {
  int64_t count, strides[2], offsets[2], inputs[2], is_baked;
  float baked[64];
};
static int delay_us;
static void declare(FrRegistry* registry) {
  static const FrDType floats[] = {FR_FLOAT32, 0};
  FR_ADD_ENGINE_OP(registry, multiply, floats);
}
static int32_t claims(const FrGraph* graph) { return graph->nodes[0]->outputs[0]->shape[0] != 13; }
static FrCode compile(const FrGraph* graph, FrProgram** result, FrError* error) {
  const FrNode* node = graph->nodes[0];
  if (graph->node_count != 1 || !claims(graph)) return fr_fail(error, FR_FAILED, "not claimed");
  FrProgram* program = *result = calloc(1, sizeof *program);
  program->count = node->outputs[0]->shape[0];
  for (int i = 0; i < 2; ++i) {
    program->inputs[i] = node->inputs[i]->buffer;
    program->strides[i] = node->inputs[i]->strides[0];
    program->offsets[i] = node->inputs[i]->offset / 4;
  }
  const FrValue* second = graph->values[program->inputs[1]];
  const void* data;
  program->is_baked = second->is_constant;
  if (program->is_baked && graph->read_constant(graph, program->inputs[1], &data, error) == FR_OK) {
    memcpy(program->baked, data, fr_tensor_count(second->layout) * 4);
  }
  usleep(delay_us);
  fprintf(stderr, "compiled\\n");
  return FR_OK;
}
static float* data_of(const FrTensor* x) { return (float*)(memory_of(x->buffer) + x->offset); }
static FrCode run(FrProgram* p, const FrCall* call, FrError* error) {
  const float* a = data_of(call->inputs[p->inputs[0]]) + p->offsets[0];
  const float* b = (p->is_baked ? p->baked : data_of(call->inputs[p->inputs[1]])) + p->offsets[1];
  for (int64_t i = 0; i < p->count; ++i) {
    data_of(call->outputs[0])[i] = a[i * p->strides[0]] * b[i * p->strides[1]];
  }
  return FR_OK;
}
static void destroy(FrDevice* device, FrProgram* program) { free(program); }
static FrEngine engine = {FR_ENGINE_SIZE, "scaler", declare, claims, compile, run, destroy};
static const void* find(const char* name, uint32_t version) {
  return strcmp(name, FR_ENGINE_EXTENSION) == 0 ? &engine : NULL;
}
"""


@pytest.fixture
def compiles(capfd):
    """How often the engine has compiled since the last call."""
    with fr.fallback("allow"):
        yield lambda: capfd.readouterr().err.count("compiled")


def install(site, delay_us=0):
    return site.install_level0(f"table.get_extension = find; delay_us = {delay_us}", code=ENGINE)


def check(compiled, f, device, *lengths):
    values = [sample(n, seed=index) for index, n in enumerate(lengths)]
    results = compiled(*[fr.asarray(x, device=device) for x in values])
    for actual, expected in zip(results, f(*values), strict=True):
        assert_close(actual, expected, "float32")


def test_equal_subgraphs_of_one_plan_share_an_executable(site, compiles):
    def f(a, b, c, d):
        return a * b, c * d, a * a, a[:4] * b[:4], a[:4] * b[1:5], a[:4] * b[::2]

    check(fr.compile(f), f, install(site), 8, 8, 8, 8)
    assert compiles() == 5


@pytest.mark.parametrize("dynamic", [None, {"past": 0}])
def test_a_subgraph_that_a_new_shape_leaves_alone_is_not_compiled_again(site, compiles, dynamic):
    def f(token, past):
        return token * 3, past * 2, token * past.shape[0]

    device, compiled = install(site), fr.compile(f, dynamic=dynamic)
    check(compiled, f, device, 4, 20)
    assert compiles() == 3
    for length in range(21, 41):
        check(compiled, f, device, 4, length)
    assert compiles() == (20 if dynamic else 40)  # With fixed shapes the length is a constant.


def test_other_or_changed_constants_are_compiled_anew(site, compiles):
    device, values = install(site), [sample(8, seed=seed) for seed in (5, 6)]
    weights = [fr.asarray(w, device=device) for w in values]
    compiled = fr.compile(lambda x: [x * w for w in weights])
    check(compiled, lambda x: [x * w for w in values], device, 8)
    weights[1][...] = values[1][...] = 7
    check(compiled, lambda x: [x * w for w in values], device, 8)
    assert compiles() in (3, 4)


@pytest.mark.parametrize("lengths", [(12, 13, 14, 13), (13, 12, 14)])
def test_a_changed_claim_traces_another_graph(site, compiles, lengths):
    device = install(site)
    compiled, traces = counted(lambda x: [x * x], dynamic={"x": 0})
    for n in lengths:
        check(compiled, lambda x: [x * x], device, n)
        explanation = compiled.explain(fr.empty(n, device=device))
        assert [node.route for node in explanation.nodes] == ["fallback" if n == 13 else "engine"]
    assert (len(traces), compiles()) == (2, 2)
    assert "Retraced once for the device" in str(explanation)


def test_an_engine_that_keeps_compiling_slowly_gets_one_warning(site, tmp_path, monkeypatch):
    monkeypatch.setattr("ferrule._graph.planner.SLOW_SECONDS", 0.001)
    device = install(site, delay_us=2000)
    path = save_text_model(tmp_path / "m.onnx", "(float[n] x) => (float[n] y) { y = Mul(x, x) }")

    def warnings_of(**options):
        model = fr.onnx.load(path, device, **options)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for n in range(2, 12):
                assert model.run({"x": np.full(n, 2, np.float32)})["y"].tolist() == [4] * n
        return caught

    (warning,) = warnings_of()
    assert (warning.category, warning.filename) == (fr.EngineWarning, __file__)
    assert "4 different shapes" in str(warning.message)
    assert "buckets=" in str(warning.message)
    assert warnings_of(buckets={"n": [2, 4, 6, 8, 10, 12]}) == []
