"""Sums, products and chosen columns, against the same algebra on NumPy's matrices."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import KERNELS, gram, sample
from scipy.sparse import csr_array

import cykrr
from cykrr import RBF, Chi2, Cosine, Kernel, KRRModel, KRRModelCV, Laplacian, Linear, Sigmoid
from cykrr._operators.gram import Gram
from cykrr._runtime.run import Run
from cykrr.kernels.precomputed import Precomputed

FEATURES = 5
DEFINITE = [kernel for kernel in KERNELS if kernel.definite]


def draw(rng, depth=2):
    """A random expression: the kernel, and a function that gives its matrix."""
    if not depth or rng.random() < 0.2:
        whole = DEFINITE[rng.integers(len(DEFINITE))]
        columns = rng.permutation(FEATURES)[: rng.integers(2, FEATURES + 1)]
        return whole._with(columns=columns), lambda X, Z: gram(whole, X[:, columns], Z[:, columns])
    (a, of_a), (b, of_b), weight = draw(rng, depth - 1), draw(rng, depth - 1), rng.uniform(0.2, 1)
    if rng.random() < 0.5:
        return weight * a + b, lambda X, Z: weight * of_a(X, Z) + of_b(X, Z)
    return a * weight * b, lambda X, Z: weight * of_a(X, Z) * of_b(X, Z)


@pytest.fixture(params=range(12))
def expression(request):
    return draw(np.random.default_rng(request.param))


class Quadratic(Kernel):
    def __call__(self, X, Z):
        return (X @ Z.T + 1) ** 2


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_values(expression, form):
    kernel, matrix = expression
    X, Z = (sample(n, FEATURES)[0] for n in (70, 150))
    X[X < 1.8] = 0
    assert_allclose(kernel(form(X)), matrix(X, X), rtol=1e-12, atol=1e-13)
    assert_allclose(kernel(form(Z), form(X)), matrix(Z, X), rtol=1e-12, atol=1e-13)


def test_products_in_float32(expression):
    kernel, matrix = expression
    X, V = sample(300, FEATURES, targets=2)
    with Run() as run:
        gram = Gram(kernel._basis(kernel._encoded(X)))
        found = gram.rounded_product(V, run) + V
    assert_allclose(found, matrix(X, X) @ V + V, rtol=1e-5)


@pytest.mark.parametrize("n", [40, 300])
def test_fit_variance_gradient_and_file(expression, n, tmp_path):
    kernel, matrix = expression
    (X, y), Z = sample(n, FEATURES), sample(7, FEATURES, seed=1)[0]
    weights = np.arange(n) % 4
    model = KRRModel(kernel, alpha=0.5).fit(X, y, weights)
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    A = matrix(X, X) + np.diag(0.5 / weights)
    coef = np.linalg.solve(A, y)
    assert_allclose(model.predict(Z), matrix(Z, X) @ coef, rtol=1e-7)

    variance = np.diag(matrix(Z, Z) - matrix(Z, X) @ np.linalg.solve(A, matrix(X, Z)))
    variance = variance + np.median(0.5 / weights)
    assert_allclose(model.predict_std(Z) ** 2, variance * (y @ coef) / len(y), rtol=1e-5)

    steps = 1e-6 * np.eye(FEATURES)
    slopes = [(matrix(Z + step, X) - matrix(Z - step, X)) @ coef / 2e-6 for step in steps]
    assert_allclose(model.predict_gradient(Z), np.transpose(slopes), rtol=1e-4, atol=1e-4)

    model.save(tmp_path / "model.krr")
    for copy in (cykrr.load(tmp_path / "model.krr"), pickle.loads(pickle.dumps(model))):
        assert copy.kernel == kernel
        assert_allclose(copy.predict(Z), model.predict(Z), rtol=1e-10)


def test_the_printed_form_makes_the_same_kernel(expression):
    kernel, _ = expression
    assert eval(repr(kernel), vars(cykrr)) == kernel
    assert hash(eval(repr(kernel), vars(cykrr))) == hash(kernel)


@pytest.mark.parametrize("solver", cykrr._solvers.SOLVERS)
def test_every_solver(solver):
    X, y = sample(400, 3)
    kernel = RBF(gamma=0.5, columns=[0, 1]) + 0.1 * Laplacian(gamma=0.1) * Linear(columns=[2])
    model = KRRModel(kernel, solver=solver).fit(X, y)
    assert_allclose(model.dual_coef_, np.linalg.solve(kernel(X) + np.eye(400), y), atol=1e-8)


@pytest.mark.parametrize(
    "kernel", [Quadratic() + RBF(), RBF() * Quadratic()], ids=["sum", "product"]
)
def test_a_part_of_ones_own(kernel, tmp_path):
    X, y = sample(300)
    model = KRRModel(kernel, max_memory="2MB").fit(X, y)
    assert_allclose(model.dual_coef_, np.linalg.solve(kernel(X) + np.eye(300), y), atol=1e-8)
    with pytest.raises(ValueError, match="holds no code"):
        model.save(tmp_path / "model.krr")
    with pytest.raises(ValueError, match="derivative is unknown"):
        model.predict_gradient(X)


@pytest.mark.parametrize("settings", [{}, {"n_centers": 20}, {"standardize": True}], ids=repr)
@pytest.mark.parametrize("kind", [RBF, Laplacian, Linear, Cosine])
def test_columns_equal_a_narrower_table(kind, settings):
    X, y = sample(80, FEATURES)
    chosen = KRRModel(kind(columns=[-1, 1]), fit_intercept=True, **settings).fit(X, y)
    narrow = KRRModel(kind(), fit_intercept=True, **settings).fit(X[:, [4, 1]], y)
    assert_allclose(chosen.predict(X), narrow.predict(X[:, [4, 1]]), rtol=1e-7)
    gradient = chosen.predict_gradient(X)
    assert_allclose(gradient[:, [4, 1]], narrow.predict_gradient(X[:, [4, 1]]), atol=1e-7)
    assert_array_equal(gradient[:, [0, 2, 3]], 0)


def test_a_search_keeps_the_columns():
    X, y = sample(80, FEATURES)
    chosen = KRRModelCV(RBF(columns=range(2))).fit(X, y)
    narrow = KRRModelCV(RBF()).fit(X[:, :2], y)
    assert_allclose(chosen.predict(X), narrow.predict(X[:, :2]), rtol=1e-6)


def test_only_the_chosen_columns_must_be_counts():
    X = np.array([[1.0, -1], [3, -2]])
    assert_allclose((Chi2(columns=[0]) + Linear(columns=[1]))(X)[0, 1], np.exp(-1) + 2)


def test_names_of_a_frames_columns():
    frame = pytest.importorskip("pandas").DataFrame(sample(9)[0], columns=["a", "b", "c"])
    by_name, by_position = (RBF(columns=c) + Linear() for c in (["c", "a"], [2, 0]))
    assert_array_equal(by_name(frame), by_position(frame))
    with pytest.raises(ValueError, match="'d', which X does not have"):
        RBF(columns="d")(frame)


def test_expressions_are_flattened():
    a, b, c = RBF(), Laplacian(), Linear()
    assert np.float64(2) * (a + 0.5 * b) + c == cykrr.kernels.Sum((a, b, c), (2, 1, 1))
    assert (2 * a) * (b * c) == 2 * cykrr.kernels.Product((a, b, c))
    assert sum([a, b]) == a + b != a * b
    assert repr(Linear(columns=range(3, 900))) == "Linear(columns=range(3, 900))"
    assert not (a + Sigmoid()).definite


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: -1 * RBF(), ValueError, "at least 0"),
        (lambda: np.nan * RBF(), ValueError, "finite"),
        (lambda: RBF() * "2", TypeError, "a kernel or a number"),
        (lambda: RBF() + 1, TypeError, "fit_intercept"),
        (lambda: RBF() + Precomputed(), ValueError, "no features"),
        (lambda: RBF(columns=[]), ValueError, "empty"),
        (lambda: RBF(columns=[1, 1]), ValueError, "twice"),
        (lambda: RBF(columns=[True, False]), TypeError, "mask"),
        (lambda: Linear(columns=[0.5]), TypeError, "positions"),
        (lambda: RBF(columns=[3])(np.eye(3)), ValueError, "X has 3 features"),
        (lambda: RBF(columns=["a"])(np.eye(3)), ValueError, "no names"),
        (lambda: RBF(gamma=[1, 2, 3], columns=[0, 1])(np.eye(3)), ValueError, "3 scales for 2"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("n_centers", [None, 60])
def test_intervals_cover_new_rows(n_centers):
    X, y = sample(1500)
    kernel = RBF(gamma=0.5) + 0.5 * Linear(columns=[0]) * Laplacian(columns=[1, 2])
    model = KRRModel(kernel, alpha=0.01, fit_intercept=True, n_centers=n_centers)
    low, high = model.fit(X[:500], y[:500]).predict_interval(X[500:], coverage=0.9)
    assert 0.85 < np.mean((low <= y[500:]) & (y[500:] <= high)) < 0.96
