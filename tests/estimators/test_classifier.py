import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import cykrr
from cykrr import KRRClassifierCV
from cykrr._estimators.probabilities import Link


def draw(n, n_classes=3, seed=0):
    """Rows, their classes, and the true probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2)) * [1, 100]
    logits = np.c_[2 * X[:, 0], 3 * np.sin(X[:, 1] / 60), np.zeros(n)][:, :n_classes]
    truth = softmax(logits, axis=1)
    return X, (rng.random((n, 1)) > truth.cumsum(axis=1)).sum(axis=1), truth


def quick(**params):
    return KRRClassifierCV(gammas=[0.3], alphas=[1], standardize=True, fit_intercept=True, **params)


X, y, _ = draw(90)


@parametrize_with_checks(
    [quick()], expected_failed_checks=lambda _: {"check_fit2d_predict1d": "a 1-D X is one row"}
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_of_new_rows_are_near_the_truth(n_classes):
    model = KRRClassifierCV().fit(*draw(500, n_classes)[:2])
    rows, labels, truth = draw(4000, n_classes, seed=1)
    found = model.predict_proba(rows)
    assert log_loss(labels, found) < log_loss(labels, truth) + 0.04
    assert found.max(axis=1).mean() == pytest.approx(model.score(rows, labels), abs=0.04)
    logits = model.decision_function(rows)
    assert_allclose(found[:, 1], expit(logits) if n_classes == 2 else softmax(logits, axis=1)[:, 1])
    assert_allclose(model.predict_proba(rows[0]), found[0])
    assert model.predict(rows[0]) == found[0].argmax()


def test_labels_that_are_noise_get_their_shares():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.2
    model = KRRClassifierCV().fit(rng.normal(size=(200, 10)), labels)
    found = model.predict_proba(rng.normal(size=(500, 10)))[:, 1]
    assert np.abs(found - labels.mean()).mean() < 0.06


def test_the_link_undoes_a_distortion():
    _, labels, truth = draw(5000)
    link, _ = Link.fit(0.3 * (2 * truth - 1), labels, np.ones(5000))
    assert np.abs(softmax(link.logits(0.3 * (2 * truth - 1)), axis=1) - truth).mean() < 0.05


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["ant", "bee", "cat"]),
        np.array([-7, 0, 2**60]),
        np.array([1.0, 2.0, 5.0]),
        np.array(["2020-01", "2020-02", "2021-01"], "M8[D]"),
        np.array(["a", "b", 3], object),
    ],
    ids=lambda labels: labels.dtype.name,
)
def test_labels_of_any_type_survive_a_file(labels, tmp_path):
    weights = {labels.item(0): 2}
    model = quick(class_weight=weights).fit(X, labels[y])
    expected = quick(class_weight={0: 2}).fit(X, y)
    model.save(tmp_path / "model.krr")
    for each in (model, cykrr.load(tmp_path / "model.krr"), pickle.loads(pickle.dumps(model))):
        assert each.classes_.dtype == labels.dtype
        assert each.class_weight.items() >= weights.items()
        assert_array_equal(each.predict(X), labels[expected.predict(X)])
        assert_allclose(each.predict_proba(X), expected.predict_proba(X))
        assert each.score(X, labels[y]) == expected.score(X, y)


@pytest.mark.parametrize(
    "series", [pd.Series, pl.Series, pa.array, lambda v: pd.Series(v, dtype="category")]
)
def test_series_of_labels(series):
    words = np.array(["no", "yes"])[y % 2].tolist()
    assert_array_equal(quick().fit(X, series(words)).predict(X), quick().fit(X, words).predict(X))
    with pytest.raises(ValueError, match="blank or NaN at row 89"):
        quick().fit(X, series([*words[:-1], None]))


def test_a_raw_frame():
    frame = pd.DataFrame({"size": X[:, 0], "colour": np.array(["red", "Green", None])[y]})
    assert KRRClassifierCV().fit(frame, y).score(frame[["colour", "size"]], y) == 1


def test_class_weights_are_row_weights_whose_scale_does_not_matter():
    balanced = quick(class_weight="balanced").fit(X, y).predict_proba(X)
    weights = (30 / np.bincount(y))[y]
    assert_allclose(quick().fit(X, y, weights).predict_proba(X), balanced)
    small = quick().set_params(alphas=[1e-6]).fit(X, y, 1e-6 * weights)
    assert_allclose(small.predict_proba(X), balanced, atol=1e-6)


def test_a_class_of_weight_zero_is_forgotten():
    assert quick().fit(X, y, y != 1).classes_.tolist() == [0, 2]


def test_folds_see_the_classes():
    order = np.argsort(y, kind="stable")
    rows, labels, groups = X[order], y[order], np.arange(90) % 9
    by_number = quick(cv=3).fit(rows, labels).cv_predictions_
    assert_allclose(by_number, quick(cv=StratifiedKFold(3)).fit(rows, labels).cv_predictions_)
    splitter = StratifiedGroupKFold(3)
    expected = quick(cv=list(splitter.split(rows, labels, groups))).fit(rows, labels)
    found = quick(cv=splitter).fit(rows, labels, groups=groups)
    assert_allclose(found.cv_predictions_, expected.cv_predictions_)


def test_a_split_that_hides_a_class_is_refused():
    rows, labels = load_iris(return_X_y=True)
    names = np.array(["setosa", "versicolor", "virginica"])[labels]
    for cv in (KFold(3), KFold(3).split(rows), [(np.arange(60, 140), np.arange(60))]):
        with pytest.raises(ValueError, match=r"hides the class 'setosa'.*stratified"):
            quick(cv=cv).fit(rows, names)
    names[0] = "unique"
    assert quick(cv=3).fit(rows, names).score(rows, names) > 0.9


def test_classes_that_nearly_separate_do_not_overfit_the_scales():
    rows, labels = load_breast_cancer(return_X_y=True)
    splits = list(KFold(3, shuffle=True, random_state=0).split(rows))
    ours, overfitted = (
        sum(
            log_loss(labels[b], model.fit(rows[a], labels[a]).predict_proba(rows[b]))
            for a, b in splits
        )
        for model in (KRRClassifierCV(), KRRClassifierCV(per_feature=True))
    )
    assert ours < 0.85 * overfitted


def test_a_rare_class_is_ranked_as_well_as_by_logistic_regression():
    rng, gaps = np.random.default_rng(0), []
    for rows in rng.normal(size=(4, 5000, 5)):
        labels = rng.random(5000) < expit(1.5 * rows[:, 0] - 4)
        ours, peer = (
            roc_auc_score(
                labels[500:], model.fit(rows[:500], labels[:500]).decision_function(rows[500:])
            )
            for model in (KRRClassifierCV(), LogisticRegression())
        )
        gaps.append(peer - ours)
    assert np.mean(gaps) < 0.015


def test_a_very_rare_class_gets_the_probabilities_of_logistic_regression():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(16_000, 3))
    labels = rng.random(16_000) < expit(1.5 * rows[:, 0] - 7.5)
    ours, peer = (
        model.fit(rows[:8000], labels[:8000]).predict_proba(rows[8000:])[:, 1]
        for model in (KRRClassifierCV("linear"), LogisticRegression())
    )
    assert 0.5 < np.quantile(ours, 0.999) / np.quantile(peer, 0.999) < 2
    assert roc_auc_score(labels[8000:], ours) > roc_auc_score(labels[8000:], peer) - 0.02


def test_validation_rows_calibrate():
    rows, labels, _ = draw(60, seed=1)
    model = quick().fit(X, y, validation=(rows, labels))
    assert_allclose(model.cv_predictions_, model.predict_proba(rows))
    with pytest.raises(ValueError, match="y_val has the class 7 at row 0"):
        model.fit(X, y, validation=(rows, np.full(60, 7)))


@pytest.mark.parametrize(
    ("labels", "params", "message"),
    [
        (X[:, 0], {}, "continuous.*KRRModelCV"),
        (["a"] * 90, {}, "1 class"),
        (["a", np.nan] * 45, {}, "NaN at row 1"),
        (y[1:], {}, "90 rows but y has 89"),
        (np.c_[y, y], {}, "one class for each row"),
        (y, {"class_weight": {"0": 2}}, r"class_weight has \['0'\]"),
        (y, {"class_weight": {0: -1}}, "class_weight must be"),
        (y, {"class_weight": "even"}, "class_weight must be"),
    ],
)
def test_bad_input(labels, params, message):
    with pytest.raises(ValueError, match=message):
        quick(**params).fit(X, labels)


def test_folds_hold_copies_out_together():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(120, 3)), (3, 1)), np.tile(rng.integers(2, size=120), 3)
    held_out = KRRClassifierCV(cv=5).fit(X, y).cv_predictions_.argmax(axis=1)
    assert np.mean(held_out == y) < 0.7  # the labels are noise


def test_a_loaded_classifier_with_weights_for_each_class_fits_again(tmp_path):
    X, y, _ = draw(90)
    kernel = cykrr.RBF(columns=[0]) + cykrr.Linear(columns=[1])
    model = KRRClassifierCV(kernel, alpha_per_target=True, cv=3).fit(X, y)
    model.save(tmp_path / "model.krr")
    again = cykrr.load(tmp_path / "model.krr").fit(X, y)
    assert np.mean(again.predict(X) == model.predict(X)) > 0.8
