"""This plugin's own tests. `ferrule conform custom:acme` checks the contract of every plugin."""

import numpy as np

import ferrule as fr

DEVICE = "custom:acme"


def test_data_makes_the_round_trip() -> None:
    values = np.arange(1000)
    np.testing.assert_array_equal(fr.asarray(values, device=DEVICE)[3:].numpy(), values[3:])


def test_relu_runs_on_the_device() -> None:
    values = np.array([-2, 0, 3, np.nan], dtype=np.float32)
    with fr.fallback("error"):
        result = fr.nn.relu(fr.asarray(values, device=DEVICE))
    np.testing.assert_array_equal(result.numpy(), np.maximum(values, 0))


def test_other_ops_work_with_or_without_a_kernel() -> None:
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    x = fr.asarray(values, device=DEVICE)
    with fr.fallback("allow"):
        np.testing.assert_allclose((x @ x.T).numpy(), values @ values.T)
