"""Libraries that are written against the Array API run on the NPU, and agree with NumPy."""

import numpy as np
import pytest
import sklearn
from scipy import signal, special, stats
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import ferrule as fr
from support.arrays import sample

DEVICE = "custom:npu"


@pytest.fixture(autouse=True)
def dispatch():
    with fr.fallback("allow"), sklearn.config_context(array_api_dispatch=True):
        yield


def assert_agrees(actual, expected, tolerance):
    assert str(actual.device) == f"{DEVICE}:0"
    assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name)
    assert np.abs(actual.numpy() - expected).max() <= tolerance * np.abs(expected).max()


# An iterative solver stops at its own tolerance, wherever rounding has taken it.
@pytest.mark.parametrize(
    ("dtype", "direct", "iterative"), [("float32", 1e-3, 1e-2), ("float64", 1e-9, 1e-5)]
)
@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (PCA(n_components=8, svd_solver="full"), "transform"),
        (PCA(n_components=8, svd_solver="covariance_eigh"), "transform"),
        (Ridge(solver="svd"), "predict"),
        (LinearDiscriminantAnalysis(), "predict_proba"),
        (LogisticRegression(C=0.1, tol=1e-8, max_iter=500), "predict_proba"),
        (StandardScaler(), "transform"),
    ],
    ids=str,
)
def test_scikit_learn_fits_the_digits(estimator, method, dtype, direct, iterative):
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(dtype)
    expected = getattr(sklearn.clone(estimator).fit(images, labels), method)(images)
    x, y = fr.asarray(images, device=DEVICE), fr.asarray(labels, device=DEVICE)
    actual = getattr(sklearn.clone(estimator).fit(x, y), method)(x)
    assert_agrees(
        actual, expected, iterative if isinstance(estimator, LogisticRegression) else direct
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: special.logsumexp(x * 100, axis=1),
        lambda x: stats.zscore(x, axis=0),
        lambda x: signal.fftconvolve(x, x[:3, :5], mode="same"),
    ],
    ids=["logsumexp", "zscore", "fftconvolve"],
)
def test_scipy(call, dtype, tolerance):
    values = sample((20, 30), dtype)
    assert_agrees(call(fr.asarray(values, device=DEVICE)), call(values), tolerance)
