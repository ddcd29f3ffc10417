"""What torch computes exactly stays exact on a plugin whose `pow` is as bad as `conform` allows."""

import pytest
import torch
from torch.testing import assert_close

from support.plugins import sloppy_device


@pytest.mark.parametrize("error", ["up", "down"])
def test_powers_are_exact(compiled, tmp_path, built_plugins, error):
    def powers(n):
        return torch.exp2(n), 2**n, n**1, n**2, n**-1, torch.logspace(-2, 18, 21, dtype=torch.int64)

    n = torch.arange(-160.0, 140.0)
    device = sloppy_device(tmp_path, built_plugins, error)
    scales = torch.tensor([2.0**k for k in range(-160, 140)], dtype=torch.float64).float()
    tens = torch.tensor([0, 0] + [10**k for k in range(19)])
    expected = scales, scales, n, n * n, 1 / n, tens
    assert_close(compiled(powers, str(device))(n), expected, rtol=0, atol=0)
