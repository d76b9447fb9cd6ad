import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cykrr import LinAlgError, ShapeMismatchError
from cykrr.linalg import lu_factor, lu_solve


@pytest.mark.parametrize(
    ("A", "error", "message"),
    [
        ([[1.0]], TypeError, "float64 array, not list"),
        (np.eye(2, dtype=np.float32), TypeError, "not float32"),
        (np.ones((2, 3)), ValueError, "square"),
        (np.ones((0, 0)), ValueError, "square"),
        (np.eye(4)[::2, ::2], ValueError, "contiguous"),
        (np.broadcast_to(np.eye(2), (2, 2)), ValueError, "read-only"),
        (np.array([[1, np.nan], [0, 1]]), ValueError, "A contains NaN at row 0, column 1"),
        (np.ones((2, 2)), LinAlgError, "singular: pivot 1"),
    ],
)
def test_lu_factor_refuses(A, error, message):
    with pytest.raises(error, match=message):
        lu_factor(A)


@pytest.mark.parametrize("pivots", [[0], [0, 2], [-1, 1], [0.0, 1.0]])
def test_lu_solve_refuses_pivots_that_it_could_not_follow(pivots):
    with pytest.raises(ValueError, match="pivots must be the 2 zero-based"):
        lu_solve(np.eye(2), pivots, [1, 2])


def test_lu_solve_refuses_a_short_right_side():
    with pytest.raises(ShapeMismatchError, match="b has 1 elements"):
        lu_solve(np.eye(2), [0, 1], [1])


def test_lu_solve_writes_to_nothing():
    A, b = np.array([[0.0, 2], [4, 0]]), np.array([2.0, 8])
    pivots = lu_factor(A)
    A.flags.writeable = False
    assert_allclose(lu_solve(A, pivots, b), [2, 1])
    assert_array_equal(b, [2, 8])


def test_subnormal_pivots():
    A = np.array([[2e-310, 0], [1e-310, 1]])
    lu_factor(A)
    assert_allclose(A, [[2e-310, 0], [0.5, 1]], rtol=1e-12)
