import numpy as np
from numpy.testing import assert_array_equal

from cykrr._operators.basis import FunctionBasis
from cykrr._operators.neighbourhoods import Neighbourhoods, RowSets
from cykrr._runtime.run import Run


def distances(A, B):
    return np.square(A[:, None] - B).sum(axis=2)


def search(Z, run):
    return Neighbourhoods(FunctionBasis(lambda A, B: np.exp(-distances(A, B)), Z), run)


def test_each_row_gets_its_nearest_but_for_those_absent():
    Z = np.random.default_rng(0).normal(size=(300, 3))
    order = distances(Z[:2] + 0.1, Z).argsort()
    absent, each = RowSets([order[0, :0], order[1, :5]], -1), np.arange(2)
    with Run() as run:
        found = search(Z, run).nearest(Z[:2] + 0.1, each[:, None], 20, absent, each)
    assert_array_equal(np.sort(found), np.sort([order[0, :20], order[1, 5:25]]))


def test_blocks_are_compact_and_hold_each_row_once():
    Z = np.random.default_rng(0).uniform(size=(410, 2))
    with Run() as run:
        blocks = list(search(Z, run).blocks(np.arange(410), 20))
    assert_array_equal(np.sort(np.concatenate(blocks)), np.arange(410))
    assert max(map(len, blocks)) == 20
    assert np.median([Z[rows].var(axis=0).sum() for rows in blocks]) < Z.var(axis=0).sum() / 5


def test_a_sequence_takes_its_neighbours_from_later_blocks():
    Z = np.random.default_rng(0).normal(size=(205, 2))
    with Run() as run:
        order = search(Z, run).sparse_first(np.arange(205))
        left = set(order)
        for rows, neighbours in search(Z, run).in_sequence(order, 10, 30):
            assert set(rows) <= left
            left -= set(rows)
            assert len(set(neighbours) & left) == min(30, len(left))
    assert not left
    assert np.abs(Z[order[:100]]).mean() > 1.5 * np.abs(Z[order[100:]]).mean()
