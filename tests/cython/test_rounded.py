"""Products with the Gram matrix in float32, against the float64 matrix."""

import numpy as np
import pytest
from reference import KERNELS, gram
from scipy.sparse import csr_array

from cykrr import RBF, Laplacian, Matern
from cykrr._operators.gram import Gram
from cykrr._runtime.run import Run


def assert_product(kernel, X, targets=1, stored=False, form=np.asarray, tolerance=1e-6):
    rng = np.random.default_rng(0)
    V = np.asfortranarray(rng.normal(size=(len(X), targets)) * np.geomspace(1e-60, 1e60, targets))
    K = Gram(kernel._basis(kernel._encoded(form(X))))
    with Run() as run:
        if stored:
            K.rounded.store(run)
        found = K.rounded_product(V, run)
    A = gram(kernel, X, X)
    assert np.all(abs(found - A @ V) <= tolerance * (abs(A) @ abs(V)).max(axis=0))


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_every_kernel(kernel, form):
    rng = np.random.default_rng(0)
    assert_product(kernel, rng.uniform(size=(150, 12)) * (rng.random((150, 12)) < 0.1), form=form)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("n", "targets"), [(1, 1), (63, 2), (129, 3), (333, 4), (801, 1), (200, 99)]
)
def test_every_shape(n, targets, stored):
    assert_product(RBF(gamma=0.3), np.random.default_rng(n).normal(size=(n, 3)), targets, stored)


@pytest.mark.parametrize("kind", [RBF, Laplacian, Matern])
@pytest.mark.parametrize("far", [3, 100])
@pytest.mark.parametrize("distance", [30, 1e6, 1e100])
def test_offsets_and_distant_clusters_cost_no_accuracy(kind, far, distance):
    X = 1.7e9 + np.random.default_rng(0).normal(size=(200, 3))
    X[:far, 1] += distance
    assert_product(kind(gamma=(0.5, 1, 0)), X, tolerance=1e-5)
