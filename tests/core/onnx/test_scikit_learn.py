"""scikit-learn's models, as skl2onnx exports them by default, match onnxruntime and themselves."""

import functools
import pickle
import warnings

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn.base import is_classifier
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import ferrule as fr

pytestmark = pytest.mark.usefixtures("with_onnxruntime")

rng = np.random.default_rng(0)
NUMBERS = rng.standard_normal((90, 4)).astype(np.float32)
AMOUNTS = NUMBERS @ np.float32([1, -2, 0.5, 0])
CLASSES = np.digitize(AMOUNTS, [-1, 1])
NAMES = np.array(["low", "moyen é", "high"])[CLASSES]
WITH_GAPS = np.where(rng.random(NUMBERS.shape) < 0.2, np.nan, NUMBERS)
COLOURS = rng.choice(["red", "green", "blue"], (90, 2)).astype(object)
WORDS = np.array([["Cheap", "small"], ["plain", "Fair"], ["LARGE", "dear"]])[CLASSES]
TEXTS = np.array([f"The {rng.choice(w)} {c} one" for w, (c, _) in zip(WORDS, COLOURS, strict=True)])

# Each one's estimator, inputs and targets.
CASES = {
    "linear regression": (LinearRegression(), NUMBERS, AMOUNTS),
    "logistic regression": (LogisticRegression(), NUMBERS, CLASSES),
    "binary logistic regression": (LogisticRegression(), NUMBERS, CLASSES > 0),
    "string labels": (make_pipeline(StandardScaler(), LogisticRegression()), NUMBERS, NAMES),
    "SVC": (SVC(), NUMBERS, CLASSES),
    "linear SVC": (LinearSVC(), NUMBERS, NAMES),
    "SVR": (SVR(), NUMBERS, AMOUNTS),
    "tree": (DecisionTreeClassifier(random_state=0), NUMBERS, NAMES),
    "forest": (RandomForestClassifier(7, random_state=0), NUMBERS, CLASSES),
    "forest regression": (RandomForestRegressor(5, random_state=0), NUMBERS, AMOUNTS),
    "boosting": (GradientBoostingClassifier(n_estimators=5, random_state=0), NUMBERS, CLASSES),
    "boosting regression": (GradientBoostingRegressor(n_estimators=5), NUMBERS, AMOUNTS),
    "AdaBoost": (AdaBoostClassifier(n_estimators=3, random_state=0), NUMBERS, CLASSES),
    "isolation forest": (IsolationForest(n_estimators=2, random_state=0), NUMBERS, None),
    "kNN": (KNeighborsClassifier(), NUMBERS, NAMES),
    "kNN regression": (KNeighborsRegressor(), NUMBERS, AMOUNTS),
    "naive Bayes": (GaussianNB(), NUMBERS, NAMES),
    "MLP": (MLPClassifier(8, max_iter=20, random_state=0), NUMBERS, NAMES),
    "MLP regression": (
        MLPRegressor(hidden_layer_sizes=8, max_iter=20, random_state=0),
        NUMBERS,
        AMOUNTS,
    ),
    "PCA": (PCA(2), NUMBERS, None),
    "KMeans": (KMeans(3, random_state=0), NUMBERS, None),
    "scalers": (make_pipeline(StandardScaler(), MinMaxScaler(), Normalizer()), NUMBERS, None),
    "imputer": (SimpleImputer(), WITH_GAPS, None),
    "one-hot": (OneHotEncoder(sparse_output=False), COLOURS, None),
    "one-hot of integers": (OneHotEncoder(sparse_output=False), CLASSES[:, None], None),
    "columns": (
        make_pipeline(
            make_column_transformer((StandardScaler(), [0, 1]), (MinMaxScaler(), [2, 3])),
            LogisticRegression(),
        ),
        NUMBERS,
        NAMES,
    ),
    "tf-idf": (make_pipeline(TfidfVectorizer(), LogisticRegression()), TEXTS, NAMES),
    "word counts": (
        make_pipeline(CountVectorizer(ngram_range=(1, 2)), MultinomialNB()),
        TEXTS,
        CLASSES,
    ),
}


@functools.cache
def exported(name):
    estimator, x, y = CASES[name]
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(x[:60], None if y is None else y[:60])
        if x.dtype.kind in "OU":
            types = [("X", StringTensorType([None, *x.shape[1:]]))]
            return to_onnx(estimator, initial_types=types)
        # skl2onnx asks for this of an isolation forest.
        opsets = {"ai.onnx.ml": 3} if isinstance(estimator, IsolationForest) else None
        return to_onnx(estimator, x[:1], target_opset=opsets and opsets | {"": 21})


def oracle(proto, feeds):
    """onnxruntime on the whole file, in a locale that every machine has."""
    proto = pickle.loads(pickle.dumps(proto))
    for node in proto.graph.node:
        if node.op_type == "StringNormalizer":
            node.attribute.append(helper.make_attribute("locale", "C.UTF-8"))
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def plain(results):
    return [x.numpy() if isinstance(x, fr.Array) else x for x in results.values()]


def table(maps):
    return np.array([list(row.values()) for row in maps])


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert type(ours) is type(theirs)
        if isinstance(ours, list):
            assert list(map(list, ours)) == list(map(list, theirs))
            ours, theirs = table(ours), table(theirs)
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_an_export_predicts_as_scikit_learn_does(name, target, path):
    path.write_bytes(exported(name).SerializeToString())
    model, (estimator, x, _) = fr.onnx.load(path), CASES[name]
    for rows in (x[60:61], x[60:]):
        results = plain(model.run({"X": rows}))
        assert_same(results, oracle(exported(name), {"X": rows}))

    expected = (
        estimator.predict(rows) if hasattr(estimator, "predict") else estimator.transform(rows)
    )
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(results[0].reshape(expected.shape), expected, 1e-4, 1e-5)
    else:
        assert results[0].ravel().tolist() == expected.tolist()
    if is_classifier(estimator) and hasattr(estimator, "predict_proba"):
        assert list(results[1][0]) == estimator.classes_.tolist()
        np.testing.assert_allclose(table(results[1]), estimator.predict_proba(rows), 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["tf-idf", "kNN", "one-hot", "forest"])
def test_an_export_survives_pickling_and_a_move(name, path):
    path.write_bytes(exported(name).SerializeToString())
    model, feeds = fr.onnx.load(path, "cpu"), {"X": CASES[name][1][60:]}
    path.unlink()
    with fr.fallback("allow"):
        moved = pickle.loads(pickle.dumps(model)).to_device("custom:npu")
        assert_same(plain(moved.run(feeds)), oracle(exported(name), feeds))


def test_a_dict_is_an_input(target, path):
    rows = [{"a": 1.0, "b": 2.0}, {"c": 3.0}]
    vectorizer = DictVectorizer(sparse=False).fit(rows)
    kind = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    path.write_bytes(to_onnx(vectorizer, initial_types=[("X", kind)]).SerializeToString())
    model = fr.onnx.load(path)
    assert model.inputs[0].dtype == "map(string,tensor(float))"
    for row in (*rows, {"b": 4, "unseen": 1.5}):
        assert plain(model.run({"X": row}))[0].tolist() == vectorizer.transform([row]).tolist()
    with pytest.raises(fr.DTypeError, match="input 'X' must hold float, not 'one'"):
        model.run({"X": {"a": "one"}})
