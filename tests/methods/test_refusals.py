import numpy as np
import pytest
from reference import sample
from scipy.sparse import csr_array

from cykrr import KRRModel, Polynomial

X, y = sample()
K = X @ X.T
INDEFINITE = ["sigmoid", "additive_chi2", Polynomial(coef0=-1), Polynomial(1.5)]


@pytest.mark.parametrize(
    ("kernel", "rows"),
    [("precomputed", K), ("chi2", X), ("additive_chi2", X), ("linear", csr_array(X))],
)
def test_standardize(kernel, rows):
    with pytest.raises(ValueError, match=f"standardize does not work with the {kernel} kernel"):
        KRRModel(kernel, standardize=True).fit(rows, y)


@pytest.mark.parametrize("kernel", ["precomputed", np.inner])
def test_gradients(kernel):
    with pytest.raises(ValueError, match="predict_gradient does not work"):
        KRRModel(kernel).fit(K, y).predict_gradient(K)


@pytest.mark.parametrize("method", [KRRModel.predict_std, KRRModel.predict_interval])
@pytest.mark.parametrize("kernel", ["precomputed", *INDEFINITE, lambda A, B: -A @ B.T])
def test_variances(kernel, method):
    rows = K if kernel == "precomputed" else X
    with pytest.raises(ValueError, match=r"positive definite|new row is unknown"):
        method(KRRModel(kernel).fit(rows, y), rows)


def test_saving_a_callable(tmp_path):
    with pytest.raises(ValueError, match="Use pickle"):
        KRRModel(np.inner).fit(X, y).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
