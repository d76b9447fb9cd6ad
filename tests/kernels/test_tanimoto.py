import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import gram
from scipy.sparse import csr_array

import cykrr
from cykrr import KRRModel, Tanimoto


def counts(n, d, most, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(1, most + 1, (n, d)) * (rng.random((n, d)) < min(0.2, 30 / d))
    X[1] = 0
    return X.astype(float)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize(("d", "most"), [(100, 1), (100, 9), (100, 500), (9000, 3)])
def test_counts_are_exact(form, d, most):
    X, Z = counts(270 if d == 100 else 20, d, most), counts(70, d, most, 1)
    assert_array_equal(Tanimoto()(form(X)), gram(Tanimoto(), X, X))
    for rows in (Z, -Z, Z / 4, 300 * Z):  # of which the last two are not small counts
        assert_array_equal(Tanimoto()(form(rows), form(X)), gram(Tanimoto(), rows, X))
        assert_array_equal(Tanimoto()(form(X), rows), gram(Tanimoto(), X, rows))


@pytest.mark.parametrize("solver", ["cholesky", "mixed_cg", "lowrank_cg", "vecchia_cg"])
def test_fits_and_files(solver, tmp_path):
    X, Z = counts(300, 60, 2), counts(20, 60, 2, 1)
    y = np.sin(X[:, :9].sum(axis=1))
    KRRModel("tanimoto", 0.1, solver=solver).fit(csr_array(X), y).save(tmp_path / "model.krr")
    dual = np.linalg.solve(gram(Tanimoto(), X, X) + 0.1 * np.eye(len(X)), y)
    expected = gram(Tanimoto(), Z, X) @ dual
    assert_allclose(cykrr.load(tmp_path / "model.krr").predict(Z), expected, atol=1e-10)
