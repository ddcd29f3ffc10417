"""Runs a compiled network on new data each time, and fails unless it became a CUDA graph."""

import numpy as np

import ferrule as fr

random = np.random.default_rng(0)


def network(x: fr.Array, weights: fr.Array, rows: fr.Array) -> fr.Array:
    """It has work for cuDNN, cuBLAS, the engine and a kernel that checks indices."""
    x = fr.take(fr.nn.conv2d(x, weights, padding=1)[0, 0, ...], rows, axis=0)
    for _ in range(5):
        x = x + fr.nn.softmax(fr.tanh(x @ x.mT / 64 + 1) @ x)
    return x


def main() -> None:
    compiled = fr.compile(network)
    for _ in range(8):
        data = [random.standard_normal((1, 2, n, n), np.float32) for n in (8, 3)]
        arguments = [*data, random.integers(0, 8, 4)]
        expected = network(*(fr.asarray(a, device="cpu") for a in arguments))
        actual = compiled(*(fr.asarray(a, device="cuda") for a in arguments))
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-4, atol=1e-4)
    fr.configure("cuda", require="graph")


if __name__ == "__main__":
    with fr.fallback("error"):
        main()
