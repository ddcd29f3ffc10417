"""A model with state gives a stateless run's results, and keeps its KV cache in place."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule as fr
from ferrule import _core
from ferrule._graph import planner
from support import decoders
from support.arrays import sample
from support.builder_decoders import FAMILIES
from support.models import save_text_model
from support.single_nodes import normals

LLAMA = FAMILIES["llama"]


def without_past(feeds):
    return {name: x for name, x in feeds.items() if not name.startswith("past")}


def assert_close(actual, expected, is_token=True):
    error = (np.abs(actual.numpy() - expected).max(-1) * is_token).max()  # NaN stays NaN.
    assert actual.shape == expected.shape
    assert error <= 1e-4 * np.abs(expected).max()


class Reference:
    """onnxruntime with no state, on a builder's decoder or on the one in standard ops."""

    def __init__(self, decoder, path):
        self.decoder, self.session = decoder, onnxruntime.InferenceSession(path)

    def steps(self, lengths, count):
        """The inputs and the logits of a prompt for each length, and then of `count` tokens."""
        is_built = self.decoder is not decoders.SMALL
        if is_built:
            feeds = self.decoder.prompt(*lengths)
        else:  # It is padded on the left, as transformers does.
            feeds = self.decoder.feeds(max(lengths), batch=len(lengths))
            feeds["attention_mask"] *= np.arange(max(lengths))[::-1] < np.array(lengths)[:, None]
        for _ in range(1 + count):
            outputs = self.session.run(None, feeds)
            yield without_past(feeds), outputs[0]
            mask = np.pad(feeds["attention_mask"], [(0, 0), (0, 1)], constant_values=1)
            following = self.decoder.next_feeds(*[feeds] * is_built, outputs)
            feeds = following | {"attention_mask": mask}

    def check(self, state, lengths, count):
        for feeds, logits in self.steps(lengths, count):
            (actual,) = state.run(feeds).values()
            assert_close(actual, logits, feeds["attention_mask"][:, -logits.shape[1] :])
            assert state.length == feeds["attention_mask"].shape[1]


@pytest.fixture(scope="module")
def standard_path(tmp_path_factory):
    return decoders.export_small(tmp_path_factory.mktemp("decoder") / "step.onnx")


@pytest.fixture
def files(standard_path):
    """For a family's name, its file and a reference."""

    def find(family):
        if family == "standard":
            return standard_path, Reference(decoders.SMALL, standard_path)
        full = FAMILIES[family].full_cache
        return FAMILIES[family].path, Reference(full, full.path)

    return find


@pytest.mark.parametrize("family", ["standard", *FAMILIES])
def test_it_matches_onnxruntime_across_a_step_and_at_batch_2(family, files, strict_device):
    path, reference = files(family)
    state = fr.onnx.load(path, device=strict_device).with_state(max_length=300)
    assert state.output_names == ["logits"]
    reference.check(state, [253, 240], 5)
    state.reset()
    reference.check(state, [3], 3)


@pytest.mark.parametrize("family", ["standard", "llama"])
def test_it_fills_its_whole_length_from_one_token(family, files):
    path, reference = files(family)
    reference.check(fr.onnx.load(path).with_state(6), [1], 5)


@pytest.mark.parametrize("family", ["standard", "llama", "gemma2"])
def test_a_token_makes_no_plan_except_at_a_step(family, files, strict_device):
    path, reference = files(family)
    state = fr.onnx.load(path, device=strict_device).with_state(max_length=259)
    costs, cache = [], state._shared.runner._loaded.executables.cache
    for feeds, _ in reference.steps([251], 8):
        seconds, real = cache.compile_seconds, planner.Planner._specialize
        with (
            mock.patch.object(planner, "trace_call", wraps=planner.trace_call) as trace,
            mock.patch.object(
                planner.Planner, "_specialize", autospec=True, side_effect=real
            ) as plan,
        ):
            state.run(feeds)
        has_compiled = cache.compile_seconds > seconds
        assert plan.call_count or not has_compiled
        costs.append((state.length, trace.call_count, plan.call_count))
    assert [cost for cost in costs[1:] if any(cost[1:])] == [(252, 1, 1), (256, 0, 1)]


@pytest.mark.parametrize("name", ["cpu", "npu"])
@pytest.mark.parametrize("family", ["standard", "llama"])
def test_a_token_copies_no_past(family, name, files):
    path, reference = files(family)
    state = fr.onnx.load(path, device=name).with_state(max_length=1000)
    *earlier, (last, _) = reference.steps([200], 2)
    for feeds, _ in earlier:
        state.run(feeds)
    storages, plans, find_plan = [x._storage for x in state._buffers], [], planner.Planner.plan

    def plan(*args):
        plans.append(find_plan(*args))
        return plans[-1]

    with mock.patch.object(planner.Planner, "plan", plan):
        state.run(last)
    assert [x._storage for x in state._buffers] == storages
    (((_, preamble, body, _), _),) = plans
    one_past = 200 * reference.decoder.kv_heads * reference.decoder.head_size * 4
    assert preamble.launches.temporary_bytes + body.launches.temporary_bytes < one_past


def steps_that_plan(path, steps, device=None, tolerance=1e-4):
    """The lengths at which a run made a plan. Each result is compared with onnxruntime's."""
    state, found = fr.onnx.load(path, device=device).with_state(259), []
    session, real = onnxruntime.InferenceSession(path), planner.Planner._specialize
    pasts = {
        x.name: np.zeros((2, 2, 0, 8), np.float16 if "16" in x.type else np.float32)
        for x in session.get_inputs()
        if x.name.startswith("past")
    }
    for feeds in steps:
        expected, *presents = session.run(None, feeds | pasts)
        pasts = dict(zip(pasts, presents, strict=True))
        with mock.patch.object(
            planner.Planner, "_specialize", autospec=True, side_effect=real
        ) as plan:
            actual = state.run(feeds)["y"].numpy()
        assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()
        found += [state.length] * plan.called
    return found


def test_a_float16_cache_that_attention_reads_in_float32(tmp_path):
    graph = """(float16[b, 2, n, 8] x, float16[b, 2, t, 8] past_k, float16[b, 2, t, 8] past_v)
        => (y, present_k, present_v) {
        present_k = Concat<axis = 2>(past_k, x)
        v = Neg(x)
        present_v = Concat<axis = 2>(past_v, v)
        k = Transpose<perm = [0, 1, 3, 2]>(present_k)
        scores = MatMul(x, k)
        weights = Softmax(scores)
        y = MatMul(weights, present_v)
    }"""
    path, x = save_text_model(tmp_path / "m.onnx", graph), normals(0)(2, 2, 258, 8, scale=0.5)
    steps = [{"x": part} for part in np.split(x.astype(np.float16), range(251, 258), axis=2)]
    assert steps_that_plan(path, steps, tolerance=5e-3) == [251, 252, 256]


SINKS = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
sinks (float[b, n, 16] x, int64[b, total] mask, float[b, 2, t, 8] past_k, float[b, 2, t, 8] past_v)
    => (y, present_k, present_v) <float[2] sinks = {5, -1}, int64[1] one = {1}> {
    count = ReduceSum<keepdims = 0>(mask, one)
    last = Sub(count, one)
    seqlens = Cast<to = 6>(last)
    length = Shape<start = 1>(mask)
    total = Cast<to = 6>(length)
    y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(
        x, x, x, past_k, past_v, seqlens, total, , , , , sinks)
}"""


# The host reads the result of attention, so the length goes from one plan to a later one.
AFTER_A_BRANCH = """
    sum = ReduceSum<keepdims = 0>(attended)
    is_set = Cast<to = 9>(sum)
    chosen = If(is_set) <then_branch = a () => (p) { p = Neg(attended) },
                         else_branch = b () => (q) { q = Abs(attended) }>
    scale = Cast<to = 1>(length)
    y = Mul(chosen, scale)
}"""


@pytest.mark.parametrize(
    "text",
    [SINKS, SINKS.replace("    y, present_k", "    attended, present_k")[:-1] + AFTER_A_BRANCH],
    ids=["sinks", "two_plans"],
)
def test_a_token_needs_no_plan_of_its_own(text, tmp_path, strict_device):
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    parts = np.split(normals(0)(2, 259, 16), range(251, 259), axis=1)
    steps = [{"x": x, "mask": np.ones((2, n), np.int64)} for n, x in enumerate(parts, 251)]
    assert steps_that_plan(path, steps, strict_device) == [251, 252, 256]


def test_explain_shows_the_preamble_and_advances():
    state = fr.onnx.load(LLAMA.path).with_state(64)
    steps = Reference(LLAMA, LLAMA.path).steps([4], 1)
    first, second = (state.explain(feeds) for feeds, _ in steps)
    assert "preamble of model" in str(second)
    assert [node.op for node in first.nodes].count("sdpa") == LLAMA.layers
    assert state.length == 5


@pytest.mark.parametrize("family", ["standard", "llama", "mistral"])
def test_truncating_takes_back_even_positions_that_are_not_finite(family, files):
    path, reference = files(family)
    state = fr.onnx.load(path).with_state(32)
    steps = list(reference.steps([5], 4))
    for feeds, _ in steps:
        state.run(feeds)
    for buffer in state._buffers:
        buffer[:, :, 6:9] = np.nan
    state.truncate(6)
    assert state.length == 6
    assert all(np.isfinite(buffer.numpy()).all() for buffer in state._buffers)
    for feeds, logits in steps[2:]:
        assert_close(state.run(feeds)["logits"], logits)
    for length in (-1, 10):
        with pytest.raises(fr.ArgumentError, match=f"must be 0 to 9, not {length}"):
            state.truncate(length)


@pytest.mark.parametrize("family", ["standard", "llama"])
def test_a_later_turn_adds_several_tokens(family, files):
    path, reference = files(family)
    state = fr.onnx.load(path).with_state(32)
    ((feeds, logits),) = reference.steps([12], 0)
    for start, end in ((0, 5), (5, 9), (9, 12)):
        part = {name: x[:, start:end] for name, x in feeds.items()}
        result = state.run(part | {"attention_mask": feeds["attention_mask"][:, :end]})
        assert_close(result["logits"], logits[:, start:end])


@pytest.mark.parametrize("name", ["cpu", "npu"])
def test_states_on_several_threads_share_one_model(name):
    model, reference = fr.onnx.load(LLAMA.path, device=name), Reference(LLAMA, LLAMA.path)
    start = threading.Barrier(4)

    def generate(length):
        start.wait()
        reference.check(model.with_state(64), [length], 12)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(generate, [3, 4, 9, 20]))


def test_a_refused_run_leaves_the_state_usable():
    state = fr.onnx.load(LLAMA.path).with_state(max_length=6)
    (prompt, _), (token, logits) = Reference(LLAMA, LLAMA.path).steps([5], 1)
    state.run(prompt)
    refused = {
        "holds 5 positions, so 5 more would pass its max_length of 6": prompt,
        "its length must be 6, not 1": token | {"attention_mask": np.ones((1, 1), np.int64)},
        "a batch of 1, and this run has 2": {name: x.repeat(2, 0) for name, x in token.items()},
        "unknown input 'past_key_values.0.key'": LLAMA.prompt(1),
        "needs a token": {
            "input_ids": np.ones((1, 0), np.int64),
            "attention_mask": prompt["attention_mask"],
        },
        "missing input 'attention_mask'": {"input_ids": token["input_ids"]},
    }
    for message, feeds in refused.items():
        with pytest.raises(fr.ArgumentError, match=message):
            state.run(feeds)
    assert_close(state.run(token)["logits"], logits)
    with pytest.raises(fr.ArgumentError, match="max_length of 6"):
        state.run(token)


@pytest.mark.parametrize("name", ["cpu", "npu"])
def test_after_a_failed_run_it_raises_until_reset(name):
    state = fr.onnx.load(LLAMA.path, device=name).with_state(16)
    reference = Reference(LLAMA, LLAMA.path)
    (prompt, _), (token, _) = reference.steps([5], 1)
    state.run(prompt)
    with pytest.raises(fr.IndexingError):
        state.run(token | {"input_ids": np.array([[LLAMA.vocabulary]])})["logits"].numpy()
    for call in (lambda: state.run(token), lambda: state.truncate(2)):
        with pytest.raises(fr.StateError, match=r"call reset\(\).*IndexingError"):
            call()
    state.reset()
    reference.check(state, [5], 2)


def test_a_late_failure_in_any_cache_is_found_and_reset_ends_it():
    state = fr.onnx.load(LLAMA.path, device="npu").with_state(16)
    reference = Reference(LLAMA, LLAMA.path)
    (prompt, _), (token, _) = reference.steps([5], 1)
    state.run(prompt)
    failed = fr.take(fr.ones(1, device="npu"), fr.asarray([7], device="npu"))
    state._buffers[0][0, 0, 0] = failed
    with pytest.raises(fr.IndexingError):  # After this report, only that cache has the failure.
        state._buffers[0].numpy()
    with pytest.raises(fr.StateError, match="IndexingError"):
        state.run(token)
    state.reset()
    reference.check(state, [5], 1)


@pytest.mark.parametrize("length", [0, 2])
def test_an_interrupted_truncation_is_a_failure(length):
    state, reference = fr.onnx.load(LLAMA.path).with_state(16), Reference(LLAMA, LLAMA.path)
    (prompt, _), (token, _) = reference.steps([5], 1)
    state.run(prompt)
    with (
        mock.patch.object(_core, "fill", side_effect=[None, KeyboardInterrupt]),
        pytest.raises(KeyboardInterrupt),
    ):
        state.truncate(length)
    with pytest.raises(fr.StateError, match="KeyboardInterrupt"):
        state.run(token)
    state.reset()
    reference.check(state, [5], 1)


SCATTERED = """(float[batch, 2, new, 4] x, int64[batch] at, int64[batch] count,
                float[batch, 2, {0}, 4] past_key) => (y, present_key) {{
    present_key = TensorScatter<mode = "{1}">(past_key, x, at)
    y = Attention(x, present_key, present_key, , , , count)
}}"""


@pytest.mark.parametrize("rows", [8, "rows"])
def test_tensor_scatter_writes_in_place(rows, tmp_path, strict_device):
    path = save_text_model(tmp_path / "m.onnx", SCATTERED.format(rows, "linear"), opset=24)
    state = fr.onnx.load(path, device=strict_device).with_state(8)
    session, cache = onnxruntime.InferenceSession(path), np.zeros((2, 2, 8, 4), np.float32)
    for start, count in ((0, 3), (3, 1), (4, 1), (5, 3)):
        x = np.random.default_rng(start).standard_normal((2, 2, count, 4), np.float32)
        feeds = {"x": x, "at": np.full(2, start), "count": np.full(2, start + count)}
        expected, cache = session.run(None, feeds | {"past_key": cache})
        assert_close(state.run(feeds)["y"], expected)
        assert state.length == start + count
        np.testing.assert_array_equal(state._buffers[0].numpy(), cache)
    with pytest.raises(fr.ArgumentError, match="max_length of 8"):
        state.run(feeds)


def test_a_fixed_cache_limits_the_length_unless_it_is_circular(tmp_path):
    linear, circular = (
        fr.onnx.load(save_text_model(tmp_path / mode, SCATTERED.format(4, mode), opset=24))
        for mode in ("linear", "circular")
    )
    with pytest.raises(fr.ArgumentError, match="'past_key' has room for only 4"):
        linear.with_state(5)
    state = circular.with_state(100)
    for at in range(6):
        state.run({"x": np.full((1, 2, 1, 4), at, np.float32), "at": [at], "count": [4]})
    assert state._buffers[0].numpy()[0, 0, :, 0].tolist() == [4, 5, 2, 3]
    with pytest.raises(fr.ArgumentError, match="can go back only to 0"):
        state.truncate(5)


def test_a_cache_that_other_ops_read_is_updated_in_place_too(tmp_path, strict_device):
    graph = """(float[1, n, width] x, float[1, t, width] history) => (mean, all, longer) {
        longer = Concat<axis = 1>(history, x)
        mean = ReduceMean<axes = [1]>(longer)
        all = Identity(longer)
    }"""
    path = save_text_model(tmp_path / "m.onnx", graph, opset=13)
    state = fr.onnx.load(path, device=strict_device).with_state(9, state={"longer": "history"})
    x, kept = sample((1, 9, 3)), []
    for start, end in ((0, 2), (2, 3), (3, 4), (4, 9)):
        results = state.run({"x": x[:, start:end]})
        assert_close(results["mean"], x[:, :end].mean(1, keepdims=True))
        kept.append(results["all"])
    state.reset()
    for result in kept:  # None is a view of the cache.
        np.testing.assert_array_equal(result.numpy(), x[:, : result.shape[1]])


def test_any_other_state_is_carried_from_run_to_run(tmp_path, strict_device):
    graph = "(float[b, 3] x, float[b, 3] total) => (y, sum) { sum = Add(total, x) y = Neg(sum) }"
    model = fr.onnx.load(save_text_model(tmp_path / "m.onnx", graph), device=strict_device)
    state, x = model.with_state(3, state={"sum": "total"}), sample((2, 3))
    for count in (1, 2, 3):
        assert_close(state.run({"x": x})["y"], -count * x)
    with pytest.raises(fr.ArgumentError, match="overwrites 'total'"):
        state.truncate(1)
    state.truncate(0)
    assert_close(state.run({"x": x[:1]})["y"], -x[:1])


def test_a_carried_past_starts_empty_when_the_batch_is_a_later_axis(tmp_path):
    graph = """(float[b, 1] x, float[t, b] past) => (y, present) {
        row = Transpose(x)
        present = Concat<axis = 0>(row, past)
        y = ReduceMean<axes = [0], keepdims = 0>(present)
    }"""
    state = fr.onnx.load(save_text_model(tmp_path / "m.onnx", graph, opset=13)).with_state(4)
    x = sample((2, 3))
    for at in range(3):
        assert_close(state.run({"x": x[:, at : at + 1]})["y"], x[:, : at + 1].mean(1))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"state": None}, fr.ArgumentError, "no output 'present.NAME'"),
        ({"state": ["y"]}, fr.DTypeError, "a dict of inputs by output"),
        ({"state": {"x": "y"}}, fr.ArgumentError, "output 'x', but the model's outputs are 'y'"),
        ({"state": {"y": "z"}}, fr.ArgumentError, "input 'z', but the model's inputs are 'x'"),
        ({"state": {"y": "x", "n": "x"}}, fr.ArgumentError, "two outputs cannot feed one input"),
        ({"state": {"n": "x"}}, fr.DTypeError, "'n' is int64, so it cannot feed"),
        ({"max_length": 0}, fr.ArgumentError, "must be positive"),
        ({"max_length": 2.5}, fr.DTypeError, "max_length"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message, tmp_path):
    graph = "(float[3] x) => (y, n) { y = Neg(x) n = Size(x) }"
    model = fr.onnx.load(save_text_model(tmp_path / "m.onnx", graph))
    with pytest.raises(error, match=message):
        model.with_state(**{"max_length": 4, "state": {"y": "x"}} | arguments)


def test_a_length_past_the_limit_is_refused_before_any_allocation():
    state = fr.onnx.load(LLAMA.path).with_state(10**12)
    with pytest.raises(fr.ArgumentError, match="past the limit"):
        state.run(without_past(LLAMA.prompt(2)))
