"""The registry of decompositions, and decompositions of ops with several outputs."""

import numpy as np
import pytest

import ferrule as fr
from ferrule._core import all_ops, ops
from ferrule._decompositions import decompose, registry
from ferrule._decompositions.registry import DECOMPOSITIONS, decomposition
from support.arrays import sample

A = sample((5, 3)) + 3 * np.eye(5, 3, dtype="f")


@pytest.fixture
def register():
    """Registers a decomposition for one test, and switches off the CPU's kernels for its op."""
    before = dict(DECOMPOSITIONS)
    with fr.disable_kernels("cpu", "qr", "svd"):
        yield decomposition
    DECOMPOSITIONS.clear()
    DECOMPOSITIONS.update(before)


def no_failure(a):
    return fr.zeros(a.shape[:-2], dtype=fr.int32, device=a.device)


def qr(a, *, complete):
    """Gram-Schmidt, for one tall matrix."""
    if complete:
        return None
    columns = []
    for column in fr.unstack(a, axis=1):
        for earlier in columns:
            column = column - earlier * fr.sum(earlier * column)
        columns.append(column / fr.sqrt(fr.sum(column * column)))
    q = fr.stack(columns, axis=1)
    return no_failure(a), q, fr.triu(q.mT @ a)


def assert_factors_of_a(q, r):
    """NumPy's factors, with the signs that give r a positive diagonal."""
    expected_q, expected_r = np.linalg.qr(A.astype(float))
    signs = np.sign(np.diag(expected_r))
    np.testing.assert_allclose(q.numpy(), expected_q * signs, atol=1e-5)
    np.testing.assert_allclose(r.numpy(), expected_r * signs[:, None], atol=1e-5)


def test_an_eager_call_gets_every_output(register):
    register(qr)
    with fr.profile() as profile:
        assert_factors_of_a(*fr.linalg.qr(fr.asarray(A, device="cpu")))
    assert ("qr", "decomposition") in [(record.op, record.route) for record in profile.records]


def test_a_compiled_function_records_the_decomposition_into_its_plan(register):
    register(qr)
    a = fr.asarray(A, device="cpu")
    f = fr.compile(lambda a: tuple(fr.linalg.qr(a / 2)), disable_passes=["decompositions"])
    for _ in range(2):
        assert_factors_of_a(*f(a * 2))
    assert {node.op: node.route for node in f.explain(a).nodes}["qr"] == "decomposition"


def test_the_expansion_pass_replaces_every_output(register):
    register(qr)
    a = fr.asarray(A, device="cpu")
    f = fr.compile(lambda a: tuple(fr.linalg.qr(a)))
    assert_factors_of_a(*f(a))
    nodes = f.explain(a).nodes
    assert "qr" not in [node.op for node in nodes]
    assert ("engine", "part of qr") in [(node.route, node.reason) for node in nodes]


def test_the_expansion_pass_drops_the_parts_of_an_unused_output(register):
    register(qr)
    a = fr.asarray(A, device="cpu")
    both, only_q = (fr.compile(lambda a, n=n: ops.qr(a)[1:n]) for n in (3, 2))
    assert only_q(a)[0].tolist() == both(a)[0].tolist()
    products = [sum("matmul" in node.op for node in f.explain(a).nodes) for f in (both, only_q)]
    assert products == [1, 0]


def test_a_decomposition_that_declines_or_leaves_the_device_is_not_used(register):
    register(qr)
    with pytest.raises(fr.UnsupportedError, match="qr: cpu"):
        fr.linalg.qr(fr.asarray(A, device="cpu"), mode="complete")
    # The NPU has no int32 kernels, to make `info` with.
    with fr.fallback("error"), pytest.raises(fr.FallbackError, match="qr"):
        fr.linalg.qr(fr.asarray(A, device="npu"))


@pytest.mark.parametrize("run", [lambda f: f, fr.compile], ids=["eager", "compiled"])
def test_outputs_share_no_memory_and_follow_the_attributes(register, run):
    @register
    def svd(a, *, vectors, complete):
        """For positive 1 by 1 matrices."""
        one = fr.ones_like(a)
        return (no_failure(a), a[..., 0], one, one)[: 4 if vectors else 2]

    a = fr.full((2, 1, 1), 7.0, device="cpu")
    _, s, u, vh = run(lambda a: ops.svd(a, vectors=1))(a)
    s += 1
    u += 2
    assert [x.numpy().ravel().tolist() for x in (a, s, u, vh)] == [[7, 7], [8, 8], [3, 3], [1, 1]]
    assert [x.tolist() for x in run(lambda a: ops.svd(a))(a)] == [[0, 0], [[7], [7]]]


@pytest.mark.parametrize("spoil", [lambda info, q, r: (info, q), lambda info, q, r: (info, r, q)])
def test_outputs_that_differ_from_the_inferred_ones_are_an_error(register, spoil):
    DECOMPOSITIONS["qr"] = registry.Decomposition(lambda a, **attrs: spoil(*qr(a, **attrs)))
    with pytest.raises(fr.UnsupportedError, match="qr: its decomposition gives other shapes"):
        fr.linalg.qr(fr.asarray(A, device="cpu"))


def test_each_output_of_a_widened_call_is_rounded_to_its_own_dtype():
    half = A.astype(np.float16)
    outputs = [((), fr.int32), ((3,), fr.float16)]
    info, s = decompose("svd", [fr.asarray(half, device="cpu")], {"vectors": 0}, outputs)
    assert (info.dtype, int(info), s.dtype) == (fr.int32, 0, fr.float16)
    np.testing.assert_allclose(s.numpy(), np.linalg.svdvals(half.astype(float)), rtol=1e-3)


def test_a_custom_op_is_never_widened():
    x = fr.ones(4, dtype=fr.float16, device="cpu")
    assert decompose("com.acme.blur", [x], {}, [(x.shape, x.dtype)]) is None


def test_a_decomposition_must_be_named_for_an_op(register):
    def soft_max(x):
        return x

    with pytest.raises(fr.ArgumentError, match="no op named 'soft_max'"):
        register(soft_max)


def test_no_primitive_has_a_decomposition():
    assert not {op.name for op in all_ops if op.is_primitive} & DECOMPOSITIONS.keys()
