"""Linear and Nyström fits where a plain formula would lose its digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from cykrr import KRRModel, KRRModelCV, LinAlgError


def lone_dummies():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(60, 3)), np.eye(60, 2)]
    return X, 1e6 + X[:, 0] + rng.normal(size=60)


@pytest.mark.parametrize("groups", [None, np.arange(60) // 2])
def test_holding_out_a_row_that_alone_determines_a_slope(groups):
    X, y = lone_dummies()
    model = KRRModel("linear", 1e-11, fit_intercept=True)
    tuned = KRRModelCV("linear", alphas=[1e-11], fit_intercept=True).fit(X, y, groups=groups)
    held = np.arange(60) < (1 if groups is None else 2)
    expected = model.fit(X[~held], y[~held]).predict(X[held])
    assert_allclose(tuned.cv_predictions_[held], expected, 0, 1e-6)
    if groups is None:
        assert_allclose(model.fit(X, y).loo_predict()[held], expected, 0, 1e-6)


def test_with_no_ridge_that_is_singular():
    with pytest.raises(LinAlgError, match="row 0 alone determines a slope"):
        KRRModel("linear", 0).fit(*lone_dummies()).loo_predict()


@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_wide_standardised_fit_ignores_the_mean_of_y(offset):
    rng = np.random.default_rng(0)
    X, y, Z = rng.normal(size=(50, 200)), rng.normal(size=50), rng.normal(size=(5, 200))
    mean, deviation = X.mean(axis=0), X.std(axis=0)
    U, s, Vt = (part for part in np.linalg.svd((X - mean) / deviation, full_matrices=False))
    expected = (Z - mean) / deviation @ Vt.T @ (s / (s**2 + 1e-6) * (U.T @ (y - y.mean())))
    model = KRRModel("linear", 1e-6, standardize=True).fit(X + offset, y + 1e4)
    assert_allclose(model.predict(Z + offset), expected, 0, 1e-7)
    assert_allclose(1e-6 * model.dual_coef_, y + 1e4 - model.predict(X + offset))


def test_leaving_out_a_sparse_row_when_features_nearly_match_the_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(31, 30)) * (rng.random((31, 30)) < 0.3), rng.normal(size=31)
    X[0, 0] = 1e4  # a leverage of nearly 1, so the row is left out by a refit
    model = KRRModel("linear", 1e-3, fit_intercept=True)
    refits = [model.fit(np.delete(X, i, 0), np.delete(y, i)).predict(X[i]) for i in range(31)]
    assert_allclose(model.fit(csr_array(X), y).loo_predict(), refits, rtol=1e-6, atol=1e-6)
