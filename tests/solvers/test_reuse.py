"""A factor can be solved with again, and extended by new rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import sample

from cykrr import LinAlgError
from cykrr._operators.basis import PrecomputedBasis
from cykrr._operators.gram import Gram, System
from cykrr._runtime.run import Run
from cykrr._solvers import factorize, solve_directly
from cykrr._solvers.base import Targets

X, Y = sample(1000, targets=2)
K = np.exp(-np.abs(X[:, None] - X).sum(axis=2))
RIDGE = np.linspace(0.01, 0.1, len(X))


def problem(n, K=K, ridge=RIDGE):
    system = System(Gram(PrecomputedBasis(K[:n, :n].copy())), ridge[:n])
    return system, Targets(np.asfortranarray(Y[:n]), np.ones(2))


@pytest.mark.parametrize("steps", [[1], [5] * 12, [3, 600, 1, 40]])
def test_an_extended_factor_is_that_of_the_larger_system(steps):
    n = 300
    with Run() as run:
        first = factor = factorize(problem(n)[0], run)
        for step in steps:
            n += step
            factor = factor.extended(problem(n)[0], run)
        for each in (factor, first):
            A = (K + np.diag(RIDGE))[: each.size, : each.size]
            inverse = np.linalg.inv(A)
            found = solve_directly(each, *problem(each.size), run)
            assert_allclose(found.coef, inverse @ Y[: each.size], atol=1e-10)
            assert_allclose(each.inverse_diagonal(run), inverse.diagonal(), rtol=1e-10)
    assert (first.size, factor.size) == (300, n)


def test_an_extension_is_checked_like_a_fit():
    rows = np.r_[:300, 0]
    repeated = K[np.ix_(rows, rows)]
    with Run() as run:
        factor = factorize(problem(300, ridge=0 * RIDGE)[0], run)
        assert factor.extended(problem(301, repeated, np.r_[np.zeros(300), -0.1])[0], run) is None
        system, targets = problem(301, repeated, np.r_[np.zeros(300), 3e-15])
        with pytest.raises(LinAlgError, match="singular"):
            solve_directly(factor.extended(system, run), system, targets, run)
