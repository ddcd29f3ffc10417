import numpy as np
import pytest
from scipy import stats

import ferrule as fr
from support.arrays import FLOATS, assert_same


@pytest.mark.parametrize(
    ("name", "options"), [("uniform", {}), ("normal", {}), ("integers", {"high": 99})]
)
def test_a_seed_gives_the_same_values_on_every_device(device, name, options):
    def draw(seed, device):
        dtype = fr.int32 if name == "integers" else fr.float32
        return getattr(fr.random, name)((5, 7), seed=seed, dtype=dtype, device=device, **options)

    with fr.fallback("error"):
        assert draw(1, device).device is device
        assert_same(draw(1, device), draw(1, "cpu").numpy())
        sequence = np.random.default_rng(1)
        different = [
            draw(seed, device).numpy().tobytes() for seed in (sequence, sequence, 2, None, None)
        ]
    assert len(set(different)) == 5


def test_the_distributions():
    uniform = fr.random.uniform(20000, low=-2, high=6, seed=0).numpy()
    normal = fr.random.normal(20000, mean=3, std=0.5, seed=0).numpy()
    values, counts = np.unique_counts(fr.random.integers(20000, low=-3, high=4, seed=0).numpy())
    assert stats.kstest(uniform, stats.uniform(-2, 8).cdf).pvalue > 0.01
    assert stats.kstest(normal, stats.norm(3, 0.5).cdf).pvalue > 0.01
    assert stats.chisquare(counts).pvalue > 0.01
    assert values.tolist() == [-3, -2, -1, 0, 1, 2, 3]


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_never_reaches_the_upper_bound(dtype):
    high = 1 + 2 * fr.finfo(getattr(fr, dtype)).eps
    x = fr.random.uniform(1000, low=1, high=high, seed=0, dtype=getattr(fr, dtype))
    assert 1 == float(fr.min(x)) < float(fr.max(x)) < high


@pytest.mark.parametrize(
    "call",
    [
        lambda: fr.random.uniform(2, low=1, high=1),
        lambda: fr.random.uniform(2, high=1e9, dtype=fr.float16),
        lambda: fr.random.normal(2, std=-1),
        lambda: fr.random.normal(2, std=None),
        lambda: fr.random.uniform(2, low="0"),
        lambda: fr.random.normal(2, dtype=fr.int8),
        lambda: fr.random.normal(2, seed=-1),
        lambda: fr.random.integers(2, high=300, dtype=fr.uint8),
        lambda: fr.random.integers((2**40, 2**40), high=2),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(fr.FerruleError):
        call()
