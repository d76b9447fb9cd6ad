import numpy as np
from numpy.testing import assert_array_equal

from cykrr._operators.basis import FunctionBasis
from cykrr._operators.neighbourhoods import Neighbourhoods
from cykrr._runtime.run import Run


def distances(A, B):
    return np.square(A[:, None] - B).sum(axis=2)


def search(Z, run):
    return Neighbourhoods(FunctionBasis(lambda A, B: np.exp(-distances(A, B)), Z), run)


def test_one_row_gets_its_nearest_in_order():
    Z = np.random.default_rng(0).normal(size=(300, 3))
    with Run() as run:
        found = search(Z, run).nearest(Z[:1] + 0.1, 20)
    assert_array_equal(found, distances(Z[:1] + 0.1, Z)[0].argsort()[:20])


def test_queries_are_split_into_compact_blocks_that_hold_each_rows_nearest():
    rng = np.random.default_rng(0)
    Z, X = rng.uniform(size=(900, 2)), rng.uniform(size=(410, 2))
    with Run() as run:
        found = list(search(Z, run).of_queries(X, 20, 100))
    assert_array_equal(np.sort(np.concatenate([each.rows for each in found])), np.arange(410))
    assert np.median([X[each.rows].var(axis=0).sum() for each in found]) < X.var(axis=0).sum() / 5
    for rows, neighbours in found:
        assert len(rows) <= 20
        assert len(set(neighbours)) == 100
        assert set(distances(X[rows], Z).argmin(axis=1)) <= set(neighbours)
