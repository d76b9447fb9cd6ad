"""The loss that sets the scales, against refits in NumPy and finite differences."""

import numpy as np
import pytest

from cykrr import RBF, Laplacian, Matern
from cykrr._runtime.run import Run
from cykrr._tuning.blocks import Block
from cykrr._tuning.objective import Objective

KERNELS = [(RBF(gamma=1), 2), (Laplacian(gamma=1), 1), (Matern(0.5, gamma=1), 2)]
POINT = np.log([0.3, 0.1, 0.5, 0.05])


def make_block(n, grouped, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 3))
    X[1] = X[0]
    y = np.c_[np.sin(X[:, 0]), X[:, 1]] + 0.2 * rng.standard_normal((n, 2))
    starts = np.unique([0, n, *rng.integers(n, size=n // 3)]) if grouped else np.arange(n + 1)
    return Block(X, y, rng.uniform(0.5, 2, n), starts)


def objective(kernel, power, blocks, point, intercept, single, run):
    scaled = [block._replace(X=block.X * np.exp(point[:-1] / power)) for block in blocks]
    return Objective(kernel, scaled, np.exp(point[-1]), intercept, single, run)


@pytest.mark.parametrize("grouped", [False, True])
def test_its_error_is_that_of_refits(grouped):
    X, y, weights, starts = block = make_block(40, grouped, 0)
    A = np.pad(RBF(gamma=1)(X) + np.diag(0.1 / weights), (0, 1), constant_values=1)
    A[-1, -1], right, squares = 0, np.pad(y, ((0, 1), (0, 0))), []
    for fold in np.split(np.arange(40), starts[1:-1]):
        rest = np.delete(np.arange(41), fold)
        predicted = A[np.ix_(fold, rest)] @ np.linalg.solve(A[np.ix_(rest, rest)], right[rest])
        squares += list(weights[fold] * ((y[fold] - predicted) ** 2).sum(axis=1))
    with Run() as run:
        found = Objective(RBF(gamma=1), [block], 0.1, True, False, run)
    np.testing.assert_allclose(found.row_squares, squares, rtol=1e-8)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("kernel", "power"), KERNELS, ids=repr)
def test_its_gradient_in_both_precisions(kernel, power, intercept, grouped):
    blocks = [make_block(150, grouped, 0), make_block(33, grouped, 1)]
    with Run() as run:

        def at(point, single=False):
            return objective(kernel, power, blocks, point, intercept, single, run)

        slopes = [(at(POINT + h).loss - at(POINT - h).loss) / 2e-5 for h in 1e-5 * np.eye(4)]
        np.testing.assert_allclose(at(POINT).quadratic(False).gradient, slopes, atol=1e-5)
        tied = at(POINT, single=True).quadratic(True).gradient
        np.testing.assert_allclose(tied, [sum(slopes[:3]), slopes[3]], atol=0.02)
        assert at(POINT, single=True).loss == pytest.approx(at(POINT).loss, abs=0.01)
