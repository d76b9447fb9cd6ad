import numpy as np
import pytest
from numpy.testing import assert_allclose

from cykrr import RBF, Laplacian, Matern
from cykrr._operators.local_fits import LocalFits, Queries, Systems
from cykrr._operators.neighbourhoods import RowSets, end_to_end
from cykrr._runtime.run import Run

BLEND = 0.7 * Matern(1.5, gamma=0.5) + 0.2 * Laplacian(gamma=0.3)


def kriging(kernel, Z, Y, x, ridge, intercept):
    """The means and the variance at x, from the system with a border for the intercept."""
    A, k = kernel(Z) + ridge * np.eye(len(Z)), kernel(Z, x)[:, 0]
    if intercept:
        A, k = np.pad(A, (0, 1), constant_values=1), np.append(k, 1)
        A[-1, -1] = 0
    weights = np.linalg.solve(A, k)
    return weights[: len(Z)] @ Y, kernel(x)[0, 0] - weights @ k


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("kernel", [RBF(gamma=0.4), BLEND])
def test_each_query_gets_the_fit_to_its_home_without_its_fold(kernel, intercept, dtype):
    rng = np.random.default_rng(0)
    Z, Y, X = rng.normal(size=(200, 3)), rng.normal(size=(200, 2)), rng.normal(size=(30, 3))
    members = np.array([rng.permutation(200)[:70] for _ in range(3)])
    absent = [np.arange(0), np.arange(20)]
    homes, folds = rng.integers(3, size=30), rng.integers(2, size=30)
    basis = kernel._basis(Z)

    def gather(rows, _):
        index = end_to_end(rows)
        diagonal = basis.diagonal(Z[index]) + 0.1
        return Systems(basis.restricted(index), diagonal, Y[index], [dtype] * len(rows))

    fits = LocalFits(basis, gather, intercept, 70, lambda at, _: members[at])
    with Run() as run:
        means, variances = fits.predict(Queries(X, homes, folds, RowSets(absent, -1)), 70, run)
    for x, home, fold, mean, variance in zip(X, homes, folds, means, variances, strict=True):
        rows = np.setdiff1d(members[home], absent[fold])
        expected = kriging(kernel, Z[rows], Y[rows], x[None], 0.1, intercept)
        assert_allclose(
            np.append(mean, variance), np.append(*expected), atol=1e3 * np.finfo(dtype).eps
        )
