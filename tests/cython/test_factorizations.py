import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample

from cykrr import RBF, KRRModel
from cykrr.linalg import lu_factor, lu_solve

pytestmark = pytest.mark.usefixtures("threads")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n", [1, 2, 8, 9, 33, 47, 48, 49, 97, 193, 705])
def test_lu_matches_scipy(n, order):
    rng = np.random.default_rng(n)
    A, b = np.array(rng.normal(size=(n, n)), order=order), rng.normal(size=(n, 5))
    factors, swaps = scipy.linalg.lu_factor(A)
    pivots = lu_factor(A)
    assert_array_equal(pivots, swaps)
    assert_allclose(A, factors, atol=1e-10)
    for right in (b, b[:, 0]):
        expected = scipy.linalg.lu_solve((factors, swaps), right)
        assert_allclose(lu_solve(A, pivots, right), expected, atol=1e-9 * abs(expected).max())


@pytest.mark.parametrize("solver", ["cholesky", "lu", "mixed_cg", "vecchia_cg"])
@pytest.mark.parametrize("n", [1, 17, 127, 128, 129, 191, 192, 193, 701])
def test_fits_around_panel_edges(n, solver):
    X, y = sample(n, targets=2)
    inverse = np.linalg.inv(RBF(gamma=2)(X) + 0.1 * np.eye(n))
    model = KRRModel(RBF(gamma=2), 0.1, solver=solver).fit(X, y)
    assert_allclose(model.dual_coef_, inverse @ y, atol=1e-9)
    assert_allclose(model.loo_predict(), y - inverse @ y / inverse.diagonal()[:, None], atol=1e-9)


def test_many_targets_are_shared_between_threads():
    X, y = sample(300, targets=601)
    expected = np.linalg.solve(RBF(gamma=2)(X) + 0.1 * np.eye(300), y)
    assert_allclose(KRRModel(RBF(gamma=2), 0.1).fit(X, y).dual_coef_, expected, atol=1e-9)


@pytest.mark.parametrize("solver", ["cholesky", "lu", "mixed_cg", "vecchia_cg"])
def test_subnormals_work_after_a_fit(solver, core):
    """Worker threads flush subnormals, and must stop doing so: the product runs on them too."""
    model = KRRModel(alpha=0.1, solver=solver).fit(*sample(600, targets=4))
    assert model.fit_report_.solver == solver
    tiny, product = np.full((600, 8), 1e-310), np.empty((600, 8))
    core.matmul(1, tiny, 2 * np.eye(8), 0, product, 2)
    assert np.count_nonzero(product.view(np.int64)) == product.size
