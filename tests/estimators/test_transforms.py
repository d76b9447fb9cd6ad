"""`warp`, `target_transform` and `outliers`, against a plain fit to data changed by hand."""

import json

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample
from scipy.sparse import csr_array

from cykrr import KRRModel, load
from cykrr._data.power import Power
from cykrr._data.warp import Warp

X, Y = sample(60, targets=2)
Y[7] = -50, 1e6
NEW = sample(5, seed=1)[0]
WARP = Warp((0, 2), (0.1, -0.5), (0.5, 1.0), (0.5, 1.2), (1.0, 0.6))
ALL = {
    "warp": WARP,
    "target_transform": Power(0, factor=1.1),
    "outliers": {np.int64(7): (-50, 1e6), 8: (0, 0), 900: (1, 1)},
    "standardize": True,
}
KEPT = np.arange(60) != 7

each_method = pytest.mark.parametrize(
    "method", [{}, {"kernel": "linear"}, {"n_centers": 20}, {"n_centers": 80}], ids=str
)


def model_of(method, **params):
    return KRRModel(alpha=0.1, fit_intercept=True, **method, **params)


def by_hand(rows):
    return WARP((rows - X[KEPT].mean(axis=0)) / X[KEPT].std(axis=0))


@each_method
def test_every_method_answers_in_the_callers_units(method):
    model = model_of(method, **ALL).fit(X, Y)
    plain = model_of(method).fit(by_hand(X), np.log(abs(Y)), KEPT)
    assert model.outliers_.tolist() == [7]
    latent, covariance = plain.predict(by_hand(NEW), return_cov=True)
    mean = 1.1 * np.exp(latent)
    assert_allclose(model.predict(NEW), mean, 1e-6)
    assert_allclose(model.predict(csr_array(NEW)), mean, 1e-6)
    assert_allclose(model.loo_predict(), 1.1 * np.exp(plain.loo_predict()), 1e-6)
    assert_allclose(model.predict_std(NEW), mean * plain.predict_std(by_hand(NEW)), 1e-6)
    assert_allclose(model.predict(NEW, return_cov=True)[1], covariance * mean * mean[:, None], 1e-5)
    assert_allclose(model.sample_y(NEW, 3), np.exp(plain.sample_y(by_hand(NEW), 3)), 1e-6)
    steps = [model.predict(NEW + step) - model.predict(NEW - step) for step in 1e-5 * np.eye(3)]
    assert_allclose(model.predict_gradient(NEW), np.stack(steps, -1) / 2e-5, atol=1e-6)
    slopes = model.predict_gradient(X[KEPT]).mean(axis=0)
    assert_allclose(model.effects()["effect"], slopes.T, atol=1e-4)


@each_method
def test_files_and_dask_give_the_same_model(method, tmp_path):
    model = model_of(method, **ALL).fit(X, Y)
    model.save(tmp_path / "model")
    copy = load(tmp_path / "model")
    with np.load(tmp_path / "model") as file:
        assert json.loads(file["header"].tobytes())["version"] == 3
    assert_array_equal(copy.predict(NEW), model.predict(NEW))
    assert copy.outliers_.tolist() == [7]
    assert_array_equal(copy.fit(X, Y).predict(NEW), model.predict(NEW))
    if "n_centers" in method:
        copy.fit(da.from_array(X, (5, 3)), da.from_array(Y, (5, 2)))
        assert copy.outliers_.tolist() == [7]
        assert_allclose(copy.predict(da.from_array(NEW)).compute(), model.predict(NEW), 1e-6)


def test_an_outlier_may_come_with_later_rows():
    params = ALL | {"standardize": False}
    model = KRRModel(**params).fit(X[:5], Y[:5]).partial_fit(X[5:], Y[5:])
    assert model.outliers_.tolist() == [7]
    assert_allclose(model.predict(NEW), KRRModel(**params).fit(X, Y).predict(NEW))


def test_the_gradient_is_0_at_a_ceiling():
    model = KRRModel("linear", 1e-9, target_transform=Power(0, ceiling=100)).fit([[1]], [np.e])
    assert_allclose(model.predict_gradient([[2], [9]]), [[np.e**2], [0]])


def test_intervals_hold_the_effects_on_a_skewed_target():
    ratios = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        rows, noise = rng.normal(size=(300, 2)), 0.8 * rng.normal(size=300)
        power = Power(0, factor=np.exp(noise - noise.mean()).mean())
        model = KRRModel("linear", 0.01, fit_intercept=True, target_transform=power)
        found = model.fit(rows, np.exp(rows[:, 0] + noise)).effects()
        truth = [np.exp(rows[:, 0] + 0.32).mean(), 0]
        ratios.append((found["effect"] - truth) / found["std_error"])
    assert np.all(np.mean(np.abs(ratios) < 1.96, axis=0) >= 0.9)
    assert np.all(np.std(ratios, axis=0) > 0.5)


@pytest.mark.parametrize(
    ("params", "rows", "message"),
    [
        ({"warp": WARP}, csr_array(X), "X is sparse"),
        ({"warp": WARP}, X[:, :2], "the 2 features"),
        ({"warp": WARP, "kernel": "chi2"}, X, "warp does not work"),
        ({"warp": "auto"}, X, "must be a Warp"),
        ({"outliers": [7]}, X, "must be a Mapping"),
        ({"target_transform": Power(0)}, X, "cannot take the target -50"),
    ],
)
def test_refusals(params, rows, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KRRModel(**params).fit(rows, Y)
