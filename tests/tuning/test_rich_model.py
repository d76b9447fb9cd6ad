"""Warps, powers and wrong targets, judged on rows that the model never saw."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cykrr
from cykrr import KRRModel, KRRModelCV, Power, Tanimoto
from cykrr.metrics import rmse

pytestmark = pytest.mark.filterwarnings("error")

N = 400
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(N + 2000, 3)), RNG.normal(size=N + 2000)
F = np.sin(X[:, 0]) + X[:, 1]


def error(rows, y, truth, **params):
    return rmse(truth[N:], KRRModelCV(**params).fit(rows[:N], y[:N]).predict(rows[N:]))


def test_skewed_features_are_warped():
    rows, y = np.exp(2 * X), F + 0.1 * NOISE
    assert error(rows, y, F) < 0.9 * error(rows, y, F, warp=False)


def test_plain_data_gets_the_plain_model():
    chosen = KRRModelCV().fit(X[:N], (F + 0.3 * NOISE)[:N])
    assert not {"warp", "target_transform", "outliers"} & chosen.best_params_.keys()
    assert not hasattr(chosen, "kernel_weights_")


def test_a_smooth_and_a_rough_part_beat_either_alone():
    truth = 3 * np.sin(X[:, 0] + X[:, 1]) + (X[:, 2] > 0)
    y = truth + 0.05 * NOISE
    assert error(X, y, truth) < 0.8 * error(X, y, truth, kernel=["laplacian", "matern", "rbf"])


def test_skewed_targets_are_transformed_and_predictions_stay_means():
    y, mean = np.exp(F + 0.4 * NOISE), np.exp(F + 0.4**2 / 2)
    model = KRRModelCV().fit(X[:N], y[:N])
    assert error(X, y, mean) < 0.8 * error(X, y, mean, target_transform=False)
    assert model.predict(X[N:]).mean() == pytest.approx(y[N:].mean(), rel=0.05)
    assert model.cv_results_["rmse"].min() == pytest.approx(rmse(y[:N], model.cv_predictions_))
    assert 0 <= model.predict([[0, 50, 0]])[0] < 100 * y.max()
    medians = KRRModelCV(scoring="mae").fit(X[:N], y[:N]).predict(X[N:])
    assert np.mean(y[N:] < medians) == pytest.approx(0.5, abs=0.05)


def test_targets_that_pile_up_at_0_get_no_negative_prediction():
    model = KRRModelCV().fit(X[:N], np.maximum(F + 0.3 * NOISE, 0)[:N])
    assert model.predict(X[N:]).min() == model.predict_interval(X[N:])[0].min() == 0


@pytest.mark.parametrize(
    ("clean", "spoil"),
    [(np.exp(F / 2 + 0.2 * NOISE), lambda y: 100 * y), (F + 0.2 * NOISE, lambda y: -9999)],
)
def test_wrong_targets_are_named_and_do_not_bend_the_fit(clean, spoil, tmp_path):
    y, wrong = clean[:N].copy(), [3, 150, 399]
    y[wrong] = spoil(y[wrong])
    with pytest.warns(UserWarning, match=r"left out 3 of the rows.*\[3, 150, 399\]"):
        model = KRRModelCV().fit(X[:N], y)
    assert model.outliers_.tolist() == wrong
    assert rmse(clean[N:], model.predict(X[N:])) < 1.05 * error(X, clean, clean)
    model.save(tmp_path / "model")
    for same in (KRRModel(**model.best_params_).fit(X[:N], y), cykrr.load(tmp_path / "model")):
        assert_allclose(same.predict(X[N:]), model.predict(X[N:]), atol=1e-9)
    assert not len(KRRModelCV(outliers=False).fit(X[:N], y).outliers_)


IS_RARE = np.arange(len(X)) % 130 == 0
TAILS = np.exp(2 * X)


@pytest.mark.parametrize(
    ("rows", "y"),
    [
        (X, F + 0.1 * RNG.standard_cauchy(len(X))),
        (X, RNG.pareto(1.2, len(X))),
        (X, IS_RARE * 1.0),
        (np.c_[X, IS_RARE], F + 50 * IS_RARE + 0.2 * NOISE),
        (TAILS, TAILS @ [1, -2, 3] + NOISE),
    ],
    ids=["heavy noise", "heavy tail", "rare flag", "rare effect", "far rows"],
)
def test_large_values_that_are_real_are_left_alone(rows, y):
    assert not len(KRRModelCV().fit(rows[: 2 * N], y[: 2 * N]).outliers_)


def test_a_given_kernel_turns_all_three_off_unless_they_are_asked_for():
    rows, y = np.exp(X[:150]), np.exp(F[:150])
    assert not {"warp", "target_transform"} & KRRModelCV("rbf").fit(rows, y).best_params_.keys()
    asked = KRRModelCV("linear", target_transform=True).fit(X[:150], np.exp(X[:150, 0] / 2))
    assert asked.best_params_["target_transform"].exponent == 0
    given = KRRModelCV("rbf", target_transform=Power(0.25), warp=True).fit(rows, y).best_params_
    assert (given["target_transform"].exponent, "warp" in given) == (0.25, True)


def test_fingerprints_get_the_tanimoto_kernel():
    rng = np.random.default_rng(0)
    bits = rng.random((300, 2100)) < rng.uniform(0.2, 2, (300, 1)) * rng.beta(0.1, 5, 2100)
    y = np.linalg.cholesky(Tanimoto()(bits) + 1e-4 * np.eye(300)) @ rng.normal(size=300)
    assert KRRModelCV().fit(bits, y).kernel_ == Tanimoto()
