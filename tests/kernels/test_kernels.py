import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import KERNELS, gram, sample
from scipy.sparse import csr_array
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS, pairwise_kernels

import cykrr
from cykrr import RBF, Chi2, Cosine, KRRModel, Laplacian, Matern, Polynomial, Sigmoid

X, y = sample()
Z = sample(7, seed=1)[0]


@pytest.mark.parametrize("name", PAIRWISE_KERNEL_FUNCTIONS)
def test_names_and_defaults_are_scikit_learns(name):
    kernel = KRRModel(name).fit(X, y).kernel_
    assert_allclose(kernel(X, Z), pairwise_kernels(X, Z, name), atol=1e-13)


@pytest.mark.parametrize("length", [0.8, [0.5, 1, 3]])
def test_lengthscales_are_scikit_learns(length):
    assert_allclose(RBF(lengthscale=length)(X, Z), gp.RBF(length)(X, Z))
    for nu in (0.5, 1.5, 2.5):
        assert_allclose(Matern(nu, lengthscale=length)(X, Z), gp.Matern(length, nu=nu)(X, Z))
    for kind in (RBF, Laplacian, Matern):
        assert_allclose(kind(lengthscale=length).lengthscale, length)


def test_the_default_scale_is_resolved_at_fit():
    assert KRRModel("matern").fit(X, y).kernel_ == Matern(1.5, gamma=1 / 3)
    assert KRRModel(Laplacian()).fit(X, y).kernel_ == Laplacian(lengthscale=3)


@pytest.mark.parametrize("kernel", [*KERNELS, RBF(gamma=np.ones(3))], ids=repr)
def test_kernels_are_values(kernel):
    copies = {pickle.loads(pickle.dumps(kernel)), eval(repr(kernel), dict(vars(cykrr)))}
    assert copies == {kernel}
    assert KERNELS.count(kernel) <= 1


def test_kernels_are_frozen():
    with pytest.raises(AttributeError):
        RBF(gamma=1).gamma = 2


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_dense_and_sparse_arguments_mix(kernel):
    A, B = (np.pad(rows, ((0, 0), (0, 50))) for rows in (X, Z))
    for found in (kernel(csr_array(A), B), kernel(A, csr_array(B))):
        assert_allclose(found, gram(kernel, X, Z), atol=1e-13)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_cosine_ignores_magnitude(size):
    assert_allclose(Cosine()(X * size), Cosine()(X))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: RBF(0.5), TypeError, "positional"),
        (lambda: RBF(gamma=1, lengthscale=1), ValueError, "not both"),
        (lambda: RBF(gamma=-1), ValueError, "gamma must be .* not -1"),
        (lambda: RBF(gamma=np.nan), ValueError, "gamma must be a finite number"),
        (lambda: RBF(gamma="scale"), ValueError, "gamma must be .* not 'scale'"),
        (lambda: RBF(lengthscale=[1, 0]), ValueError, "lengthscale must be positive"),
        (lambda: RBF(lengthscale=1e-200), ValueError, "lengthscale must be positive"),
        (lambda: RBF(gamma=[1, 2])(X), ValueError, "2 scales for 3 features"),
        (lambda: RBF()(X, Z[:, :2]), ValueError, "X has 3 features, but Z has 2"),
        (lambda: Matern(2), ValueError, "nu must be"),
        (lambda: Matern(gamma=1e200), ValueError, "gamma must be at most"),
        (lambda: Polynomial(-1), ValueError, "degree must be"),
        (lambda: Polynomial(0.5, coef0=-9)(X), ValueError, "fractional degree"),
        (lambda: Sigmoid(gamma=[1, 2]), TypeError, "one number"),
        (lambda: Chi2()(X, -Z), ValueError, "negative"),
    ],
)
def test_bad_kernels(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("kernel", "gamma", "error", "message"),
    [
        (0.1, None, TypeError, "gamma=0.1"),
        (RBF, None, TypeError, r"write RBF\(\)"),
        (None, None, TypeError, "a name, a kernel object or a callable"),
        ("gauss", None, ValueError, "Choose from rbf"),
        ("linear", 1, ValueError, "would ignore"),
        ("precomputed", 1, ValueError, "would ignore"),
        (RBF(), 1, ValueError, "would ignore"),
        (np.inner, 1, ValueError, "would ignore"),
        (lambda a, b: np.sum(a * b), None, ValueError, "function of two single rows"),
        (lambda A, B: A @ B.T * np.nan, None, ValueError, "kernel function's result contains NaN"),
        (lambda A, B: A @ B.T + A[:, :1], None, ValueError, "not symmetric"),
    ],
)
def test_bad_kernel_parameters_of_a_model(kernel, gamma, error, message):
    with pytest.raises(error, match=message):
        KRRModel(kernel, gamma=gamma).fit(X, y)
