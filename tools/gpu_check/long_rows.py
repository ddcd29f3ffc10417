"""Compares with NumPy the kernels whose blocks share a row, at lengths beyond conform's."""

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ferrule as fr

random = np.random.default_rng(0)


def on_gpu(x: NDArray[Any]) -> fr.Array:
    return fr.asarray(x, device="cuda")


def log_softmax(x: NDArray[Any], axis: int = -1) -> Any:
    with np.errstate(invalid="ignore"):
        shifted = x.astype(np.float64) - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def check_softmax(length: int) -> None:
    x = random.standard_normal((6, length), np.float32) * 4
    x[1, 1:], x[2], x[3, -1], x[4, length // 2], x[5, ::3] = -np.inf, -np.inf, np.inf, np.nan, 30
    for data, axis in ((x, 1), (x[:, 1:].copy(), 1), (x.T.copy(), 0)):
        expected = log_softmax(data, axis)
        actual = fr.nn.log_softmax(on_gpu(data), axis=axis).numpy()
        np.testing.assert_allclose(actual, expected, 1e-6, 1e-6)
        actual = fr.nn.softmax(on_gpu(data), axis=axis).numpy()
        np.testing.assert_allclose(actual, np.exp(expected), 1e-5)


def check_scans_and_masks(length: int) -> None:
    x = random.integers(-9, 10, (3, length))
    for data, axis in ((x, 1), (x.T.copy(), 0)):
        actual = fr.cumulative_sum(on_gpu(data), axis=axis).numpy()
        np.testing.assert_array_equal(actual, data.cumsum(axis))
    for mask in (x > 7, x > 9, x < 10):
        np.testing.assert_array_equal(on_gpu(x)[on_gpu(mask)].numpy(), x[mask])


def check_product(length: int) -> None:
    halves = np.repeat(np.array([2, 0.5], np.float32), length)
    np.testing.assert_array_equal(fr.prod(on_gpu(np.append(halves, np.float32(-3)))).numpy(), -3)


def check_sorting(length: int) -> None:
    for dtype in (np.float32, np.int64):
        x: NDArray[Any] = random.integers(-length // 8, length // 8, (2, length)).astype(dtype)
        order = np.argsort(-x, stable=True)
        np.testing.assert_array_equal(fr.argsort(on_gpu(x), descending=True).numpy(), order)
        np.testing.assert_array_equal(fr.sort(on_gpu(x.T.copy()), axis=0).numpy(), np.sort(x.T, 0))
        for k in (1, 50, 1500):
            values, indices = fr._core.ops.top_k(on_gpu(x), axis=1, k=k, largest=1)
            np.testing.assert_array_equal(indices.numpy(), order[:, :k])
            np.testing.assert_array_equal(values.numpy(), np.take_along_axis(x, order[:, :k], 1))


def check_attention(length: int) -> None:
    for queries, size, dtype, atol in (
        (1, 64, np.float32, 1e-5),
        (11, 256, np.float32, 1e-5),
        (3, 80, np.float16, 1e-3),
        (9, 7, np.float64, 1e-13),
    ):
        q, k, v = (random.standard_normal((1, 2, n, size)) for n in (queries, length, length))
        q, k, v = (3 * q).astype(dtype), k.astype(dtype), v.astype(dtype)
        keep = random.random((queries, length)) < 0.9
        keep[:, : length // 2] = False
        scores = np.where(keep, q.astype(np.float64) @ k.mT / size**0.5, -np.inf)
        actual = fr.nn.scaled_dot_product_attention(*map(on_gpu, (q, k, v, keep))).numpy()
        np.testing.assert_allclose(actual, np.exp(log_softmax(scores)) @ v, atol, atol)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="only the shortest such rows")
    is_rehearsal = parser.parse_args().rehearse
    divisors = {check_softmax: 1, check_scans_and_masks: 1, check_product: 1}
    divisors |= {check_sorting: 4, check_attention: 32}
    has_failed = False
    for length in [20_004] if is_rehearsal else [20_004, 131_072, 1_000_003]:
        for check, divisor in divisors.items():
            outcome = "passed"
            try:
                check(length // divisor)
            except Exception as error:
                outcome, has_failed = f"FAILED: {' '.join(repr(error).split())[:500]}", True
            print(f"- {check.__name__}({length // divisor}): {outcome}")
    raise SystemExit(1 if has_failed else 0)


if __name__ == "__main__":
    with fr.fallback("error"):
        main()
