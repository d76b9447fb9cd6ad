"""The neighbourhood preconditioner, and iterations in float32."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import sample
from scipy.sparse import csr_array

from cykrr import RBF, KRRModel, Laplacian, Polynomial
from cykrr._operators.gram import Gram, System
from cykrr._runtime.run import Run
from cykrr._solvers import cg
from cykrr._solvers.base import Targets
from cykrr._solvers.vecchia import ORDERINGS, Vecchia


def system_of(kernel, X, ridge):
    return System(Gram(kernel._basis(X)), np.broadcast_to(ridge, len(X)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-10)])
@pytest.mark.parametrize("columns", [1, 5])
def test_whole_neighbourhoods_give_the_inverse(dtype, tolerance, columns):
    X, Y = sample(150, targets=columns)
    kernel, ridge = Laplacian(gamma=1), np.geomspace(0.01, 100, 150)
    with Run() as run:
        found = Vecchia(system_of(kernel, X, ridge), 192, dtype, run)(np.asfortranarray(Y))
    expected = np.linalg.solve(kernel(X) + np.diag(ridge), Y)
    assert_allclose(found / ORDERINGS, expected, atol=tolerance)


def test_small_neighbourhoods_cut_the_condition_number():
    X, _ = sample(600, 2)
    kernel = Laplacian(gamma=1)
    A = kernel(X) + 1e-3 * np.eye(600)
    with Run() as run:
        found = Vecchia(system_of(kernel, X, 1e-3), 64, np.float32, run)(np.asfortranarray(A))
    spectrum = np.linalg.eigvals(found).real
    assert spectrum.max() / spectrum.min() < 30 < np.linalg.cond(A) / 1000


def iterate(kernel, X, Y, ridge, rounded, monkeypatch):
    """The solution, and how many float64 products it took."""
    system, calls = system_of(kernel, X, ridge), []
    product = system.product
    monkeypatch.setattr(system, "product", lambda *args: calls.append(1) or product(*args))
    targets = Targets(np.asfortranarray(Y), np.ones(Y.shape[1]))
    with Run() as run:
        factor = Vecchia(system, 128, np.float64, run)
        return cg.solve("vecchia_cg", system, targets, factor, 500, run, rounded), len(calls)


@pytest.mark.parametrize(
    ("kernel", "ridge", "copies"),
    [(RBF(gamma=2), 1e-2, 0), (Laplacian(gamma=0.5), 1e-6, 0), (Laplacian(gamma=0.5), 1e-7, 40)],
)
def test_float32_products_give_the_float64_answer(kernel, ridge, copies, monkeypatch):
    X, Y = sample(900, 5, targets=3)
    X[:copies], Y[:, 2] = X[100 : 100 + copies], 0
    exact, _ = iterate(kernel, X, Y, ridge, False, monkeypatch)
    found, passes = iterate(kernel, X, Y, ridge, True, monkeypatch)
    assert passes <= 5 < exact.report.iterations / 3
    assert found.report.iterations <= 1.3 * exact.report.iterations
    assert found.report.backward_error < 1e-16
    assert_allclose(found.coef, exact.coef, rtol=0, atol=1e-13 / ridge * np.abs(exact.coef).max())


@pytest.mark.parametrize(("kernel", "ridge"), [(RBF(gamma=0.3), 1e-7), (1e60 * RBF(gamma=2), 1e58)])
@pytest.mark.filterwarnings("ignore:.*encountered")
def test_float64_takes_over_where_float32_fails(kernel, ridge, monkeypatch):
    X, Y = sample(400, 2, targets=1)
    found, _ = iterate(kernel, X, Y, ridge, True, monkeypatch)
    K = kernel(X)
    assert_allclose(K @ found.coef, K @ np.linalg.solve(K + ridge * np.eye(400), Y), atol=1e-6)


@pytest.mark.parametrize("form", ["sparse", "precomputed", "callable", "polynomial", "sum"])
def test_needs_only_kernel_values(form):
    X, y = sample(500, 30)
    X[X < 1.8] = 0
    weights = np.random.default_rng(0).uniform(-0.2, 2, 500).clip(0)
    rbf = RBF(gamma=0.05)
    kernel, rows = {
        "sparse": (rbf, csr_array(X)),
        "precomputed": ("precomputed", rbf(X)),
        "callable": (lambda A, B: rbf(A, B), X),
        "polynomial": (Polynomial(2, 0.1, 1), X),
        "sum": (rbf + Laplacian(gamma=0.1), X),
    }[form]
    found, expected = (
        KRRModel(kernel, 0.1, solver=solver, fit_intercept=True).fit(rows, y, weights).dual_coef_
        for solver in ("vecchia_cg", "cholesky")
    )
    assert_allclose(found, expected, atol=1e-9)
