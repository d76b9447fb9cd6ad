import numpy as np
import pytest
from reference import sample
from sklearn import metrics as theirs

from cykrr import metrics


def test_values():
    true, pred = [10, -10, 0, 4], [10.5, -12, 0, 4]
    assert metrics.rmse(true, pred) == pytest.approx(np.sqrt(4.25 / 4))
    assert metrics.mae(true, pred) == 2.5 / 4
    assert metrics.accuracy(true, pred) == 0.5  # nothing is strictly within 10% of 0
    assert metrics.accuracy(true, pred, pct_close=0.25) == 0.75


def test_unsigned_integers_do_not_wrap():
    assert metrics.mae(np.uint8([1]), np.uint8([3])) == 2


@pytest.mark.parametrize("weights", [None, np.arange(30)])
@pytest.mark.parametrize("targets", [None, 3])
def test_r2_matches_scikit_learn(targets, weights):
    true, pred = (sample(targets=targets, seed=seed)[1] for seed in (0, 1))
    expected = theirs.r2_score(true, pred, sample_weight=weights)
    assert metrics.r2(true, pred, weights) == pytest.approx(expected)


def test_r2_of_a_constant():
    assert metrics.r2([0.1] * 3, [0.1] * 3) == 1
    assert metrics.r2([0.1] * 3, [0.2] * 3) == 0
    assert metrics.r2([7, 0.1, 0.1, 0.1], [0.2] * 4, [0, 1, 1, 1]) == 0


@pytest.mark.parametrize("metric", [metrics.rmse, metrics.mae, metrics.accuracy])
@pytest.mark.parametrize(
    ("true", "pred", "message"),
    [
        ([1, 2], [[1], [2]], r"shape \(2,\) but y_pred has shape \(2, 1\)"),
        ([1, 2], 1, "shape"),
        ([], [], "no values"),
        ([1, 2], [1, np.nan], "y_pred contains NaN at row 1"),
    ],
)
def test_refusals(metric, true, pred, message):
    with pytest.raises(ValueError, match=message):
        metric(true, pred)
