"""Features compose: each combination against brute force, and against scikit-learn."""

from contextlib import nullcontext, suppress
from itertools import product

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import KERNELS, gram, sample
from scipy.sparse import csr_array
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge

from cykrr import RBF, KRRModel, Laplacian, LinAlgError, Linear, Matern

BOTH = (False, True)
N, COVERAGE = 14, 0.8
WEIGHTS = np.r_[0, np.linspace(0.2, 3, N - 2), 0]
PER_FEATURE = [kind(gamma=[0.2, 1, 0]) for kind in (RBF, Laplacian, Matern)]


def assert_close(found, expected, tolerance=1e-8):
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def brute_force(kernel, X, y, weights, alpha, intercept, Z):
    """What each method should return for one target, by a refit without each row."""
    fits = [
        reference.solve(kernel, X, y, weights * (np.arange(len(X)) != i), alpha, intercept, X[[i]])
        for i in range(len(X))
    ]
    held, held_variance = (np.concatenate([fit[part] for fit in fits]) for part in (0, 1))
    mean, variance, signal = reference.solve(kernel, X, y, weights, alpha, intercept, Z)
    if not kernel.definite:
        return {"predict": mean, "loo": held}
    noise = np.median(alpha / weights[weights > 0])
    scores = np.sort((abs(y - held) / np.sqrt(held_variance + noise))[weights > 0])
    half = scores[int(np.ceil(COVERAGE * (len(scores) + 1) - 1e-9)) - 1] * np.sqrt(variance + noise)
    return {
        "predict": mean,
        "loo": held,
        "std": np.sqrt(signal * (variance + noise)),
        "function std": np.sqrt(signal * variance),
    } | ({} if kernel._is_linear else {"interval": np.array([mean - half, mean + half])})


METHODS = {
    "predict": KRRModel.predict,
    "loo": lambda model, _: model.loo_predict(),
    "std": KRRModel.predict_std,
    "function std": lambda model, Z: model.predict_std(Z, noise=False),
    "interval": lambda model, Z: np.array(model.predict_interval(Z, COVERAGE)),
}


def check(kernel, X, y, weights, alpha, intercept, standardize, solvers, rows=np.asarray):
    Z, w = X[:4] * 1.3 + 0.05, np.ones(len(X)) if weights is None else weights
    scale = reference.standardizer(X, w) if standardize else np.asarray
    columns = [
        brute_force(kernel, scale(X), column, w, each, intercept, scale(Z))
        for column, each in zip(np.atleast_2d(y.T), np.atleast_1d(alpha), strict=True)
    ]
    for solver in solvers:
        model = KRRModel(
            kernel, alpha, fit_intercept=intercept, standardize=standardize, solver=solver
        ).fit(rows(X), y, weights)
        for name in columns[0]:
            expected = np.stack([column[name] for column in columns], axis=-1)
            assert_close(
                METHODS[name](model, rows(Z)), expected[..., 0] if y.ndim == 1 else expected
            )

        steps = 1e-6 * np.eye(X.shape[1])
        slopes = [(model.predict(Z + step) - model.predict(Z - step)) / 2e-6 for step in steps]
        assert_close(model.predict_gradient(rows(Z)), np.stack(slopes, axis=-1), 1e-5)


@pytest.mark.parametrize("intercept", BOTH, ids=["", "intercept"])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["", "weights"])
@pytest.mark.parametrize("kernel", KERNELS + PER_FEATURE, ids=repr)
def test_against_brute_force(kernel, weights, intercept):
    solvers = ["auto", "lu"] + [
        "cholesky",
        "mixed_cg",
        "lowrank_cg",
        "vecchia_cg",
    ] * kernel.definite
    scalings = [False] if "chi2" in kernel.name else BOTH
    for standardize, (targets, alpha) in product(scalings, [(None, 0.3), (3, [0.3, 0.05, 0.3])]):
        X, y = sample(N, targets=targets)
        check(kernel, X, y, weights, alpha, intercept, standardize, solvers)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("intercept", BOTH, ids=["", "intercept"])
@pytest.mark.parametrize("features", [3, 40])
@pytest.mark.parametrize("kernel", [RBF(gamma=0.02), *KERNELS[5:8]], ids=repr)
def test_sparse_rows_in_batches(kernel, features, intercept):
    X, y = sample(N, features)
    X *= (np.arange(features) + np.arange(N)[:, None]) % (features // 4 + 2) == 0
    check(kernel, X, y, WEIGHTS, 0.3, intercept, kernel.name == "rbf", ["auto"], csr_array)


@given(
    kernel=st.sampled_from(KERNELS[:8]),
    n=st.integers(7, 20),
    features=st.integers(2, 24),
    alpha=st.floats(0.01, 100),
    flags=st.tuples(st.booleans(), st.booleans()),
    seed=st.integers(0, 1000),
)
def test_random_problems(kernel, n, features, alpha, flags, seed):
    X, y = sample(n, features, seed=seed)
    weights = np.random.default_rng(seed).permutation(np.r_[0, np.geomspace(0.01, 10, n - 1)])
    check(kernel, X, y, weights, alpha, *flags, ["auto"])


@given(kernel=st.sampled_from(KERNELS[:8]), seed=st.integers(0, 1000))
def test_a_weight_is_a_count(kernel, seed):
    X, y = sample(seed=seed)
    counts = np.random.default_rng(seed).integers(0, 4, len(X))
    model = KRRModel(kernel, 0.1, fit_intercept=True, standardize=True)
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X)
    assert_close(model.fit(X, y, counts).predict(X), repeated)


@pytest.mark.parametrize(
    "solver", ["auto", "lu", "cholesky", "mixed_cg", "lowrank_cg", "vecchia_cg"]
)
@pytest.mark.parametrize("intercept", BOTH, ids=["", "intercept"])
def test_precomputed_and_callable_kernels(intercept, solver):
    (X, y), kernel = sample(10 * N, targets=2), RBF(gamma=0.7)

    def fit(kernel, rows):
        model = KRRModel(kernel, [0.1, 1], fit_intercept=intercept, solver=solver)
        return model.fit(rows, y, np.tile(WEIGHTS, 10))

    expected, function = fit(kernel, X), fit(lambda A, B: gram(kernel, A, B), X)
    for method in METHODS.values():
        assert_close(method(function, X + 0.1), method(expected, X + 0.1))
    for rows in (np.asarray, csr_array):
        precomputed = fit("precomputed", rows(kernel(X)))
        assert_close(precomputed.predict(rows(kernel(X + 0.1, X))), expected.predict(X + 0.1))
        assert_close(precomputed.loo_predict(), expected.loo_predict())


@pytest.mark.parametrize("name", ["rbf", "laplacian", "poly", "linear", "cosine"])
def test_against_kernel_ridge(name):
    X, y = sample(N, targets=2)
    ours = KRRModel(name, [0.1, 2]).fit(X, y, WEIGHTS)
    theirs = KernelRidge([0.1, 2], kernel=name).fit(X, y, WEIGHTS)
    assert_close(ours.dual_coef_, theirs.dual_coef_)
    assert ours.score(X + 0.1, y) == pytest.approx(theirs.score(X + 0.1, y))


@pytest.mark.parametrize("rows", [np.asarray, csr_array])
@pytest.mark.parametrize("intercept", BOTH, ids=["", "intercept"])
@pytest.mark.parametrize(("n", "features", "density"), [(50, 4, 1), (9, 30, 1), (400, 60, 0.01)])
def test_against_ridge(n, features, density, intercept, rows):
    X, y = sample(n, features, targets=2)
    X *= np.random.default_rng(1).random(X.shape) < density
    ours = KRRModel(Linear(), [0.1, 2], fit_intercept=intercept).fit(rows(X), y, np.arange(n))
    theirs = Ridge(np.array([0.1, 2]), fit_intercept=intercept).fit(X, y, np.arange(n))
    assert_close(ours.predict(rows(X + 1)), theirs.predict(X + 1))
    assert_close(X.T @ ours.dual_coef_, theirs.coef_.T)
    assert_close(ours.intercept_, theirs.intercept_ + np.zeros(2))


@pytest.mark.parametrize("alpha", [0, 1e-10, 1])
def test_wide_ridge_with_an_intercept_needs_no_penalty(alpha):
    X, y = sample(N, 40)
    X *= 1e7  # beside which any of these penalties is nothing
    ours, theirs = KRRModel("linear", alpha, fit_intercept=True), Ridge(1e3, solver="svd")
    expected = theirs.fit(X[1:], y[1:]).predict(X[:1])
    assert_close(ours.fit(X[1:], y[1:]).predict(X[:1]), expected)
    assert_close(ours.fit(X, y).loo_predict()[:1], expected)


@pytest.mark.parametrize("offset", [1e4, 1e6, 1e7, 1e8, 1.7e9])
@pytest.mark.parametrize("seed", range(4))
def test_ridge_on_features_that_share_an_offset_is_right_or_refused(offset, seed):
    X, y = sample(200, 4, seed=seed)
    X += offset
    expected = Ridge(fit_intercept=False, solver="svd").fit(X, y).predict(X)
    with suppress(LinAlgError) if offset > 1e6 else nullcontext():
        assert_close(KRRModel("linear").fit(X, y).predict(X), expected, 1e-6)


def test_no_penalty_is_least_squares():
    X, y = sample()
    ours, theirs = KRRModel("linear", 0, fit_intercept=True).fit(X, y), LinearRegression().fit(X, y)
    assert_close(ours.predict(X), theirs.predict(X))
    assert_close(X.T @ ours.dual_coef_, theirs.coef_)
    nearly = KRRModel("linear", 1e-10, fit_intercept=True).fit(X, y)
    assert_close(ours.predict_std(X), nearly.predict_std(X))


def test_against_a_gaussian_process():
    X, y = sample()
    ours = KRRModel(Matern(2.5, lengthscale=[1, 2, 3]), 0.05).fit(X, y)
    signal = y @ ours.dual_coef_ / len(y)
    prior = signal * gp.Matern([1, 2, 3], nu=2.5)
    theirs = GaussianProcessRegressor(prior, alpha=0.05 * signal, optimizer=None).fit(X, y)
    mean, std = theirs.predict(X + 0.2, return_std=True)
    assert_close(ours.predict(X + 0.2), mean)
    assert_close(ours.predict_std(X + 0.2, noise=False), std)


@pytest.mark.parametrize("features", [10, 300])
@pytest.mark.parametrize("offset", [1e4, 1.7e9])
def test_sparse_ridge_with_a_column_of_large_offset(offset, features):
    X, y = sample(60, features)
    X[:, 1:] *= X[:, 1:] > 1.8
    X[:, 0] = np.round(X[:, 0] * 8) / 8
    moved = csr_array(X + offset * np.eye(1, features))
    model, plain = (KRRModel("linear", fit_intercept=True).fit(rows, y) for rows in (moved, X))
    assert_close(model.predict(moved), Ridge().fit(X, y).predict(X), 1e-6)
    assert_close(model.loo_predict(), plain.loo_predict(), 1e-6)
    for queries in (moved, moved.toarray()):
        assert_close(model.predict_std(queries), plain.predict_std(X), 1e-6)
