"""Every way to make tiles, and every driver that uses them, against the textbook formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import EPS, KERNELS, gram
from scipy.sparse import csr_array

from cykrr import RBF, KRRModel, Laplacian, Matern, Polynomial
from cykrr._operators import compiled
from cykrr._runtime.run import Run

# Rows of X, rows of Z and features: around strips (16, 32, 64), tiles (4, 16, 64, 192, 256, 2048)
# and feature blocks (32).
SHAPES = [
    (1, 1, 1),
    (2, 15, 2),
    (3, 17, 31),
    (15, 31, 32),
    (16, 33, 33),
    (17, 63, 3),
    (5, 64, 65),
    (65, 65, 34),
    (257, 129, 2),
    (33, 257, 4),
    (1, 2049, 3),
]
DISTANCE_KERNELS = KERNELS[:5]


@pytest.fixture(params=["direct", "gemm", "sparse"])
def rows(request, monkeypatch):
    """Makes rows that take this kind of tile, whatever their width and density."""
    monkeypatch.setattr(compiled, "GEMM_FEATURES", 1 if request.param == "gemm" else np.inf)
    monkeypatch.setattr(compiled, "DENSE_ENOUGH", np.inf)
    return csr_array if request.param == "sparse" else np.asarray


def half_zeros(*shape):
    rng = np.random.default_rng(shape)
    return rng.uniform(0, 2 / np.sqrt(shape[1]), shape) * rng.integers(0, 2, shape)


def assert_close(found, expected):
    assert_allclose(found, expected, rtol=0, atol=32 * EPS * max(1, abs(expected).max()))


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_cross_matrix(kernel, rows):
    for m, n, features in SHAPES:
        X, Z = half_zeros(m, features), half_zeros(n, features)
        assert_close(kernel(rows(X), rows(Z)), gram(kernel, X, Z))


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("kernel", [RBF(gamma=0.7), Polynomial(2, 0.5)], ids=repr)
def test_gram_matrix(kernel, rows):
    for _, n, features in SHAPES[:-1]:
        X = half_zeros(n, features)
        K = kernel(rows(X))
        assert_close(K, gram(kernel, X, X))
        assert_array_equal(K, K.T)


@pytest.mark.parametrize("kind", [RBF, Laplacian, Matern])
def test_one_scale_per_feature(kind, rows):
    for m, n, features in SHAPES[:8]:
        X, Z = half_zeros(m, features), half_zeros(n, features)
        kernel = kind(gamma=np.linspace(2, 0, features))
        assert_close(kernel(rows(X), rows(Z)), gram(kernel, X, Z))


@pytest.mark.parametrize("degree", [0, 1, 2, 7, 15, 16, 0.5, 2.5])
def test_every_kind_of_degree(degree):
    X, kernel = half_zeros(20, 3), Polynomial(degree, 0.3, 0.9)
    assert_close(kernel(X), gram(kernel, X, X))


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("targets", [1, 3, 20])
def test_products(targets, rows):
    for m, n, features in SHAPES[:-1]:
        X, Z, kernel = half_zeros(m, features), half_zeros(n, features), RBF(gamma=0.7)
        y = np.random.default_rng(0).normal(size=(n, targets))
        model = KRRModel(kernel).fit(rows(Z), y)
        coef = np.linalg.solve(gram(kernel, Z, Z) + np.eye(n), y)
        assert_allclose(model.predict(rows(X)), gram(kernel, X, Z) @ coef, rtol=0, atol=1e-12)
        assert model.fit_report_.backward_error < 1e-15


@pytest.mark.usefixtures("threads")
def test_gradients():
    for m, n, features in SHAPES[:-1]:
        X, Z, kernel = half_zeros(m, features), half_zeros(n, features), RBF(gamma=0.7)
        model = KRRModel(kernel).fit(Z, np.cos(np.arange(n)))
        slopes = -1.4 * (X[:, None] - Z) * gram(kernel, X, Z)[..., None]
        assert_allclose(model.predict_gradient(X), model.dual_coef_ @ slopes, rtol=0, atol=1e-12)


def test_unix_times(rows):
    K = RBF(gamma=0.5)(rows(1.7e9 + np.arange(3.0)[:, None]))
    assert_allclose(K[0], [1, 0.6065306597, 0.1353352832], rtol=1e-9)


@pytest.mark.parametrize("kernel", DISTANCE_KERNELS, ids=repr)
def test_distant_clusters_and_duplicates_lose_nothing(kernel, rows):
    X = half_zeros(40, 40) + 1e6 * (np.arange(40) % 2)[:, None]
    X[20:] = X[:20]
    assert_close(kernel(rows(X), rows(X)), gram(kernel, X, X))


@pytest.mark.parametrize("kernel", DISTANCE_KERNELS, ids=repr)
def test_rows_that_barely_differ(kernel, rows):
    K = kernel(rows(3 + 1e-9 * half_zeros(70, 5)))
    assert_array_equal(K, K.T)
    assert_array_equal(K.diagonal(), 1)
    assert 1 - 1e-8 < K.min() <= K.max() <= 1


@pytest.mark.parametrize("kernel", DISTANCE_KERNELS, ids=repr)
def test_distances_that_overflow_give_zero(kernel, rows):
    assert_array_equal(kernel(rows(np.array([[1e200], [-1e200], [0]]))), np.eye(3))


def test_every_term_and_profile_has_its_branches(core):
    """A case that a dispatch has forgotten gives NaN, as does one that it has never heard of."""
    X = half_zeros(5, 20) + 0.1

    def values_and_gradient(term, profile):
        basis = compiled.compiled_basis(core.Formula(term, profile, 0.5, None), X)
        with Run() as run:
            return np.append(basis.block(X, run), basis.gradient(X, np.ones((5, 1)), run))

    for term in core.Term:
        for profile in core.Profile:
            assert np.isfinite(values_and_gradient(term, profile)).all()
    assert np.isnan(values_and_gradient(len(core.Term), core.Profile.DECAY)).all()
    assert np.isnan(values_and_gradient(core.Term.PRODUCT, len(core.Profile))).all()


@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize("kernel", DISTANCE_KERNELS, ids=repr)
def test_gradients_of_wide_rows(kernel, offset, rows):
    """Against central differences, on rows that are exact with and without the offset."""
    X, Z = (np.round(64 * half_zeros(n, 40)) / 64 for n in (3, 70))
    X += 1 / 128
    V, steps = np.random.default_rng(0).normal(size=(70, 2)), 1e-6 * np.eye(40)
    expected = [(gram(kernel, X + h, Z) - gram(kernel, X - h, Z)) @ V / 2e-6 for h in steps]
    with Run(max_memory="100kB") as run:
        found = kernel._basis(rows(Z + offset)).gradient(rows(X + offset), V, run)
    assert_allclose(found, np.swapaxes(expected, 0, 1), atol=1e-8)
