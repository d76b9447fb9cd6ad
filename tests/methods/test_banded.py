"""A model with weights for each target must act as one model for each target does."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import cykrr
from cykrr import RBF, KRRModel, Laplacian, Linear
from cykrr.kernels import PerTargetSum

PARTS = [RBF(gamma=0.5, columns=[0, 1]), Linear(columns=[2]), Laplacian() * Linear(columns=[3])]
KERNEL = PerTargetSum(PARTS, [[1, 0, 0], [0.2, 0.8, 0], [1, 0, 0], [0.2, 0.8, 0], [1, 2, 3]])
ALPHAS = [0.1, 0.1, 0.1, 0.5, 0.1]

rng = np.random.default_rng(0)
X, X_NEW = rng.normal(size=(90, 4)), rng.normal(size=(7, 4))
Y = np.sin(X @ rng.normal(size=(4, 5))) + 0.1 * rng.normal(size=(90, 5)) + 3
WEIGHTS = rng.integers(0, 3, 90)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": True, "standardize": True}])
def test_each_target_is_its_own_model(options, weights):
    model = KRRModel(KERNEL, ALPHAS, **options).fit(X, Y, weights)
    found = [
        model.predict(X_NEW),
        model.predict_gradient(X_NEW),
        model.predict_std(X_NEW),
        model.predict(X_NEW, return_cov=True)[1].swapaxes(1, 2),
        model.loo_predict(),
        model.effects()["effect"],
    ]
    for target, alpha in enumerate(ALPHAS):
        alone = KRRModel(KERNEL[target], alpha, **options).fit(X, Y[:, target], weights)
        expected = [
            alone.predict(X_NEW),
            alone.predict_gradient(X_NEW),
            alone.predict_std(X_NEW),
            alone.predict(X_NEW, return_cov=True)[1],
            alone.loo_predict(),
            alone.effects()["effect"],
        ]
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours[:, target], theirs, atol=1e-8)


def test_little_memory_and_sparse_rows_give_the_same_fit():
    rows, y = np.vstack([X, X + 1, X - 1, 2 * X]), np.tile(Y, (4, 1))
    expected = KRRModel(KERNEL, ALPHAS).fit(rows, y).predict(X_NEW)
    small = KRRModel(KERNEL, ALPHAS, max_memory="6MB").fit(rows, y)
    assert_allclose(small.predict(X_NEW), expected, atol=1e-8)
    sparse = KRRModel(KERNEL, ALPHAS).fit(csr_array(rows), y)
    assert_allclose(sparse.predict(csr_array(X_NEW)), expected, atol=1e-8)


def test_partial_fit_is_a_fresh_fit():
    model = KRRModel(KERNEL, 0.1).fit(X[:60], Y[:60])
    model.partial_fit(X[60:80], Y[60:80]).partial_fit(X[80:], Y[80:])
    assert_allclose(model.predict(X_NEW), KRRModel(KERNEL, 0.1).fit(X, Y).predict(X_NEW))


def test_a_file_and_a_pickle_hold_the_model(tmp_path):
    model = KRRModel(KERNEL, ALPHAS, fit_intercept=True).fit(X, Y)
    model.save(tmp_path / "model")
    for copy in (cykrr.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.kernel == KERNEL
        assert_array_equal(copy.predict(X_NEW), model.predict(X_NEW))
        assert_allclose(copy.predict_interval(X_NEW), model.predict_interval(X_NEW))


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: KRRModel(KERNEL).fit(X, Y[:, :2]), "weights for 5 targets, but y has 2"),
        (lambda: KRRModel(KERNEL, n_centers=9).fit(X, Y), "each target has its own kernel"),
        (lambda: KRRModel(KERNEL).fit(X, Y).most_uncertain(X, 2), "each target has its own"),
        (lambda: PerTargetSum(PARTS, [1, 2, 3]), "a row for each target"),
        (lambda: PerTargetSum(PARTS, [[1, 2, -3]]), "at least 0"),
        (lambda: KERNEL(X), r"kernel\[target\]"),
        (lambda: KERNEL + RBF(), "cannot be combined"),
        (lambda: RBF() * KERNEL, "cannot be combined"),
    ],
)
def test_refusals(act, message):
    with pytest.raises((TypeError, ValueError), match=message):
        act()
