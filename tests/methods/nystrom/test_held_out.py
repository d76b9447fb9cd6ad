"""Leave-one-out, deviations and intervals."""

import numpy as np
import pytest
from methods.nystrom.reference import make_rows, nystrom
from numpy.testing import assert_allclose

from cykrr import RBF, KRRModel, Linear, Polynomial
from cykrr._methods.state import KEPT_NUMBERS

X, Y = make_rows(60, targets=2)
QUERIES = make_rows(10, seed=1)[0]
WEIGHTS = np.random.default_rng(2).integers(0, 4, len(X)).astype(float)
KERNEL = RBF(gamma=0.5)

either_way = pytest.mark.parametrize("intercept", [False, True])


@either_way
@pytest.mark.parametrize("kernel", [KERNEL, Linear()])
def test_leave_one_out_equals_refits_on_the_same_centres(kernel, intercept):
    model = KRRModel(kernel, 0.1, n_centers=15, fit_intercept=intercept).fit(X, Y, WEIGHTS)
    expected = [
        nystrom(kernel, model.X_fit_, X, Y, 0.1, X[[i]], WEIGHTS * others, intercept)[0]
        for i, others in enumerate(1 - np.eye(len(X)))
    ]
    assert_allclose(model.loo_predict(), expected, atol=1e-9)


@either_way
@pytest.mark.parametrize("noise", [False, True])
def test_centres_that_span_the_kernel_give_the_exact_uncertainty(intercept, noise):
    exact = KRRModel(Polynomial(2), [0.1, 1], fit_intercept=intercept).fit(X, Y, WEIGHTS)
    model = KRRModel(**exact.get_params() | {"n_centers": 20}).fit(X, Y, WEIGHTS)
    assert_allclose(model.predict_std(QUERIES, noise), exact.predict_std(QUERIES, noise), 1e-6)


@pytest.mark.parametrize(("alpha", "count"), [(0, 10), (1e-6, 30), (0.1, 100)])
def test_intervals_cover_and_widen_far_from_the_centres(alpha, count):
    rows, y = make_rows(4000)
    model = KRRModel(KERNEL, alpha, n_centers=count, fit_intercept=True).fit(rows[::2], y[::2])
    low, high = model.predict_interval(rows[1::2])
    assert 0.87 < np.mean((low < y[1::2]) & (y[1::2] < high)) < 0.94
    deviation = model.predict_std(rows[1::2])
    assert 0.8 < np.mean(deviation**2) / np.mean((model.predict(rows[1::2]) - y[1::2]) ** 2) < 1.6
    assert model.predict_std([50, 50, 50]) > np.quantile(deviation, 0.9)


def test_rows_past_the_limit_are_not_kept():
    model = KRRModel(n_centers=3).fit(*make_rows(KEPT_NUMBERS // 4 + 1))
    for call in (
        model.loo_predict,
        lambda: model.predict_std(QUERIES),
    ):
        with pytest.raises(ValueError, match="at most 1,000,000 numbers"):
            call()
