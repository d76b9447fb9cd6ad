"""Learning the weights and open scales of sums and products, shared or for each target."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.model_selection import KFold, RepeatedKFold, TimeSeriesSplit

import cykrr
from cykrr import RBF, Kernel, KRRModel, KRRModelCV, Linear, Matern, Sigmoid
from cykrr._data.problem import read_problem
from cykrr._methods.state import FeatureSpace, Settings
from cykrr._runtime.run import Run
from cykrr._tuning import search
from cykrr._tuning.banded import search as banded
from cykrr._tuning.banded.errors import Sample
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.folds import read_plan

BANDS = [range(4), range(4, 34), range(34, 134)]
LINEAR_BANDS = sum(Linear(columns=band) for band in BANDS)
SEMILINEAR = RBF(columns=[0]) + Linear(columns=[1, 2])


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def recordings(n, targets, seed=0):
    """Target i follows band i % 3."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, 134)), 0.5 * rng.normal(size=(n, targets))
    for target in range(targets):
        band = BANDS[target % 3]
        y[:, target] += X[:, band] @ rng.normal(size=len(band)) / len(band) ** 0.5
    return X, y


def semilinear(n, seed=0, noise=0.1):
    """Raw features, the function, and three noisy targets that weigh its terms differently."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 3))
    f = np.column_stack([np.sin(4 * X[:, 0]), X[:, 1] - X[:, 2]]) @ [[1, 1, 0], [1, 0, 1]] + 20
    return X * [1e-3, 1, 1e4] + [0, 2000, 0], f, f + noise * rng.normal(size=f.shape)


def splits(name, n):
    """The arguments of the search, and the same folds as (train, test) pairs."""
    rows, groups = np.arange(n), np.arange(n) % 11
    if name == "rows":
        return None, None, list(KFold(n).split(rows))
    if name == "groups":
        return None, groups, [(rows[groups != each], rows[groups == each]) for each in range(11)]
    cv = {
        "folds": KFold(3),
        "time": TimeSeriesSplit(3),
        "repeated": RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
    }[name]
    return cv, None, list(cv.split(rows))


def refitted_residuals(params, X, y, weights, pairs):
    fits = (KRRModel(**params).fit(X[a], y[a], weights[a]).predict(X[b]) for a, b in pairs)
    held = np.concatenate([test for _, test in pairs])
    return y[held] - np.concatenate(list(fits)), weights[held]


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("name", ["rows", "groups", "folds", "time"])
def test_derivatives_are_those_of_the_residuals(name, intercept):
    rng = np.random.default_rng(1)
    X, y = recordings(420 if name == "folds" else 50, 2)
    problem = read_problem(X, y, rng.uniform(0.5, 2, len(y)))
    cv, groups, _ = splits(name, len(y))
    plan = read_plan(cv, groups, None, None, problem)
    with Run() as run:
        whole = CrossValidation(problem, plan, Settings(intercept, False, "auto", None), run)
        sample = Sample(whole, len(y), FeatureSpace(LINEAR_BANDS, None))
        parts = [sample.matrix(part).values for part in LINEAR_BANDS.parts]
        K, targets = 30 * sum(parts), np.arange(2)
        found = sample.errors(K, targets, parts)
        moved = [sample.errors(K + 1e-5 * part, targets).residuals for part in parts]
    J = (np.array(moved) - found.residuals).swapaxes(0, 1) / 1e-5
    assert_allclose(found.gradient, np.vecdot(J, found.residuals[:, None]), rtol=1e-3, atol=1e-5)
    assert_allclose(found.curvature, J @ J.mT, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("name", ["rows", "groups", "folds", "time", "repeated"])
def test_scores_are_those_of_refits(name, per_target):
    X, _, y = semilinear(44)
    weights = np.random.default_rng(0).uniform(0.5, 3, 44)
    cv, groups, pairs = splits(name, 44)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    model = KRRModelCV(SEMILINEAR, cv=cv, alpha_per_target=per_target, standardize=False)
    model.fit(X, y, weights, groups=groups)
    residuals, shares = refitted_residuals(model.best_params_, X, y, weights, pairs)
    expected = np.sqrt(np.average(residuals**2, weights=shares, axis=0).mean())
    assert np.abs(model.cv_results_["rmse"] / expected - 1).min() < 1e-6
    assert expected < model.best_error_ < 1.2 * expected
    again = KRRModel(**model.best_params_).fit(X, y, weights)
    assert_allclose(again.predict(X), model.predict(X), rtol=1e-9)
    trained = np.sqrt(np.average((y - model.predict(X)) ** 2, weights=weights, axis=0).mean())
    assert np.abs(model.cv_results_["train_rmse"] / trained - 1).min() < 1e-6


@pytest.mark.parametrize("per_target", [False, True])
def test_validation_rows_and_rows_of_no_weight(per_target):
    X, _, y = semilinear(200)
    weights = np.arange(120) % 4
    spoilt = np.where(weights[:, None], y[:120], 1e6)
    model = KRRModelCV(SEMILINEAR, alpha_per_target=per_target)
    model.fit(X[:120], spoilt, weights, validation=(X[120:], y[120:]))
    assert_allclose(model.cv_predictions_, model.predict(X[120:]), atol=1e-6)
    assert rmse(model.cv_predictions_, y[120:]) < 0.13
    model.fit(X[:120], spoilt, weights)
    assert_allclose(model.cv_predictions_, model.loo_predict(), atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_raw_features_get_their_weights_and_scale(seed):
    X, f, y = semilinear(1200, seed)
    model = KRRModelCV(SEMILINEAR).fit(X[:200], y[:200, 0])
    assert rmse(model.predict(X[200:]), f[200:, 0]) < 0.05
    assert model.kernel_weights_.shape == (2,)
    assert model.kernel_weights_.sum() == pytest.approx(1)
    low, high = model.predict_interval(X[200:])
    assert 0.84 < np.mean((low < y[200:, 0]) & (y[200:, 0] < high)) < 0.97


def test_no_nearby_weight_or_scale_is_much_better():
    X, _, y = semilinear(150)
    model = KRRModelCV(SEMILINEAR).fit(X, y[:, 0])
    (first, second), (rbf, linear) = model.kernel_weights_, model.kernel_.parts
    least = rmse(model.cv_predictions_, y[:, 0])
    for a, b, c in np.vstack([3 ** np.eye(3), 3 ** -np.eye(3)]):
        kernel = a * first * RBF(gamma=c * rbf.gamma, columns=[0]) + b * second * linear
        other = KRRModel(**model.best_params_ | {"kernel": kernel}).fit(X, y[:, 0])
        assert rmse(other.loo_predict(), y[:, 0]) > 0.985 * least


def test_each_target_finds_its_band():
    X, y = recordings(700, 90)
    model = KRRModelCV(LINEAR_BANDS, cv=5, alpha_per_target=True).fit(X[:200], y[:200])
    variances = model.kernel_weights_ * [len(band) for band in BANDS]
    assert_array_equal(variances.argmax(axis=1), np.arange(90) % 3)
    assert model.alpha_.shape == (90,)
    ideal = np.empty_like(y[200:])
    for first, band in enumerate(BANDS):
        alone = KRRModel(Linear(columns=band), 0.25 * len(band), fit_intercept=True)
        ideal[:, first::3] = alone.fit(X[:200], y[:200, first::3]).predict(X[200:])
    error = rmse(model.predict(X[200:]), y[200:])
    assert error < 1.015 * rmse(ideal, y[200:])
    low, high = model.predict_interval(X[200:])
    assert 0.88 < np.mean((low < y[200:]) & (y[200:] < high)) < 0.95


def test_targets_of_very_different_noise_and_size():
    X, f, _ = semilinear(500)
    noise = np.random.default_rng(0).normal(size=f.shape) * [1, 1e-2, 1e-4]
    sizes = np.array([1e-100, 1, 1e100])
    y = np.column_stack([(f + noise) * sizes, np.full(500, 7.0)])
    model = KRRModelCV(SEMILINEAR, alpha_per_target=True).fit(X[:250], y[:250])
    predicted = model.predict(X[250:])
    assert ((predicted[:, :3] / sizes - f[250:]).std(axis=0) < [0.5, 2e-2, 2e-4]).all()
    assert_allclose(predicted[:, 3], 7)


@pytest.mark.parametrize("per_target", [False, True])
def test_a_grid_of_alphas_is_kept_to(per_target):
    X, y = recordings(100, 9)
    grid = np.logspace(-3, 4, 8)
    model = KRRModelCV(LINEAR_BANDS, alphas=grid, alpha_per_target=per_target).fit(X, y)
    assert np.isin(model.alpha_, grid).all()
    assert_allclose(model.kernel_weights_.sum(axis=-1), 1)
    assert_allclose(model.cv_predictions_, model.loo_predict(), atol=1e-7)


@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("cv", [None, 3])
def test_many_rows_are_sampled_and_then_all_scored(cv, per_target, monkeypatch):
    monkeypatch.setattr(banded, "TARGET_ROWS", (120, 120))
    monkeypatch.setattr(search, "WALK_ROWS", 120)
    X, f, y = semilinear(300)
    model = KRRModelCV(SEMILINEAR, cv=cv, alpha_per_target=per_target).fit(X, y)
    assert rmse(model.predict(X), f) < 0.04
    assert 0.09 < rmse(model.cv_predictions_, y) < 0.115
    if cv is None:
        assert_allclose(model.cv_predictions_, model.loo_predict(), atol=1e-6)


@pytest.mark.parametrize("per_target", [False, True])
def test_the_search_keeps_to_max_memory(per_target):
    X, f, y = semilinear(900)
    model = KRRModelCV(SEMILINEAR, alpha_per_target=per_target, max_memory="20MB")
    model.fit(X[:30], y[:30])  # imports what it needs
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert rmse(model.predict(X), f) < 0.03


def test_a_product_learns_its_scales_and_keeps_its_origin():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 4, (600, 2))
    f = np.sin(3 * X[:, 0]) * X[:, 1]
    y = f + 0.1 * rng.normal(size=600)
    model = KRRModelCV(Matern(2.5, columns=[0]) * Linear(columns=[1])).fit(X[:200], y[:200])
    assert rmse(model.predict(X[200:]), f[200:]) < 0.06
    assert not hasattr(model, "kernel_weights_")


def test_given_scales_and_functions_keep_the_units_of_x():
    class Periodic(Kernel):
        def __call__(self, X, Z):
            return np.exp(-2 * np.sin(np.pi * (X - Z.T)) ** 2)

    rng = np.random.default_rng(0)
    X = np.sort(rng.uniform(0, 20, (200, 1)), axis=0)
    f = np.sin(2 * np.pi * X[:, 0]) + X[:, 0] / 5
    y = f + 0.1 * rng.normal(size=200)
    model = KRRModelCV(Periodic() + Linear() + RBF(gamma=50)).fit(X[:150], y[:150])
    assert model.kernel_.parts[2] == RBF(gamma=50)
    assert rmse(model.predict(X[150:]), f[150:]) < 0.08


def test_names_sparse_rows_centres_and_rivals():
    X, f, y = semilinear(200)
    expected = KRRModelCV(SEMILINEAR).fit(X, y).predict(X)
    frame = pd.DataFrame(X, columns=["t", "a", "b"])
    named = KRRModelCV(RBF(columns=["t"]) + Linear(columns=["a", "b"])).fit(frame, y)
    assert_allclose(named.predict(frame), expected)
    assert_allclose(KRRModelCV([Linear(), SEMILINEAR]).fit(X, y).predict(X), expected, atol=0.03)
    assert rmse(KRRModelCV(SEMILINEAR, n_centers=60).fit(X, y).predict(X), f) < 0.05
    Z = csr_array((X - X.mean(axis=0)) / X.std(axis=0))
    assert rmse(KRRModelCV(SEMILINEAR, alpha_per_target=True).fit(Z, y).predict(Z), f) < 0.05


@pytest.mark.parametrize("per_target", [False, True])
def test_constant_and_indefinite_parts(per_target):
    X, f, y = semilinear(150)
    X = np.column_stack([X, np.full(150, 3.0)])
    model = KRRModelCV(SEMILINEAR + RBF(columns=[3]) + Sigmoid(), alpha_per_target=per_target)
    assert rmse(model.fit(X, y).predict(X), f) < 0.06
    assert not model.kernel_weights_[..., 2].any()
    idle = KRRModelCV(RBF(columns=[3]) + Linear(columns=[3]), alpha_per_target=per_target)
    assert_allclose(idle.fit(X, y).predict(X[:1])[0], y.mean(axis=0))


def test_a_tuned_model_is_saved_and_pickled(tmp_path):
    X, _, y = semilinear(80)
    model = KRRModelCV(SEMILINEAR, alpha_per_target=True).fit(X, y)
    model.save(tmp_path / "model")
    for copy in (cykrr.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.kernel_.weights, model.kernel_weights_)
        assert_allclose(copy.predict_interval(X), model.predict_interval(X))


def test_refusals():
    X, _, y = semilinear(40)
    with pytest.raises(ValueError, match="does not work with n_centers"):
        KRRModelCV(SEMILINEAR, alpha_per_target=True, n_centers=10).fit(X, y)
    with pytest.raises(MemoryError, match="fewer targets"):
        KRRModelCV(SEMILINEAR, alpha_per_target=True, max_memory="2MB").fit(X, np.tile(y, 500))
    with pytest.raises(ValueError, match="would ignore gammas"):
        KRRModelCV(SEMILINEAR, gammas=[1, 2]).fit(X, y)
    found = KRRModelCV(SEMILINEAR, alpha_per_target=True).fit(X, y).kernel_
    with pytest.raises(TypeError, match=r"sum\(kernel.parts\)"):
        KRRModelCV(found).fit(X, y)


def test_a_row_of_no_weight_is_predicted_without_its_group():
    X, _, y = semilinear(60)
    weights, groups = np.arange(60) % 5, np.arange(60) // 6
    model = KRRModelCV(RBF(columns=[1]) + Linear(), alpha_per_target=True, standardize=False)
    X = X[:, [1, 0]] * [1, 1e3] - [2000, 0]
    model.fit(X, y, weights, groups=groups)
    without = KRRModel(**model.best_params_).fit(X[6:], y[6:], weights[6:])
    assert_allclose(model.cv_predictions_[:6], without.predict(X[:6]))


def test_weights_per_target_plot_as_one_point():
    X, _, y = semilinear(60)
    model = KRRModelCV(SEMILINEAR, alpha_per_target=True).fit(X, y)
    assert_array_equal(model._surface()[0]["rmse"], model.cv_results_["rmse"])
