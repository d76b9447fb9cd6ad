"""Copies of a row, told from repeats that new rows will share."""

from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array

from cykrr._data.copies import copy_numbers, fingerprints
from cykrr._data.validation import Data


def numbers(X, y, weights=None):
    return copy_numbers(Data(X, np.asarray(y, float).reshape(X.shape[0], -1), weights))


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("features", [1, 4, 150])
def test_copies_share_a_number(form, features):
    rng = np.random.default_rng(0)
    origins = rng.integers(200, size=500)
    X, y = rng.normal(size=(200, features)), rng.normal(size=200)
    found = numbers(form(X[origins]), y[origins])
    np.testing.assert_array_equal(found[:, None] == found, origins[:, None] == origins)
    assert numbers(form(X), y) is None
    assert numbers(form(X[origins]), rng.normal(size=500)) is None


def test_copies_among_indicators_and_classes():
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(200, 40)).astype(float), rng.integers(2, size=200)
    assert numbers(np.tile(X, (2, 1)), np.tile(y, 2)).max() == 199
    assert numbers(np.tile(X, (2, 1)), np.tile(y, 2), np.repeat([1.0, 0], 200)) is None


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize(("flags", "share"), [(30, 0.1), (300, 0.01)])
def test_copies_among_rare_flags_with_a_rounded_target(flags, share, form):
    rng = np.random.default_rng(0)
    X = (rng.random((300, flags)) < share).astype(float)
    y = np.round(rng.normal(2 * X[:, 0], 0.7))
    assert numbers(form(np.tile(X, (2, 1))), np.tile(y, 2)) is not None
    assert numbers(form(X), y) is None


def test_repeats_that_new_rows_will_share_are_not_copies():
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(400, 3))
    assert numbers(bits.astype(float), bits.sum(axis=1) % 2) is None
    levels = rng.integers(3, size=(400, 3))
    table = rng.normal(size=(3, 3, 3))
    assert numbers(np.eye(3)[levels].reshape(400, 9), table[tuple(levels.T)]) is None


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_fingerprints_tell_all_distinct_rows_apart(form):
    signs = np.array(list(product([-1.0, 0.0, 1.0], repeat=7)))
    X = np.c_[signs, np.full(len(signs), 1e18)]
    assert len(np.unique(fingerprints(form(X)))) == len(X)
    assert (fingerprints(form(-signs)) == fingerprints(signs)[::-1]).all()  # with -0.0 for 0.0
