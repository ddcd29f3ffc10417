"""Runs an ONNX model at many lengths, against fresh traces and an oracle."""

import difflib
import math
import re
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import ferrule as fr
from ferrule._graph import planner
from ferrule._graph.recompiles import Retraces
from ferrule.onnx._model import Model
from support.arrays import sample
from support.models import save_text_model


class Run(NamedTuple):
    results: list | None
    error: fr.FerruleError | None
    steps: list[str]  # Of all the plans that ran.
    traces: int  # Without those that a device forced, by choosing another kernel.


def load(source):
    if isinstance(source, onnx.ModelProto):
        return Model(source, None, fr.zeros(()).device)
    return fr.onnx.load(source)


def steps_of(plan):
    """An engine gets a constant whole, in the shape that any live graph first captured it with."""

    def flattened(match):
        return f"constant {match[1]}[{math.prod(map(int, re.findall('[0-9]+', match[2])))}]"

    return [
        re.sub(r"constant (\w+)\((.*?)\)\(.*?\)", flattened, line) if line[:6] == "engine" else line
        for line in str(plan.launches).splitlines()
    ]


def observe(model, feeds):
    plans, find_plan = [], planner.Planner.plan

    def plan(self, args, kwargs):
        found = find_plan(self, args, kwargs)
        plans.append(found[0])
        return found

    with (
        mock.patch.object(planner.Planner, "plan", plan),
        mock.patch.object(planner, "trace_call", wraps=planner.trace_call) as trace,
        mock.patch.object(Retraces, "add", autospec=True, side_effect=Retraces.add) as retrace,
    ):
        try:
            results, error = [x.numpy() for x in model.run(feeds).values()], None
        except fr.FerruleError as raised:
            results, error = None, raised
    traces = trace.call_count - sum(x.args[-1] == "the device" for x in retrace.call_args_list)
    return Run(results, error, [step for x in plans for step in steps_of(x)], traces)


def assert_same(run, fresh):
    assert type(run.error) is type(fresh.error), (run.error, fresh.error)
    if not run.error:
        difference = "\n".join(difflib.unified_diff(run.steps, fresh.steps, lineterm="", n=1))
        assert not difference, difference


def onnxruntime_oracle(source):
    """A function from feeds to results, or to None if onnxruntime refuses them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    is_proto = isinstance(source, onnx.ModelProto)
    session = onnxruntime.InferenceSession(
        source.SerializeToString() if is_proto else source, options
    )
    state = onnxruntime.capi.onnxruntime_pybind11_state

    def run(feeds):
        try:
            return session.run(None, feeds)
        except (state.Fail, state.InvalidArgument, state.RuntimeException):
            return None

    return run


def check(source, all_feeds, oracle=None):
    """Run one model on each of the feeds in turn, and return how often each run traced."""
    model, oracle, traces = load(source), oracle or onnxruntime_oracle(source), []
    for feeds in all_feeds:
        run, expected = observe(model, feeds), oracle(feeds)
        shapes = str([x.shape for x in feeds.values()])
        if traces:
            assert_same(run, observe(load(source), feeds))
        assert (run.results is None) == (expected is None), (shapes, run.error)
        for actual, wanted in zip(run.results or (), expected or (), strict=True):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), shapes
            bound = 1e-4 * np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=bound, err_msg=shapes)
        traces.append(run.traces)
    return traces


def with_weights(path, graph, **shapes):
    proto = onnx.load(save_text_model(path, graph, opset=19))
    for seed, (name, shape) in enumerate(shapes.items()):
        weights = np.random.default_rng(seed).standard_normal(shape, np.float32)
        proto.graph.initializer.append(numpy_helper.from_array(weights / 2, name))
    return proto


def matrices(*shapes):
    return [{"x": sample(shape)} for shape in shapes]


MATRICES = matrices((6, 9), (7, 12), (10, 10), (14, 5), (2, 2), (1, 3), (3, 1), (0, 4), (2, 9))
