"""The short cuts for small calls give what the general path gives."""

import numpy as np
import pytest

from cykrr import RBF, KRRModel, Laplacian, Matern, datasets

X, Y, X_NEW, _ = datasets.load_demo()


@pytest.mark.parametrize("kernel", [RBF(), Laplacian(gamma=0.3, columns=[1, 3]), Matern(nu=1.5)])
@pytest.mark.parametrize("rows", [X, np.asfortranarray(X), X.astype(np.float32)])
def test_a_plain_fit_is_the_general_one(kernel, rows):
    plain, general = (KRRModel(kernel, 0.01).fit(rows, y) for y in (Y, Y.tolist()))
    assert np.array_equal(plain.dual_coef_, general.dual_coef_)
    assert np.array_equal(plain.predict_std(X_NEW), general.predict_std(X_NEW))
    assert (plain.kernel_, plain.fit_report_) == (general.kernel_, general.fit_report_)
    assert not np.shares_memory(plain.X_fit_, rows)


@pytest.mark.parametrize("kernel", [RBF(), "polynomial", RBF() + Laplacian(), RBF() * Laplacian()])
@pytest.mark.parametrize("row", [X_NEW[0], X_NEW[:1], np.arange(10)[::2]])
def test_one_row_is_predicted_as_a_list_is(kernel, row):
    model = KRRModel(kernel, 0.01, fit_intercept=True, standardize=True).fit(X, Y)
    quick, general = model.predict(row), model.predict(row.tolist())
    assert (type(quick), quick.shape) == (type(general), general.shape)
    assert np.allclose(quick, general, rtol=1e-13, atol=0)


def test_one_row_is_still_checked():
    model = KRRModel("polynomial").fit(X, Y)
    with pytest.raises(ValueError, match="NaN at row 0, column 0"):
        model.predict(np.full(5, np.nan))
    with pytest.raises(ValueError, match="not finite"):
        model.predict(np.full(5, 1e200))
