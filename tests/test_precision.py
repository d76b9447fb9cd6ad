"""Hard fits against extended precision. The problem's conditioning must explain any error.

That is measured too: it is how far the exact answer moves when the data and the kernel's values
are perturbed by one rounding each. CYKRR_TRIALS in the environment asks for more fits.
"""

import os
from typing import NamedTuple

import numpy as np
import pytest
from reference import EPS, gram

import cykrr
from cykrr import KRRModel, LinAlgError

LONG = np.longdouble
pytestmark = pytest.mark.skipif(np.finfo(LONG).eps >= EPS, reason="no extended precision")

TOLERANCE = 1e-6  # of the deviation of y, or of the residuals where those are larger
ROUNDINGS = 300  # that a backward-stable solve of 25 rows may add up to, over three random draws
KERNELS = [
    cykrr.RBF(gamma=0.3),
    cykrr.Laplacian(gamma=0.3),
    cykrr.Matern(2.5, gamma=0.5),
    cykrr.Polynomial(2, 0.3),
    cykrr.Linear(),
    cykrr.Linear(),
    cykrr.Cosine(),
]
HELD = 4  # rows whose leave-one-out values are checked; the hard ones come first


class Case(NamedTuple):
    model: KRRModel
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    Z: np.ndarray


def draw(seed):
    rng = np.random.default_rng(seed)
    n, d = 25, rng.choice([2, 5, 40], p=[0.4, 0.45, 0.15])
    X, Z = rng.normal(size=(n, d)), rng.normal(size=(5, d))
    y, weights = np.sin(X[:, 0]) + 0.1 * rng.normal(size=n), np.ones(n)
    outlier, offset, shifted, copies, lone, spread, heavy = rng.random(7) < 0.25
    if outlier:
        X[0, 0] = 1e4
    if lone:
        X[:, 1] = np.arange(n) == 1
    if copies:
        X[-5:] = X[2:7]
    if offset:
        X, Z = X + 1e5, Z + 1e5
    if spread:
        weights = 10 ** rng.uniform(-6, 6, n)
    if heavy:
        weights[3] = 1e12
    kernel = KERNELS[rng.integers(len(KERNELS))]
    model = KRRModel(
        kernel,
        10.0 ** rng.integers(-11, 2),
        fit_intercept=rng.random() < 0.5,
        standardize=rng.random() < 0.4,
        solver=str(rng.choice(["auto", "vecchia_cg", "lu", "cholesky", "mixed_cg", "lowrank_cg"])),
        n_centers=8 if kernel.name in ("laplacian", "linear") and rng.random() < 0.4 else None,
    )
    return Case(model, X, y + 1e6 * shifted, weights, Z)


def least_squares(A, b):
    """By Householder's QR, with the largest rows and columns first."""
    A = np.c_[A, b][np.argsort(-abs(A).max(axis=1))]
    order = np.arange(A.shape[1] - 1)
    for j in range(len(order)):
        k = j + np.square(A[j:, j:-1]).sum(axis=0).argmax()
        A[:, [j, k]], order[[j, k]] = A[:, [k, j]], order[[k, j]]
        v = A[j:, j].copy()
        v[0] += np.copysign(np.sqrt(v @ v), v[0])
        A[j:, j:] -= np.outer(v, 2 * (v @ A[j:, j:]) / (v @ v))
    x = np.zeros(len(order), LONG)
    for j in reversed(range(len(order))):
        x[j] = (A[j, -1] - A[j, :-1] @ x) / A[j, j]
    return x[order.argsort()]


def orthonormal(rows):
    """A basis of the rows' span, by Gram-Schmidt done twice."""
    basis = np.zeros((0, rows.shape[1]), LONG)
    for row in rows:
        for _ in range(2):
            row = row - (basis @ row) @ basis
        basis = np.vstack([basis, row / np.sqrt(row @ row)])
    return basis


def whitened(K, centres):
    """L⁻¹ k(x) for each row of K, where L Lᵀ is the centres' own matrix."""
    rows = np.vstack([centres, K])
    for j in range(len(centres)):
        rows[:, j] -= rows[:, :j] @ rows[j, :j]
        rows[:, j] /= np.sqrt(rows[j, j])
    return rows[len(centres) :]


def exact(case, noise):
    """The predictions at Z, and of the first rows from the others. `noise` perturbs an array."""
    model, kernel, n = case.model, case.model.kernel, len(case.y)
    y, w, first = noise(case.y), case.weights.astype(LONG), int(model.fit_intercept)
    rows = np.vstack([case.X, case.Z, model.X_fit_[model.dual_coef_ != 0]]).astype(LONG)
    rows = noise(rows)
    if model.standardize:
        mean = noise(w @ rows[:n] / w.sum())
        deviation = np.sqrt(w @ (rows[:n] - mean) ** 2 / w.sum())
        if model.n_centers:  # whose scaling is rounded, so that it is the same for any chunks
            mean, deviation = vars(model._state.space.scaling).values()
        rows = (rows - mean) / deviation
    rows, centres = rows[: n + len(case.Z)], rows[n + len(case.Z) :]
    if kernel.name == "cosine":
        rows = noise(rows / np.sqrt(np.square(rows).sum(axis=1))[:, None])
    if kernel._is_linear and first and not model.n_centers:
        rows = rows - w @ rows[:n] / w.sum() + (rows.shape[1] >= n)
    if kernel._is_linear and rows.shape[1] < n:
        features = rows
        if model.n_centers and len(centres) < rows.shape[1]:
            features = rows @ orthonormal(centres).T
    elif model.n_centers:
        features = whitened(noise(gram(kernel, rows, centres)), gram(kernel, centres, centres))
    else:
        features, K = (
            None,
            noise(gram(cykrr.Linear() if kernel._is_linear else kernel, rows, rows[:n])),
        )

    def predict(used, wanted):
        shift = first * (w[used] @ y[used] / w[used].sum())
        if features is None:
            A = np.pad(K[used][:, used] + np.diag(model.alpha / w[used]), (0, first), "constant")
            A[len(used) :, : len(used)] = A[: len(used), len(used) :] = 1
            scale = np.where(A.diagonal() > 0, A.diagonal(), 1) ** -0.5
            right = scale * np.pad(y[used] - shift, (0, first))
            c = scale * least_squares(A * scale * scale[:, None], right)
            return K[wanted][:, used] @ c[: len(used)] + c[len(used) :].sum() + shift
        centred = features - first * (w[used] @ features[used] / w[used].sum())
        roots, size = np.sqrt(w[used]), centred.shape[1]
        A = np.vstack([roots[:, None] * centred[used], LONG(model.alpha) ** 0.5 * np.eye(size)])
        right = np.pad(roots * (y[used] - shift), (0, size))
        return centred[wanted] @ least_squares(A, right) + shift

    every = np.arange(n)
    held = [predict(np.delete(every, row), [row])[0] for row in range(HELD)]
    return predict(every, slice(n, None)), np.array(held)


def errors(case):
    """For predictions and for leave-one-out: the error, and what conditioning would explain."""
    found = case.model.predict(case.Z), case.model.loo_predict()[:HELD]
    rng = np.random.default_rng(0)
    truth = exact(case, lambda A: A.astype(LONG))
    unit = max(case.y.std(), abs(truth[1] - case.y[:HELD]).max())
    off = [abs(a - b).max() / unit for a, b in zip(found, truth, strict=True)]
    if max(off) <= TOLERANCE:
        return off, [0, 0]
    others = [
        exact(case, lambda A: A * (1 + LONG(EPS) * rng.uniform(-1, 1, A.shape))) for _ in range(3)
    ]
    moved = [max(abs(other[i] - truth[i]).max() for other in others) for i in (0, 1)]
    return off, [ROUNDINGS * each / unit for each in moved]


@pytest.mark.parametrize("seed", range(int(os.environ.get("CYKRR_TRIALS", 200))))
def test_a_fit_is_as_accurate_as_its_conditioning_allows_or_is_refused(seed):
    case = draw(seed)
    try:
        off, explained = errors(case._replace(model=case.model.fit(case.X, case.y, case.weights)))
    except LinAlgError:
        is_easy = case.model.alpha >= 1e-3 and case.weights.max() == 1 and abs(case.X).max() < 10
        assert not is_easy
    else:
        assert np.all(off <= np.maximum(explained, TOLERANCE))
