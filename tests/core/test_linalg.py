"""Factorizations and solvers, against NumPy in double precision and against their identities."""

import numpy as np
import pytest

import ferrule as fr
from ferrule import linalg
from support.arrays import assert_close, assert_same, sample, scattered

# Sides 2 to 4 have solvers of their own on the CPU.
SQUARE = [(1, 1), (2, 2), (5, 3, 3), (4, 4), (2, 3, 7, 7), (0, 0), (2, 0, 0), (0, 3, 3)]
ANY = [*SQUARE, (2, 6, 3), (2, 3, 6), (1, 5), (40, 17), (3, 0), (2, 0, 3)]


@pytest.fixture(params=["float32", "float64", "complex64", "complex128"])
def dtype(request):
    return request.param


def wide(values):
    values = values.numpy() if isinstance(values, fr.Array) else values
    return values.astype(np.promote_types(values.dtype, np.float64))


def real(dtype):
    return np.finfo(dtype).dtype.name


def adjoint(values):
    return values.conj().mT


def eyes(shape):
    return np.broadcast_to(np.eye(shape[-1]), (*shape[:-2], shape[-1], shape[-1]))


def conditioned(shape, dtype):
    """Singular values from 1 to 2, with no structure that would spare a solver its pivoting."""
    u, s, vh = np.linalg.svd(wide(sample(shape, dtype)), full_matrices=False)
    return (u * np.linspace(2, 1, s.shape[-1]) @ vh).astype(dtype)


def positive_definite(shape, dtype):
    root = wide(conditioned(shape, dtype))
    return (root @ adjoint(root)).astype(dtype)


def with_junk(triangle, upper):
    """NaN in the half that must not be read."""
    lower = np.tri(triangle.shape[-1], dtype=bool)
    return np.where(lower.T if upper else lower, triangle, np.nan).astype(triangle.dtype)


def assert_rebuilds(product, expected, dtype):
    scale = np.abs(expected).max(initial=0)
    assert product.shape == expected.shape
    np.testing.assert_allclose(product, expected, rtol=0, atol=32 * np.finfo(dtype).eps * scale)


def assert_orthonormal(columns, dtype):
    assert_rebuilds(adjoint(columns) @ columns, eyes(columns.shape), dtype)


def test_solvers_and_inverse(device, dtype):
    for shape in SQUARE:
        a = conditioned(shape, dtype)
        x, n = scattered(a, device), shape[-1]
        assert_close(linalg.inv(x), np.linalg.inv(wide(a)), dtype, 16)
        assert_close(linalg.matrix_power(x, -2), np.linalg.matrix_power(wide(a), -2), dtype, 16)
        for sides in [(n,), (n, 2), (n, 0), (2, 1, 1, n, 3)]:
            b = sample(sides, dtype, seed=1)
            y, expected = scattered(b, device), np.linalg.solve(wide(a), wide(b))
            assert_close(linalg.solve(x, y), expected, dtype, 16)
            assert_close(linalg.lu_solve(linalg.lu(x), y), expected, dtype, 16)


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_and_triangular_solvers_read_one_triangle(device, dtype, upper):
    for shape in SQUARE:
        a, b = positive_definite(shape, dtype), sample((shape[-1], 2), dtype)
        factor = linalg.cholesky(scattered(with_junk(a, upper), device), upper=upper)
        assert_close(factor, np.linalg.cholesky(wide(a), upper=upper), dtype)

        x, y = scattered(with_junk(factor.numpy(), upper), device), scattered(b, device)
        assert_close(linalg.cholesky_solve(x, y, upper=upper), np.linalg.solve(wide(a), b), dtype)
        for unit in [False, True]:
            triangle = np.where(eyes(shape) * unit, 1, wide(factor))
            solution = linalg.solve_triangular(x, y, upper=upper, unit_diagonal=unit)
            assert_close(solution, np.linalg.solve(triangle, b), dtype)


def test_lu(device, dtype):
    for shape in ANY:
        a = sample(shape, dtype)
        p, lower, upper = map(wide, linalg.lu(scattered(a, device)))
        assert_rebuilds(p @ lower @ upper, a, dtype)
        np.testing.assert_array_equal(p @ p.mT, eyes(p.shape))
        np.testing.assert_array_equal(lower, np.tril(lower, -1) + np.eye(*lower.shape[-2:]))
        np.testing.assert_array_equal(upper, np.triu(upper))


@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr(device, dtype, mode):
    for shape in ANY:
        a = sample(shape, dtype)
        q, r = map(wide, linalg.qr(scattered(a, device), mode=mode))
        assert q.shape == np.linalg.qr(a, mode).Q.shape
        assert_rebuilds(q @ r, a, dtype)
        assert_orthonormal(q, dtype)
        np.testing.assert_array_equal(r, np.triu(r))


@pytest.mark.parametrize("full", [False, True])
def test_svd(device, dtype, full):
    for shape in ANY:
        a = sample(shape, dtype)
        x, expected, k = scattered(a, device), np.linalg.svd(wide(a), full), min(shape[-2:])
        result = linalg.svd(x, full_matrices=full)
        assert [part.shape for part in result] == [part.shape for part in expected]
        assert_close(result.S, expected.S, real(dtype), 16)
        assert_close(linalg.svdvals(x), expected.S, real(dtype), 16)
        u, s, vh = map(wide, result)
        assert_rebuilds(u[..., :k] * s[..., None, :] @ vh[..., :k, :], a, dtype)
        assert_orthonormal(u, dtype)
        assert_orthonormal(adjoint(vh), dtype)


def test_eigh(device, dtype):
    for shape in SQUARE:
        a = sample(shape, dtype)
        a = a + adjoint(a)
        x, expected = scattered(with_junk(a, upper=False), device), np.linalg.eigvalsh(wide(a))
        values, vectors = linalg.eigh(x)
        assert_close(values, expected, real(dtype), 16)
        assert_close(linalg.eigvalsh(x), expected, real(dtype), 16)
        assert_rebuilds(a @ wide(vectors), wide(vectors) * wide(values)[..., None, :], dtype)
        assert_orthonormal(wide(vectors), dtype)


def test_eig(device, dtype):
    for shape in SQUARE:
        a = sample(shape, dtype)
        x = scattered(a, device)
        result = linalg.eig(x)
        assert {part.numpy().dtype for part in result} == {np.promote_types(dtype, np.complex64)}
        values, vectors = map(wide, result)
        assert_rebuilds(a @ vectors, vectors * values[..., None, :], dtype)
        assert_rebuilds(np.linalg.norm(vectors, axis=-2), np.ones(values.shape), dtype)
        expected = np.linalg.eigvals(wide(a))
        for found in [values, wide(linalg.eigvals(x))] if a.size else []:
            nearest = np.abs(found[..., None, :] - expected[..., None]).argmin(-1)
            assert_rebuilds(np.take_along_axis(found, nearest, -1), expected, dtype)


def test_determinants(device, dtype):
    for shape in SQUARE:
        a = conditioned(shape, dtype)
        x, expected = scattered(a, device), np.linalg.slogdet(wide(a))
        assert_close(linalg.det(x), np.linalg.det(wide(a)), dtype, 16)
        assert_close(linalg.slogdet(x).sign, expected.sign, dtype, 16)
        assert_close(linalg.slogdet(x).logabsdet, expected.logabsdet, real(dtype), 16)
    singular = fr.asarray(np.array([[1, 2], [2, 4]], dtype), device=device)
    assert [part.item() for part in linalg.slogdet(singular)] == [0, -np.inf]
    assert linalg.det(singular).item() == 0


def test_a_determinant_survives_pivots_whose_running_product_would_not(device):
    for pivots in [[1e30] * 20 + [1e-30] * 20, [1e-30] * 20 + [1e30] * 20]:
        x = fr.asarray(np.diag(np.float32(pivots)), device=device)
        assert linalg.det(x).item() == pytest.approx(1, rel=1e-5)
    x = fr.asarray(np.diag(np.float32([1e-22, 3e-23, 1e30, 1e14])), device=device)
    assert linalg.det(x).item() == pytest.approx(0.3, rel=1e-6)
    assert linalg.det(10 * fr.eye(40, dtype=fr.complex64, device=device)).item() == np.inf


def test_pinv_rank_and_lstsq(device, dtype):
    for shape in ANY:
        a, b = conditioned(shape, dtype), sample((shape[-2], 2), dtype, seed=1)
        x, inverse = scattered(a, device), np.linalg.pinv(wide(a))
        rank = np.full(shape[:-2], min(shape[-2:]))
        assert_close(linalg.pinv(x), inverse, dtype, 32)
        assert_same(linalg.matrix_rank(x), rank)
        result = linalg.lstsq(x, scattered(b, device))
        assert_close(result.solution, inverse @ b, dtype, 32)
        assert_same(result.rank, rank)


def test_lstsq_gives_the_shortest_solution_of_a_deficient_system(device):
    a, b = sample((8, 2), "float64") @ sample((2, 4), "float64", 1), sample(8, "float64", 2)
    solution, _, rank, values = np.linalg.lstsq(a, b)
    result = linalg.lstsq(scattered(a, device), scattered(b, device))
    assert_close(result.solution, solution, "float64", 32)
    assert_close(result.residuals, np.sum((a @ solution - b) ** 2), "float64", 32)
    assert_close(result.singular_values, values, "float64")
    assert result.rank.item() == rank == 2


def test_rtol_may_differ_for_each_matrix(device):
    x = fr.asarray(np.tile(np.diag(np.float32([4, 2, 1])), (2, 1, 1)), device=device)
    rtol = fr.asarray([0.25, 0.6], device=device)
    assert linalg.matrix_rank(x, rtol=rtol).tolist() == [2, 1]
    assert linalg.diagonal(linalg.pinv(x, rtol=rtol)).tolist() == [[0.25, 0.5, 0], [0.25, 0, 0]]


def test_dtypes_are_promoted(device):
    integers = fr.asarray([[2, 0], [0, 4]], device=device)
    assert linalg.inv(integers).dtype == fr.asarray(1.0, device=device).dtype
    b = np.array([2j, 4], np.complex64)
    solution = linalg.solve(fr.astype(integers, fr.float64), fr.asarray(b, device=device))
    assert_same(solution, np.array([1j, 1]))


@pytest.mark.parametrize("side", [1, 2, 3, 4, 9])
def test_a_failure_names_its_place_in_the_batch(device, side):
    a = np.tile(np.eye(side, dtype=np.float32), (2, 3, 1, 1))
    a[1, 2, -1, -1] = 0
    x = fr.asarray(a, device=device)
    for name, arguments, cause in [
        ("inv", [x], "singular"),
        ("solve", [x, x], "singular"),
        ("solve_triangular", [x, x], "singular"),
        ("cholesky_solve", [x, x], "singular"),
        ("lu_solve", [linalg.lu(x), x], "singular"),
        ("matrix_power", [x, -1], "singular"),
        ("cholesky", [x], "not positive definite"),
    ]:
        with pytest.raises(linalg.LinAlgError, match=rf"^{name}: .* index \(1, 2\) .* is {cause}"):
            getattr(linalg, name)(*arguments)
    with pytest.raises(np.linalg.LinAlgError, match=r"^inv: the matrix is singular") as caught:
        linalg.inv(x[1, 2])
    assert isinstance(caught.value, fr.FerruleError)


def test_a_factorization_off_the_cpu_is_counted_fallback():
    x = fr.eye(3, device="npu")
    with fr.fallback("error"), pytest.raises(fr.FallbackError, match="svd"):
        linalg.svd(x)
    with fr.fallback("allow"):
        assert {part.device for part in linalg.svd(x)} == {x.device}


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        *[(name, [(3,)], r"takes matrices, not shape \(3,\)") for name in ["qr", "pinv", "trace"]],
        *[(name, [(2, 3)], r"takes square matrices") for name in ["inv", "det", "eigvalsh"]],
        ("solve", [(2, 3, 3), (2, 3)], r"must be \(3,\) or \(..., 3, K\) \(shapes \(2, 3, 3\) and"),
        ("lstsq", [(3, 2), ()], "right-hand side"),
        ("cholesky_solve", [(2, 3, 3), (4, 3, 1)], "do not broadcast"),
    ],
)
def test_a_bad_shape_is_named(name, shapes, message):
    with pytest.raises(ValueError, match=f"^{name}: .*{message}"):
        getattr(linalg, name)(*map(fr.ones, shapes))


def test_other_bad_arguments_are_named():
    x = fr.eye(2)
    with pytest.raises(TypeError, match="inv: does not take float16"):
        linalg.inv(fr.astype(x, fr.float16))
    with pytest.raises(TypeError, match="svd: expected a Ferrule array"):
        linalg.svd(np.eye(2))
    with pytest.raises(TypeError, match=r"lu_solve: .* \(P, L, U\)"):
        linalg.lu_solve(x, x)
    with pytest.raises(ValueError, match="qr: mode must be"):
        linalg.qr(x, mode="r")
    with pytest.raises(ValueError, match=r"pinv: rtol has shape \(3,\)"):
        linalg.pinv(fr.ones((2, 2, 2)), rtol=fr.ones(3))
    with pytest.raises(ValueError, match="solve: the arrays are on different devices"):
        linalg.solve(x, x.to_device("npu"))
