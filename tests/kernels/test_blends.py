"""Two distance kernels with proportional scales, whose sum is made in one pass."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from cykrr import RBF, KRRModel, Laplacian, Matern
from cykrr._operators.compiled import BlendBasis
from cykrr._operators.gram import Gram
from cykrr._runtime.run import Run

UNIT = np.array([0.3, 1.1, 0, 0.7])
PAIRS = [
    (Matern(1.5, gamma=tuple(UNIT)), Laplacian(gamma=tuple(UNIT / 3))),
    (Laplacian(gamma=40), Matern(0.5, gamma=0.2)),
    (RBF(gamma=tuple(UNIT**2)), Matern(2.5, gamma=tuple(3 * UNIT))),
    (Matern(2.5, gamma=0.5), RBF(gamma=(0.2,) * 4)),
    (RBF(gamma=0.5), Laplacian(gamma=(0.2,) * 4)),
]
OTHERS = [
    (RBF(gamma=tuple(UNIT)), Matern(2.5, gamma=tuple(UNIT))),
    (RBF(gamma=1, columns=[0, 1]), Laplacian(gamma=1, columns=[2, 3])),
    (Laplacian(gamma=1), Laplacian(gamma=2)),
]


@pytest.mark.parametrize("pair", PAIRS + OTHERS, ids=repr)
def test_a_sum_is_that_of_its_parts(pair):
    rng, (first, second) = np.random.default_rng(0), pair
    X, Z, V = rng.normal(size=(201, 4)), rng.normal(size=(7, 4)), rng.normal(size=(201, 2))
    X[0] *= 1e4  # too far for float32
    kernel = 0.7 * first + 0.2 * second
    K = 0.7 * first(X) + 0.2 * second(X)
    basis = kernel._basis(X)
    assert isinstance(basis, BlendBasis) == (pair in PAIRS)
    assert_allclose(kernel(X), K, rtol=0, atol=1e-15)
    assert_allclose(kernel(csr_array(X), X), K, rtol=0, atol=1e-15)
    with Run() as run:
        assert_allclose(Gram(basis).rounded_product(V, run), K @ V, atol=1e-5)

    model, steps = KRRModel(kernel, 0.1).fit(X, V[:, 0]), 1e-6 * np.eye(4)
    slopes = [(model.predict(Z + step) - model.predict(Z - step)) / 2e-6 for step in steps]
    assert_allclose(model.predict_gradient(Z), np.transpose(slopes), atol=1e-6)
