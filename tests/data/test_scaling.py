import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import sample
from scipy.sparse import csr_array

from cykrr import KRRModel

X, y = sample()
pytestmark = pytest.mark.parametrize("rows", [np.asarray, csr_array])


def predict(train, queries, weights=None):
    return KRRModel(gamma=0.3, standardize=True).fit(train, y, weights).predict(queries)


@pytest.mark.parametrize("units", [[1e-6, 1, 1e9], [1e-170, 1e200, -1]])
def test_units_do_not_matter(units, rows):
    assert_allclose(predict(rows(X * units), rows(X * units)), predict(X, X))


@pytest.mark.parametrize("value", [0, 0.1, 1.7e9])
def test_a_constant_column_is_left_unscaled(value, rows):
    wider = np.c_[X, np.full(30, value)]
    assert_allclose(predict(rows(wider), rows(wider)), predict(X, X))
    wider, moved = rows(wider), rows(wider + np.array([0, 0, 0, 1]))
    assert_allclose(predict(wider, moved), predict(X, X) * np.exp(-0.3))


def test_a_row_of_weight_zero_has_no_say(rows):
    spoilt, weights = np.vstack([np.full(3, 1e300), X[1:]]), np.arange(30)
    assert_allclose(predict(rows(spoilt), X, weights), predict(X, X, weights))
