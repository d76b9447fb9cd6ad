"""Folds of any size and number, within the memory of about one fit."""

import tracemalloc

import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit

from cykrr import KRRModel, KRRModelCV

pytestmark = pytest.mark.filterwarnings("ignore:the best")

X = np.random.default_rng(0).standard_normal((1000, 3))
y = np.sin(X[:, 0])


def peak_of_fit(model, rows, **arguments):
    KRRModelCV(gammas=[1]).fit(X[:30], y[:30])  # modules that load on first use do not count
    tracemalloc.start()
    model.fit(X[:rows], y[:rows], **arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_one_huge_group_is_refitted_while_the_others_share_a_fit():
    groups = np.maximum(np.arange(1000) - 699, 0)
    model = KRRModelCV(gammas=[0.3], alphas=[0.1], max_memory="12MB")
    assert peak_of_fit(model, 1000, groups=groups) < 13e6
    for held in (groups == 0, groups == 5):
        rest = KRRModel(gamma=0.3, alpha=0.1).fit(X[~held], y[~held])
        np.testing.assert_allclose(model.cv_predictions_[held], rest.predict(X[held]), atol=1e-8)


def test_many_splits_do_not_keep_a_matrix_each():
    splits = TimeSeriesSplit(30, test_size=2)
    model = KRRModelCV(gammas=[0.3], alphas=np.geomspace(1e-3, 10, 14), cv=splits)
    assert peak_of_fit(model, 300) < 10 * 8 * 300**2
