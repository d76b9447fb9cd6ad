import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import cykrr
from cykrr import RBF, KRRModel, Laplacian, Matern, Power

KERNELS = [RBF(gamma=[0.3, 0.6, 0.2]), Matern(1.5, gamma=0.5), Matern(2.5, gamma=[0.5, 0.3, 0.8])]
ALPHA, GRADIENT_ALPHA = 0.01, 0.003


def sample(n=20, d=3, seed=0):
    X = np.random.default_rng(seed).uniform(-1, 2, (n, d))
    rates = np.linspace(1, 0.3, d) / d**0.5
    return X, 5 + np.sin(X @ rates), np.outer(np.cos(X @ rates), rates)


X, y, G = sample()
Z = sample(7, seed=1)[0]


def covariance(kernel, A, B):
    """(rows, 1 + d, rows, 1 + d): between values and gradients, by the textbook."""
    gamma = np.broadcast_to(kernel.gamma, A.shape[1])
    w = gamma if kernel.name == "rbf" else 2 * kernel.nu * gamma**2
    delta = A[:, None] - B
    r = np.sqrt((w * delta**2).sum(-1))
    e = np.exp(-r)
    k, slope, bend = {
        None: (np.exp(-(r**2)), -np.exp(-(r**2)), np.exp(-(r**2))),
        1.5: ((1 + r) * e, -e / 2, e / 4 / np.where(r > 0, r, 1)),
        2.5: ((1 + r + r**2 / 3) * e, -(1 + r) * e / 6, e / 12),
    }[getattr(kernel, "nu", None)]
    K, t = np.empty((*r.shape, len(w) + 1, len(w) + 1)), 2 * w * delta
    K[..., 0, 0], K[..., 1:, 0], K[..., 0, 1:] = k, slope[..., None] * t, -slope[..., None] * t
    K[..., 1:, 1:] = -np.einsum("ab,abi,abj->abij", bend, t, t)
    K[..., 1:, 1:] -= 2 * slope[..., None, None] * np.diag(w)
    return K.swapaxes(1, 2)


def solve(kernel, X, y, G, J, weights, intercept, Z):
    """Values and gradients at Z, and the values' covariance."""
    L = np.pad(J, ((0, 0), (1, 0), (1, 0)))
    L[:, 0, 0] = 1
    right = np.c_[y, G]
    known = ~np.isnan(right) & (weights > 0)[:, None]
    A = np.einsum("api,aibj,bqj->apbq", L, covariance(kernel, X, X), L, optimize=True)
    A, ones = A[known][:, known], L[known][:, 0]
    k = np.einsum("api,aibj->apbj", L, covariance(kernel, X, Z))[known]
    A += np.diag(np.where(ones, ALPHA, GRADIENT_ALPHA * A.diagonal()) / weights[known.nonzero()[0]])
    right = right[known]
    if intercept:
        A, right = np.block([[A, ones[:, None]], [ones, 0]]), np.append(right, 0)
        k = np.vstack([k, np.broadcast_to(np.eye(k.shape[2])[0], k[:1].shape)])
    coef = np.linalg.solve(A, right)
    found, k = np.einsum("p,pbj->bj", coef, k), k[..., 0]
    spread = covariance(kernel, Z, Z)[:, 0, :, 0] - k.T @ np.linalg.solve(A, k)
    return found[:, 0], found[:, 1:], spread * (right @ coef) / known.sum()


def model(kernel, **more):
    return KRRModel(kernel, ALPHA, gradient_alpha=GRADIENT_ALPHA, **more)


def awkward(has_directions):
    """With blanks, a row that has no derivatives, weights, and more directions than features."""
    rng = np.random.default_rng(2)
    J = rng.normal(size=(len(X), 5, 3)) if has_directions else np.tile(np.eye(3), (len(X), 1, 1))
    slopes = np.matvec(J, G) + rng.normal(0, 0.05, J.shape[:2])
    slopes[rng.random(slopes.shape) < 0.3] = slopes[4] = np.nan
    weights = rng.uniform(0.5, 2, len(X)) * (np.arange(len(X)) != 2)
    return slopes, J, weights


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("has_directions", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_the_fit_is_the_textbooks(kernel, has_directions, intercept):
    slopes, J, weights = awkward(has_directions)
    fitted = model(kernel, fit_intercept=intercept)
    fitted.fit(X, y, weights, gradients=slopes, directions=J if has_directions else None)
    values, gradients, spread = solve(kernel, X, y, slopes, J, weights, intercept, Z)
    assert_allclose(fitted.predict(Z), values, atol=1e-9)
    assert_allclose(fitted.predict_gradient(Z), gradients, atol=1e-9)
    found = fitted.predict(Z, return_cov=True)[1]
    if has_directions:  # those that others determine do not count towards the amplitude
        spread *= found.trace() / spread.trace()
    assert_allclose(found, spread, atol=1e-9)
    assert_allclose(fitted.predict_std(Z, noise=False), spread.diagonal() ** 0.5, atol=1e-9)
    for row in (0, 2, 4, len(X) - 1):
        others = weights * (np.arange(len(X)) != row)
        held = solve(kernel, X, y, slopes, J, others, intercept, X[[row]])[0]
        assert_allclose(fitted.loo_predict()[row], held, atol=1e-9)


@pytest.mark.parametrize("solver", ["lu", "cholesky", "mixed_cg", "lowrank_cg", "vecchia_cg"])
@pytest.mark.parametrize(("n", "d"), [(150, 2), (12, 40)])
def test_every_solver_agrees(solver, n, d):
    (X, y, G), Z, kernel = sample(n, d), sample(70, d, 1)[0], Matern(2.5, gamma=d**-0.5)
    X[1] = X[0]
    fitted = model(kernel, fit_intercept=True, solver=solver).fit(X, y, gradients=G)
    values, gradients, _ = solve(kernel, X, y, G, np.tile(np.eye(d), (n, 1, 1)), 1 + 0 * y, 1, Z)
    assert_allclose(fitted.predict(Z), values, atol=1e-9)
    assert_allclose(fitted.predict_gradient(Z), gradients, atol=1e-9)


def test_a_fit_needs_no_matrix():
    X, y, G = sample(400, 9)
    fitted = model(RBF(gamma=0.02), max_memory="20MB").fit(X, y, gradients=G)
    assert fitted.fit_report_.iterations
    residuals = y - fitted.predict(X)
    assert_allclose(residuals, ALPHA * fitted.dual_coef_, atol=1e-9)


def test_standardize_takes_gradients_in_the_callers_units():
    units = np.array([1e-3, 1, 1e5])
    plain = model("rbf", standardize=True).fit(X, y, gradients=G)
    other = model("rbf", standardize=True).fit(X * units + 7, y, gradients=G / units)
    assert_allclose(other.predict(Z * units + 7), plain.predict(Z))
    assert_allclose(other.predict_gradient(Z * units + 7) * units, plain.predict_gradient(Z))


def test_features_that_the_kernel_ignores_have_no_derivatives():
    alone = model(RBF(gamma=0.3)).fit(X[:, [2, 0]], y, gradients=G[:, [2, 0]]).predict(Z[:, [2, 0]])
    for kernel in (RBF(gamma=0.3, columns=[2, 0]), RBF(gamma=[0.3, 0, 0.3])):
        assert_allclose(model(kernel).fit(X, y, gradients=G).predict(Z), alone)


def test_gradient_alpha_follows_alpha_and_frames_work():
    slopes = awkward(False)[0]
    given = KRRModel(alpha=0.2, gradient_alpha=0.2).fit(X, y, gradients=slopes)
    frames = KRRModel(alpha=0.2, encode=True)
    frames.fit(pd.DataFrame(X), y, gradients=pd.DataFrame(slopes).astype("Float64"))
    assert_allclose(frames.predict(Z), given.predict(Z))


def test_intervals_cover_new_rows():
    X, y, G = sample(1200)
    y += np.random.default_rng(3).normal(0, 0.05, len(y))
    fitted = model("rbf", fit_intercept=True).fit(X[:200], y[:200], gradients=G[:200])
    low, high = fitted.predict_interval(X[200:], 0.9)
    assert 0.85 < np.mean((low < y[200:]) & (y[200:] < high)) < 0.95


@pytest.mark.parametrize("has_directions", [False, True])
def test_files_and_pickles(has_directions, tmp_path):
    slopes, J, weights = awkward(has_directions)
    fitted = model(RBF(columns=[0, 2]), fit_intercept=True, standardize=True)
    fitted.fit(X, y, weights, gradients=slopes, directions=J if has_directions else None)
    fitted.save(tmp_path / "model.krr")
    for copy in (cykrr.load(tmp_path / "model.krr"), pickle.loads(pickle.dumps(fitted))):
        assert copy.get_params() == fitted.get_params()
        assert_array_equal(copy.predict_gradient(Z), fitted.predict_gradient(Z))
        assert_allclose(copy.predict_std(Z), fitted.predict_std(Z))
        assert_allclose(copy.predict_interval(Z, 0.8), fitted.predict_interval(Z, 0.8))


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, {"gradients": G[:, :2]}, r"must have shape \(20, 3\)"),
        ({}, {"gradients": G * np.inf}, "gradients contains infinity"),
        ({}, {"directions": np.ones((20, 2, 3))}, r"must have shape \(20, 2\)"),
        ({}, {"directions": np.ones((20, 3, 2))}, r"directions must have shape \(20, q, 3\)"),
        ({}, {"directions": np.ones((20, 3, 3)) * np.nan}, "directions contains NaN"),
        ({}, {"gradients": None, "directions": np.ones((20, 3, 3))}, "needs gradients"),
        ({}, {"y": np.c_[y, y]}, "one target"),
        ({}, {"X": csr_array(X)}, "dense X"),
        ({"encode": True}, {"X": pd.DataFrame(X).assign(a=["b", "c"] * 10)}, "encoding changes"),
        ({"gradient_alpha": -1}, {}, "gradient_alpha must be"),
        ({"n_centers": 5}, {}, "n_centers does not work"),
        ({"target_transform": Power(0)}, {}, "target_transform does not work"),
        *(
            ({"kernel": kernel}, {}, "can learn from derivatives")
            for kernel in (Laplacian(), Matern(0.5), "linear", RBF() + RBF(), np.inner)
        ),
    ],
)
def test_refusals(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        KRRModel(**parameters).fit(**{"X": X, "y": y, "gradients": G} | arguments)


def test_what_a_model_of_gradients_cannot_do():
    fitted = model("rbf").fit(X, y, gradients=G)
    for call in (fitted.effects, lambda: fitted.partial_fit(X, y)):
        with pytest.raises(ValueError, match="does not work with gradients"):
            call()
