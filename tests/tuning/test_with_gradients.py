import numpy as np
import pytest
from numpy.testing import assert_allclose

from cykrr import KRRModel, KRRModelCV
from cykrr.metrics import rmse

UNITS = np.array([1e-3, 1, 1e4])


def simulate(n, seed=0):
    a, b, c = (X := np.random.default_rng(seed).random((n, 3))).T
    y = np.sin(4 * a) * np.exp(b) + c**2
    G = np.c_[4 * np.cos(4 * a) * np.exp(b), np.sin(4 * a) * np.exp(b), 2 * c]
    return X * UNITS, y, G / UNITS


X, Y, G = simulate(20)
X_NEW, Y_NEW, _ = simulate(500, seed=1)


def error(model):
    return rmse(Y_NEW, model.predict(X_NEW))


def test_gradients_cut_the_error_and_the_parameters_give_the_same_model():
    model = KRRModelCV().fit(X, Y, gradients=G)
    assert error(model) < error(KRRModelCV().fit(X, Y)) / 10
    same = KRRModel(**model.best_params_).fit(X, Y, gradients=G)
    assert_allclose(same.predict(X_NEW), model.predict(X_NEW), atol=1e-9)
    assert_allclose(model.cv_predictions_, same.loo_predict(), atol=1e-6)


def test_noisy_gradients_get_a_larger_penalty_than_exact_values():
    noisy = G + np.random.default_rng(0).normal(size=G.shape) / UNITS
    model = KRRModelCV().fit(X, Y, gradients=noisy)
    assert model.best_params_["gradient_alpha"] > 100 * model.alpha_
    assert error(model) < error(KRRModelCV(gradient_alpha=1e-6).fit(X, Y, gradients=noisy)) / 2


def test_directions_blanks_weights_groups_and_grids():
    rng = np.random.default_rng(0)
    J = rng.normal(size=(20, 4, 3)) * UNITS
    along = np.where(rng.random((20, 4)) < 0.2, np.nan, np.matvec(J, G))
    arguments = {"gradients": along, "directions": J, "groups": np.arange(20) // 2}
    assert error(KRRModelCV().fit(X, Y, rng.integers(4, size=20), **arguments)) < 0.02
    grid = KRRModelCV(gammas=[0.01, 0.1, 1], alphas=[1e-8], standardize=True)
    assert error(grid.fit(X, Y, gradients=G)) < 0.05


@pytest.mark.parametrize(
    "params", [{"kernel": "laplacian"}, {"warp": True}, {"n_centers": 5}, {"n_neighbors": 5}]
)
def test_what_does_not_work_with_gradients_is_named(params):
    with pytest.raises(ValueError, match="gradients"):
        KRRModelCV(**params).fit(X, Y, gradients=G)
