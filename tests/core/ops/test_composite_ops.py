"""concat, pad, resize, group_norm, top_k, var_mean and the RNN cells: as ops, and in graphs."""

import numpy as np
import pytest

import ferrule as fr
from ferrule._array.padding import PadMode, pad_axes
from ferrule._array.resizing import Coordinates, ResizeMode, resize
from ferrule._array.sorting import top_k
from ferrule._conform.declarations import typed_ops
from ferrule._conform.op_test import OpTest
from ferrule._conform.variants import Variant
from ferrule._core import ops
from support.arrays import assert_close, sample
from support.symbolic import counted, steps

OPS = ["concat", "pad", "resize", "group_norm", "top_k", "var_mean", "lstm_cell", "gru_cell"]


def check_samples(op, device, dtypes):
    with np.errstate(all="ignore"):
        for typed_op in typed_ops(op, dtypes):
            for name in typed_op.spec.samples.keys() - {"large", "long", "long-columns"}:
                test = OpTest(typed_op, Variant(name), device)
                test.verify(test.run_and_synchronize(test.launch))


@pytest.mark.parametrize("op", OPS)
def test_a_decomposition_gives_the_oracles_result_at_level_1(op, level1_abi_1_0):
    with fr.fallback("error"):
        check_samples(op, level1_abi_1_0, [fr.float32, fr.int64, fr.bool])


@pytest.mark.parametrize("op", OPS)
def test_the_cpu_takes_the_dtypes_that_it_has_no_kernel_for(op):
    check_samples(op, fr.empty(0, device="cpu").device, [fr.float16, fr.uint8, fr.complex64])


@pytest.mark.parametrize("k", [1, 32, 33, 200])
@pytest.mark.parametrize("largest", [False, True])
def test_top_k_is_the_start_of_a_stable_sort_for_any_k(device, k, largest):
    x = np.random.default_rng(k).integers(-30, 30, (2, 300)).astype("f")
    order = np.argsort(-x if largest else x, axis=1, kind="stable")[:, :k]
    values, indices = top_k(fr.asarray(x, device=device), k, 1, largest)
    assert indices.tolist() == order.tolist()
    assert values.tolist() == np.take_along_axis(x, order, 1).tolist()


def rearrange(x):
    """Each of the three ops that only move elements."""
    doubled = (*x.shape[:-1], 2 * x.shape[-1])
    x = resize(x + 1, doubled, Coordinates.ASYMMETRIC, ResizeMode.FLOOR)
    x = pad_axes(x, [(1, 0), (2, 1)], PadMode.CONSTANT, 0.5)
    return fr.concat([x, pad_axes(x, [(0, 0), (1, 2)], PadMode.REFLECT)], axis=1)


def rearranged(x):
    x = np.pad(np.repeat(x + 1, 2, axis=-1), [(1, 0), (2, 1)], constant_values=0.5)
    return np.concatenate([x, np.pad(x, [(0, 0), (1, 2)], "reflect")], axis=1)


def planned_ops(compiled, *arguments):
    return [node.op for node in compiled.explain(*arguments).nodes]


def test_the_test_plugin_has_a_kernel_for_each(site, built_plugins):
    plugin = fr.empty(0, device=site.install(built_plugins / "composites.so")).device._plugin
    assert all(plugin.kernel_dtypes(getattr(ops, op)) for op in OPS)


def test_a_plugin_with_the_kernels_gets_single_nodes(site, built_plugins):
    device = site.install(built_plugins / "composites.so")
    x = fr.asarray(sample((3, 4)), device=device)
    with fr.fallback("allow"):
        assert planned_ops(fr.compile(rearrange), x) == ["add", "resize", "pad", "pad", "concat"]
        for run in (rearrange, fr.compile(rearrange)):
            with fr.profile() as profile:
                assert run(x).tolist() == rearranged(sample((3, 4))).tolist()
            kernels = [r.op for r in profile.records if r.route == "kernel" and r.op in OPS]
            assert kernels == ["resize", "pad", "pad", "concat"]


def test_checking_mode_accepts_a_mean_that_has_cancelled(site, built_plugins):
    values = sample((3, 1000))
    values -= values.mean(axis=1, keepdims=True)
    x = fr.asarray(values, device=site.install(built_plugins / "composites.so"))
    with fr.checking() as check:
        ops.var_mean(x, axes=0b10)
        ops.resize(x, out=fr.empty((5, 7), device=x.device))
    assert check.calls == 2


def test_elsewhere_they_expand_and_serve_every_length(device):
    compiled, traces = counted(rearrange, dynamic={"x": [0, 1]})
    for shape in [(3, 4), (5, 7), (2, 3)]:
        x = fr.asarray(sample(shape), device=device)
        assert compiled(x).tolist() == rearranged(sample(shape)).tolist()
    assert len(traces) == 1
    assert not {"concat", "pad"} & set(planned_ops(compiled, x))


def test_symbolic_widths_and_k_cause_no_retrace(device):
    def f(x):
        padded = pad_axes(x, [(0, x.size)], PadMode.WRAP)
        return top_k(padded, x.size - 1, 0, True)[0]

    compiled, traces = counted(f, dynamic={"x": [0]})
    for length in (5, 8, 11):
        expected = np.sort(np.tile(sample(length), 2))[::-1][: length - 1]
        assert compiled(fr.asarray(sample(length), device=device)).tolist() == expected.tolist()
    assert len(traces) == 1


@pytest.mark.parametrize("count", [2, 8, 9, 65, 70])
def test_a_long_concat_that_nothing_claims_copies_each_part_once(count):
    def f(x):
        return fr.concat([x[i:] for i in range(count)] + [x[:0]])

    values = sample(80)
    x = fr.asarray(values, device="cpu")
    for disabled in ([], ["decompositions"]):
        result = fr.compile(f, disable_passes=disabled)(x)
        assert result.tolist() == np.concatenate([values[i:] for i in range(count)]).tolist()
    assert planned_ops(fr.compile(f), x) == ["empty"] + ["update"] * count
    assert len(steps(fr.compile(f), x)) <= count + 3


@pytest.mark.parametrize(
    "f",
    [
        lambda n, x: n.concat([y := n.concat([x, x + 1]), y]),
        lambda n, x: n.concat([y := n.concat([x, x + 1]), n.concat([y, x])]),
        lambda n, x: n.concat([y := n.concat([x, x + 1]), x]) + n.sum(y),
        lambda n, x: n.concat([n.concat([x, x + 1], axis=1), n.concat([x + 2, x], axis=1)]),
        lambda n, x: n.concat([n.concat([x, x + 1])[::-1], x]),
        lambda n, x: n.concat([n.reshape(n.concat([x, x + 1]), (2, 4)), n.reshape(x, (1, 4))]),
    ],
)
def test_nested_concats_merge_only_where_that_changes_nothing(f):
    x = sample((2, 2))
    assert_close(fr.compile(lambda x: f(fr, x))(fr.asarray(x, device="cpu")), f(np, x), "float32")


def test_an_eager_concat_records_no_decomposition():
    x = fr.ones(3, device="cpu")
    with fr.profile() as profile:
        fr.concat([x, x])
    assert [(record.op, record.route) for record in profile.records] == [("copy", "kernel")] * 2


def ones(*shape):
    return fr.ones(shape, device="cpu")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.concat(ones(2), ones(2, 1), *[None] * 6), "must agree on every axis but 0"),
        (lambda: ops.concat(ones(2), ones(2), None, ones(2), *[None] * 4), "4 follows a None"),
        (lambda: ops.concat(ones(2), ones(0), *[None] * 6), "argument 2 is empty"),
        (lambda: ops.pad(ones(2), None, before=[-1]), "cannot pad by -1"),
        (lambda: ops.pad(ones(2), None, after=[0, 1]), "has no axis 1"),
        (lambda: ops.pad(ones(2), ones(), mode=1), "only the constant mode"),
        (lambda: ops.pad(ones(2), None, mode=4), "no mode 4"),
        (lambda: ops.resize(ones(2), out=ones(2, 2)), "differ in rank"),
        (lambda: ops.resize(ones(0), out=ones(2)), "is empty"),
        (lambda: ops.resize(ones(2), coordinates=3, out=ones(3)), "no coordinates 3"),
        (lambda: ops.top_k(ones(2), k=3), "cannot take 3 of the 2 elements"),
        (lambda: ops.var_mean(ones(2, 0), axes=2), "no elements to average"),
        (lambda: ops.lstm_cell(ones(1, 6), ones(1, 2)), r"must have shape \(1, 8\)"),
        (lambda: ops.gru_cell(ones(6), ones(6), ones(2)), r"must be \(batch, size\)"),
        (lambda: fr.nn.group_norm(ones(1, 6), 4), "into 4 groups"),
        (lambda: fr.nn.group_norm(ones(1, 6), 0), "into 0 groups"),
        (lambda: fr.nn.group_norm(ones(1, 6), 2, ones(2)), "there are 6 channels"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(fr.ArgumentError, match=message):
        call()
