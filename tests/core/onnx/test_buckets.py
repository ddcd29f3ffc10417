"""`buckets` gives what onnxruntime gives for the unpadded inputs, from few compiles, or refuses."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import ferrule as fr
from ferrule.onnx import _output_shapes
from support.arrays import sample
from support.models import export_decoder, minilm_path, save_linear_model, save_text_model

IDENTITY = "(float[b, n] x) => (float[b, n] y) { y = Identity(x) }"
# Shape inference cannot see through this, so only the declaration or a trace gives h's shape.
HIDDEN = "s = Shape(x) t = Abs(s) h = Reshape<allowzero = 1>(x, t)"


def load(path, graph, buckets, device="cpu"):
    return fr.onnx.load(save_text_model(path, graph), device, buckets=buckets)


def assert_matches(model, path, *feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    for inputs in feeds:
        results = model.run(inputs).values()
        for actual, expected in zip(results, session.run(None, inputs), strict=True):
            assert (actual.shape, actual.device) == (expected.shape, model.device)
            assert actual._is_contiguous
            error = np.abs(actual.numpy() - expected).max(initial=0)
            assert error <= 1e-4 * np.abs(expected).max(initial=0)


def xs(*shapes):
    return [{"x": sample(shape)} for shape in shapes]


@pytest.fixture
def traces(monkeypatch):
    """Has an entry for each time that a model was traced to find its outputs' shapes."""
    calls, trace_call = [], _output_shapes.trace_call
    monkeypatch.setattr(_output_shapes, "trace_call", lambda *a: calls.append(1) or trace_call(*a))
    return calls


@pytest.mark.parametrize("device", ["cpu", "custom:npu"])
def test_minilm(device, traces):
    def tokens(batch, length):
        mask = np.ones((batch, length), np.int64)
        mask[0, length // 2 + 1 :] = 0
        ids = np.random.default_rng(length).integers(0, 30522, mask.shape)
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}

    with fr.fallback("error"):
        model = fr.onnx.load(minilm_path(), device, buckets={"sequence_length": [8, 32]})
        assert_matches(model, minilm_path(), *(tokens(2, n) for n in (1, 7, 8, 9, 20, 31)))
    assert len(traces) == 2


def test_a_causal_decoder_whose_output_has_other_names(tmp_path):
    path = export_decoder(tmp_path / "decoder.onnx")
    model = fr.onnx.load(path, buckets={"batch": [4], "length": [4, 64]})
    shapes = (1, 1), (3, 3), (2, 4), (4, 9)
    ids = [np.random.default_rng(0).integers(0, 512, shape) for shape in shapes]
    assert_matches(model, path, *({"input_ids": x} for x in ids))


COUNTING_ENGINE = """
#include <ferrule/engine.h>
#include <ferrule/kernels/exponential_kernel.h>
#include <stdio.h>

static void declare(FrRegistry* registry) {
  static const FrDType floats[] = {FR_FLOAT32, 0};
  FR_ADD_ENGINE_OP(registry, exp, floats);
}
static FrCode compile(const FrGraph* graph, FrProgram** program, FrError* error) {
  *program = NULL;
  fputs("compiled\\n", stderr);
  return FR_OK;
}
static FrCode run(FrProgram* program, const FrCall* call, FrError* error) { return FR_OK; }
static void destroy(FrDevice* device, FrProgram* program) {}
static FrEngine engine = {FR_ENGINE_SIZE, "counting", declare, NULL, compile, run, destroy};
static const void* find(const char* name, uint32_t version) {
  return strcmp(name, FR_ENGINE_EXTENSION) == 0 ? &engine : NULL;
}
"""


@pytest.mark.parametrize("output", ["float[2, n] y", "y"])
def test_an_engine_compiles_once_for_each_bucket(output, path, site, capfd):
    device = site.install_level0("table.get_extension = find", code=COUNTING_ENGINE)
    graph = f"(float[2, n] x) => ({output}) {{ {HIDDEN} y = Exp(h) }}"

    def compiles(model):
        capfd.readouterr()
        for n in range(1, 17):
            x = sample((2, n))
            assert "engine" in {node.route for node in model.explain({"x": x}).nodes}
            assert model.run({"x": fr.asarray(x, device=device)})["y"].shape == (2, n)
        return capfd.readouterr().err.count("compiled")

    with fr.fallback("error"):
        assert compiles(load(path, graph, None, device)) == 16
        model = load(path, graph, {"n": [4, 8, 16]}, device)
        assert compiles(model) == 3
        model.run({"x": fr.asarray(sample((16, 2)), device=device).T})
        model.run({"x": sample((2, 0))})
    assert "compiled" not in capfd.readouterr().err


@pytest.mark.parametrize("dtype", ["float", "double", "float16", "int64", "uint8", "bool"])
@pytest.mark.parametrize("shape", [(2, 3), (3, 1), (4, 5), (2, 0), (0, 0)])
def test_padding_and_slicing_are_not_fallback(device, dtype, shape, path):
    model = load(path, IDENTITY.replace("float", dtype), {"b": [4], "n": [6]}, device)
    x = (sample(shape) * 9 % 5).astype({"float": "float32"}.get(dtype, dtype))
    strided = fr.asarray(np.ascontiguousarray(x.T), device=device).T
    with fr.fallback("error"), fr.profile() as profile:
        results = [model.run({"x": given})["y"] for given in (x, np.asfortranarray(x), strided)]
    assert "fallback" not in {record.route for record in profile.records}
    for y in results:
        assert (y.device, y._is_contiguous) == (device, True)
        np.testing.assert_array_equal(y.numpy(), x, strict=True)


def test_numpy_inputs_are_padded_on_the_host(path):
    model = load(path, "(float[2, n] x) => (y) { y = ReduceSum(x) }", {"n": [8]}, "npu")
    model.run({"x": sample((2, 3))})
    with fr.profile() as profile:
        model.run({"x": sample((2, 5))})
    kernels = [r.op for r in profile.records if r.route == "kernel" and "npu" in r.device]
    assert kernels == ["sum"]


@pytest.mark.parametrize("on_device", [False, True])
def test_zeros_fill_the_smallest_bucket_that_fits(device, on_device, path):
    graph = "(float[n] x) => (y) { e = Exp(x) y = ReduceSum<keepdims = 0>(e) }"
    model = load(path, graph, {"n": [4, 8]}, device)
    for n, bucket in (8, 8), (5, 8), (4, 4), (1, 4):
        x = np.ones(n, np.float32)
        y = model.run({"x": fr.asarray(x, device=device) if on_device else x})["y"]
        assert float(y) == pytest.approx(n * np.e + bucket - n)
    empty = {"x": np.ones(0, np.float32)}
    assert "n = 4" in str(model.explain(empty))
    assert float(model.run(empty)["y"]) == 0  # The shape alone decides this sum.


@pytest.mark.parametrize("n", [3, 4])
def test_the_caller_owns_the_results(target, n, path):
    graph = "(float[n] x) => (y, z, s) { y = Identity(x) z = Identity(x) s = Shape(x) }"
    model, x = load(path, graph, {"n": [4]}, target), fr.ones(n, dtype=fr.float32)
    first = model.run({"x": x})
    first["y"][...], first["s"][...] = 7, 7
    assert first["z"].tolist() == x.tolist() == [1] * n
    assert [y.tolist() for y in model.run({"x": x}).values()] == [[1] * n, [1] * n, [n]]


def test_several_dimensions_and_one_name_on_several_axes(target, path):
    graph = """(float[b, n, n] a, float[b, n, m] x, float[k] free) => (y, t, f) {
        y = MatMul(a, x)
        t = Transpose<perm = [2, 0, 1]>(a)
        f = Neg(free)
    }"""
    model = load(path, graph, {"n": [4, 6], "b": [4], "m": [4]}, target)
    feeds = [
        {"a": sample((b, n, n)), "x": sample((b, n, m)), "free": sample((4,))}
        for b, n, m in [(1, 2, 3), (3, 3, 3), (4, 5, 1), (2, 4, 4), (4, 6, 4)]
    ]
    assert_matches(model, path, *feeds)


@pytest.mark.parametrize(
    "output",
    [
        "float[b, n]",
        "float[b, other]",
        "float[?, ?]",
        "",
        "float[2, 4]",
        "float[n, b]",
        "float[n, n]",
    ],
)
def test_an_axis_is_sliced_whatever_the_model_calls_it(output, target, path):
    graph = f"(float[b, n] x) => ({output} y) {{ {HIDDEN} y = Neg(h) }}"
    model = load(path, graph, {"n": [4, 8]}, target)
    for shape in (4, 3), (2, 3), (2, 4), (4, 2), (8, 5), (3, 3), (2, 0):
        x = sample(shape)
        np.testing.assert_array_equal(model.run({"x": x})["y"].numpy(), -x, strict=True)


@pytest.mark.parametrize("output", ["float[4]", "float[other]", "float[?]", "", "float[n]"])
def test_an_axis_that_happens_to_have_the_buckets_length_stays_whole(output, path):
    graph = f"""(float[n, 4] x) => ({output} y) <int64[1] axes = {{0}}> {{
        {HIDDEN}
        y = ReduceSum<keepdims = 0>(h, axes)
    }}"""
    model = load(path, graph, {"n": [4]})
    for n in 3, 2, 4:
        x = sample((n, 4))
        np.testing.assert_allclose(model.run({"x": x})["y"].numpy(), x.sum(0), 1e-5, strict=True)


@pytest.mark.parametrize("output", ["float[?, ?]", "float[total, b]", "", "float[b, n]"])
@pytest.mark.parametrize(
    "node",
    [
        "y = Concat<axis = 1>(x, x)",
        "y = Flatten<axis = 0>(x)",
        "y = Slice(x, one, end, one)",
        "y = Slice(x, one, end, one, two)",
    ],
)
def test_an_axis_computed_from_a_padded_one_is_refused(node, output, path):
    constants = "int64[1] one = {1}, int64[1] two = {2}, int64[1] end = {99}"
    graph = f"(float[b, n] x) => (fine, {output} y) <{constants}> {{ fine = Neg(x) {node} }}"
    model = load(path, graph, {"n": [8]})
    for _ in range(2):
        with pytest.raises(fr.ArgumentError, match=r"'n' from 3 to 8, but cannot slice .* 'y'"):
            model.run({"x": sample((2, 3))})


def test_an_axis_is_not_taken_for_a_dimension_with_the_same_lengths(path):
    graph = """(float[n] x, float[m] w) => (y) {
        twice = Concat<axis = 0>(x, x)
        total = ReduceSum(w)
        y = Add(twice, total)
    }"""
    model = load(path, graph, {"n": [4], "m": [8]})
    with pytest.raises(fr.ArgumentError, match=r"'y' back from \(8,\) to \(6,\)"):
        model.run({"x": sample((3,)), "w": sample((6,))})


def test_a_declaration_that_holds_for_only_some_lengths(path, traces):
    graph = f"""(float[n] x) => (float[4] y) <int64[1] zero = {{0}}, int64[1] four = {{4}}> {{
        {HIDDEN} y = Slice(h, zero, four)
    }}"""
    model = load(path, graph, {"n": [8]})
    for n in 5, 6, 7:
        assert model.run({"x": [*range(n)]})["y"].tolist() == [0, 1, 2, 3]
    assert len(traces) == 1
    with pytest.raises(fr.ArgumentError, match=r"cannot slice the output 'y' back from \(4,\)"):
        model.run({"x": [0, 1, 2]})


def test_equal_lengths_do_not_hide_swapped_names(path):
    graph = f"(float[b, n] x) => (float[n, b] y) {{ {HIDDEN} y = Neg(h) }}"
    model = load(path, graph, {"b": [4], "n": [4]})
    for shape in (3, 3), (2, 3):
        x = sample(shape)
        np.testing.assert_array_equal(model.run({"x": x})["y"].numpy(), -x, strict=True)


def test_an_axis_that_depends_on_the_length_only_sometimes(path):
    graph = """(float[n] x) => (y) <int64[1] start = {0}, int64[1] end = {4}> {
        y = Slice(x, start, end)
    }"""
    model = load(path, graph, {"n": [8]})
    assert_matches(model, path, *xs((6,), (4,)))
    with pytest.raises(fr.ArgumentError, match="output 'y'"):
        model.run({"x": sample((3,))})


def test_an_expression_is_refused_at_load(path):
    graph = """(float[past] x, float[{}] new, float[other] w) => (float["{}"] y) {{
        y = Concat<axis = 0>(x, new)
    }}"""
    with pytest.raises(fr.ArgumentError, match=r"'past' cannot .* output 'y' .* 'past \+ 1'"):
        load(path, graph.format(1, "past + 1"), {"past": [4]})
    with pytest.raises(fr.ArgumentError, match=r"'past' cannot .* input 'new' .* '2\*past'"):
        load(path, graph.format('"2*past"', "total"), {"past": [4]})
    model = load(path, graph.format(1, "past + 1"), {"other": [4]})
    assert model.run({"x": [1, 2, 3], "new": [4], "w": [0]})["y"].tolist() == [1, 2, 3, 4]


def test_an_expression_of_another_dimension_is_left_alone(path):
    graph = """(float[n, past_n] x, float[n, 1] new) => (float[n, "past_n + 1"] y) {
        y = Concat<axis = 1>(x, new)
    }"""
    model = load(path, graph, {"n": [4]})
    assert_matches(model, path, {"x": sample((2, 3)), "new": sample((2, 1))})


def test_a_length_that_depends_on_the_data_is_refused(target, path):
    graph = """(float[n] x, float[m] w) => (a, of_w, of_x) {
        a = Neg(x)
        of_w = NonZero(w)
        of_x = NonZero(x)
    }"""
    with pytest.raises(fr.ArgumentError, match=r"output 'of_x' .* depend on the data"):
        load(path, graph, {"n": [4]}, target).run({"x": [1, 2], "w": [1]})
    model = load(path, graph.replace(", of_x)", ")"), {"n": [4]}, target)
    assert_matches(model, path, {"x": sample((3,)), "w": np.ones(4, np.float32)})


def test_the_declaration_decides_after_control_flow(target, path, traces):
    graph = """(float[n] x, bool c) => (float[n] y) {
        y = If(c) <
            then_branch = t () => (r) { r = Neg(x) },
            else_branch = e () => (r) { r = Concat<axis = 0>(x, x) }>
    }"""
    model = load(path, graph, {"n": [4]}, target)
    for x in [1], [1, 2], [1, 2, 3]:
        assert model.run({"x": x, "c": True})["y"].tolist() == [-n for n in x]
    assert len(traces) == 2  # Length 1 has its own.
    with pytest.raises(fr.ArgumentError, match=r"output 'y' .* shape \(8,\)"):
        model.run({"x": [1, 2], "c": False})


def test_a_scan_along_the_padded_dimension(target, path):
    graph = """(float[2] start, float[n, 2] x) => (last, sums) {
        last, sums = Scan(start, x) <num_scan_inputs = 1, body = b (float[2] s, float[2] row)
            => (float[2] t, float[2] u) { t = Add(s, row) u = Identity(t) }>
    }"""
    model = load(path, graph, {"n": [4]}, target)
    assert_matches(model, path, {"start": sample((2,)), "x": sample((3, 2))})


def test_a_length_that_the_model_takes_only_when_padded(path):
    graph = """(float[n] x) => ({} y) <int64[2] pairs = {{-1, 2}}, int64[1] flat = {{-1}}> {{
        p = Reshape(x, pairs)
        y = Reshape(p, flat)
    }}"""
    model = load(path, graph.format("float[n]"), {"n": [4]})
    assert model.run({"x": [1, 2, 3]})["y"].tolist() == [1, 2, 3]
    with pytest.raises(fr.ArgumentError, match=r"output 'y' .* without padding it fails: Reshape"):
        load(path, graph.format(""), {"n": [4]}).run({"x": [1, 2, 3]})


def test_an_output_computed_from_shapes_has_the_real_lengths(target, path):
    graph = """(float[b, n] x) => (int64[2] shape, size, places)
        <int64 zero = {0}, int64 back = {-1}> {
        y = Neg(x)
        shape = Shape(y)
        count = Size(y)
        size = Cast<to = 1>(count)
        places = Range(count, zero, back)
    }"""
    model = load(path, graph, {"n": [4, 8]}, target)
    assert_matches(model, path, *xs((2, 3), (2, 2), (2, 3), (1, 8), (1, 5)))


def test_a_shape_from_a_branch_has_the_real_lengths(target, path):
    graph = """(float[n, 3] x) => (int64[2] y) <bool always = {1}> {
        y = If(always) <then_branch = a () => (int64[2] u) { u = Shape(x) },
                        else_branch = b () => (int64[2] v) { v = Shape(x) }>
    }"""
    assert_matches(load(path, graph, {"n": [8]}, target), path, *xs((3, 3), (5, 3), (8, 3)))


def test_initializers(target, path):
    graph = """(float[n] x, float[n] bias, float[n] scale, float[k] alone) => (y, z)
        <float[3] bias = {1, 2, 3}, float[1] scale = {2}, float[2] alone = {5, 6}> {
        s = Mul(x, scale)
        y = Add(s, bias)
        z = Neg(alone)
    }"""
    model = load(path, graph, {"n": [4], "k": [4]}, target)

    def run(**inputs):
        return [x.tolist() for x in model.run(inputs).values()]

    assert run(x=[1, 1, 1]) == [[3, 4, 5], [-5, -6]]
    assert run(x=[1, 1], bias=[7, 8], alone=[1, 2, 3]) == [[9, 10], [-1, -2, -3]]
    assert run(x=[1], bias=[7]) == [[9], [-5, -6]]
    with pytest.raises(fr.ArgumentError, match="'n': it is 2, but 3 in the initializer of 'bias'"):
        run(x=[1, 1])


def test_explain_shows_the_bucket(path):
    inputs = {"x": sample((5, 3))}
    padded = fr.onnx.load(save_linear_model(path), buckets={"batch": [7]}).explain(inputs)
    assert str(padded) == str(fr.onnx.load(path).explain({"x": sample((7, 3))}))


def test_inside_a_compiled_function(target, path):
    model = load(path, f"(float[b, n] x) => (y) {{ {HIDDEN} y = Neg(h) }}", {"n": [4]}, target)
    f = fr.compile(lambda x: model.run({"x": x})["y"] + 1)
    for seed in range(2):
        x = sample((2, 3), seed=seed)
        np.testing.assert_array_equal(f(fr.asarray(x)).numpy(), 1 - x, strict=True)


def test_threads(target, path):
    model = load(path, f"(float[b, n] x) => (y) {{ {HIDDEN} y = Neg(h) }}", {"n": [8, 32]}, target)
    inputs = [sample((2, n % 32), seed=n) for n in range(96)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(lambda x: model.run({"x": x})["y"], inputs), strict=True):
            np.testing.assert_array_equal(y.numpy(), -x, strict=True)


def test_the_model_is_freed_without_the_cycle_collector(path):
    model = fr.onnx.load(save_linear_model(path), buckets={"batch": [4]})
    model.run({"x": sample((2, 3))})
    gc.disable()
    try:
        constants = weakref.ref(model._loaded.constants)
        del model
        assert constants() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "lengths",
    [[8, 4, 8], (4, 8), {8, 4}, range(4, 9, 4), np.array([8, 4]), [np.int8(4), np.uint64(8)]],
)
def test_the_forms_of_buckets(lengths, path):
    model = load(path, IDENTITY, {"n": lengths})
    model.buckets.clear()
    assert model.buckets == {"n": (4, 8)}
    assert {type(n) for n in model.buckets["n"]} == {int}


@pytest.mark.parametrize(
    ("buckets", "error", "message"),
    [
        ({"length": [4]}, fr.ArgumentError, "unknown dimension 'length'; .* are 'b', 'n'$"),
        ({"n": []}, fr.ArgumentError, "'n' needs at least one bucket"),
        ({"n": [4, 0]}, fr.ArgumentError, "bucket of 'n' must be positive, not 0"),
        ({"n": [-1]}, fr.ArgumentError, "must be positive, not -1"),
        ({"n": [2**70]}, fr.ArgumentError, "too large"),
        ({"n": [4.0]}, fr.DTypeError, "bucket of 'n' must be an integer, not 4.0"),
        ({"n": [True]}, fr.DTypeError, "must be an integer, not True"),
        ({"n": [[4]]}, fr.DTypeError, "must be an integer"),
        ({"n": 4}, fr.DTypeError, "must be a list of integers, not 4"),
        ({"n": np.array(4)}, fr.DTypeError, "must be a list of integers"),
        ({"n": b"48"}, fr.DTypeError, "must be a list of integers"),
        ({"n": None}, fr.DTypeError, "must be a list of integers"),
        ({1: [4]}, fr.DTypeError, "must be a dimension's name, not 1"),
        ([4, 8], fr.DTypeError, "must be a dict .* not list"),
    ],
)
def test_bad_buckets_are_refused(buckets, error, message, path):
    with pytest.raises(error, match=message):
        load(path, IDENTITY, buckets)


def test_bad_inputs_are_refused(path):
    graph = "(float[n, n] x, float[n] w) => (y) { y = Add(x, w) }"
    model = load(path, graph, {"n": [2, 4]}, "npu")
    for x, w, error, message in [
        ((5, 5), sample((5,)), fr.ArgumentError, "'n' is 5, but its largest bucket is 4"),
        ((3, 3), sample((1,)), fr.ArgumentError, "3 on axis 0 of 'x', but 1 on axis 0 of 'w'"),
        ((3, 4), sample((3,)), fr.ArgumentError, "3 on axis 0 of 'x', but 4 on axis 1 of 'x'"),
        ((3,), sample((3,)), fr.ArgumentError, "'x' must have shape"),
        ((3, 3), np.ones(3), fr.DTypeError, "'w' must be float32"),
        ((3, 3), fr.ones(3, device="cpu"), fr.ArgumentError, "'w' is on cpu"),
    ]:
        with pytest.raises(error, match=message):
            model.run({"x": sample(x), "w": w})
    with pytest.raises(fr.ModelError, match="GiB"):
        load(path, graph, {"n": [2**20]}).run({"x": [[1]], "w": [1]})


def test_an_error_from_the_padded_model_says_so(path):
    model = load(path, "(float[n] x, float[?] w) => (y) { y = Add(x, w) }", {"n": [4]})
    with pytest.raises(fr.ArgumentError, match="buckets padded 'n' from 3 to 4"):
        model.run({"x": [1, 2, 3], "w": [1, 2, 3]})
