"""What the bases accept, and the memory that they take."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import sample
from scipy.sparse import random_array

from cykrr import RBF, Cosine, KRRModel, Laplacian


def test_a_matrix_that_is_symmetric_only_to_float32_rounding():
    X = np.random.default_rng(0).normal(7, 1, (200, 20)).astype(np.float32)
    norms = (X * X).sum(axis=1)
    K = np.exp(-0.02 * (norms[:, None] + (norms - 2 * X @ X.T)))
    assert abs(K - K.T).max() > 1e-6
    expected = KRRModel(gamma=0.02).fit(X, X[:, 0]).predict(X)
    assert_allclose(KRRModel("precomputed").fit(K, X[:, 0]).predict(K), expected, rtol=1e-4)
    K[3, 4] += 0.01
    with pytest.raises(ValueError, match="not symmetric"):
        KRRModel("precomputed").fit(K, X[:, 0])


def test_a_function_is_called_on_blocks_that_fit():
    X, y = sample(1000)
    sizes = []

    def function(A, B):
        sizes.append(len(A) * len(B))
        return RBF(gamma=1)(A, B)

    model = KRRModel(function, max_memory="8MB", solver="cholesky").fit(X, y)
    assert_allclose(model.predict(X), KRRModel(gamma=1).fit(X, y).predict(X))
    assert 32 * max(sizes) <= 8e6 / 8


@pytest.mark.parametrize(
    "kernel", [RBF(), Laplacian(), Cosine(), RBF(columns=range(99)) + Laplacian()], ids=repr
)
@pytest.mark.parametrize(
    ("shape", "density"),
    [((5000, 100), 1), ((256, 3000), 1), ((256, 3000), 0.2), ((999, 3000), 0.05)],
)
def test_a_kernel_knows_the_memory_of_its_basis(kernel, shape, density):
    X = random_array(shape, density=density, format="csr", random_state=0)
    X = X.toarray() if density == 1 else X
    kernel = kernel._resolved(shape[1])
    tracemalloc.start()
    kernel._basis(kernel._encoded(X)).rounded()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * kernel._basis_bytes(X) + 1e6
