"""Kernel ridge regression in plain NumPy, and the data that the tests share."""

import numpy as np

import cykrr

EPS = np.finfo(float).eps

KERNELS = [
    cykrr.RBF(gamma=0.7),
    cykrr.Laplacian(gamma=0.4),
    cykrr.Matern(0.5, gamma=0.6),
    cykrr.Matern(1.5, gamma=0.6),
    cykrr.Matern(2.5, gamma=0.6),
    cykrr.Polynomial(3, 0.3, 0.5),
    cykrr.Linear(),
    cykrr.Cosine(),
    cykrr.Tanimoto(),
    cykrr.Chi2(0.5),
    cykrr.Sigmoid(0.2, -0.3),
    cykrr.AdditiveChi2(),
]


def sample(n=30, features=3, targets=None, seed=0):
    """Positive rows, which suit every kernel, and noisy targets that are not centred."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0.1, 2, (n, features))
    y = 2 + np.sin(X @ rng.normal(size=(features, targets or 1)))
    y += rng.normal(0, 0.1, y.shape)
    return X, y if targets else y[:, 0]


def gram(kernel, X, Z):
    """The kernel's textbook formula."""
    x, z, gamma = X[:, None], Z[None], np.asarray(getattr(kernel, "gamma", 1))
    match kernel.name:
        case "rbf":
            return np.exp(-(gamma * (x - z) ** 2).sum(-1))
        case "laplacian":
            return np.exp(-(gamma * abs(x - z)).sum(-1))
        case "matern":
            r = np.sqrt(2 * kernel.nu * ((gamma * (x - z)) ** 2).sum(-1))
            return {0.5: 1, 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}[kernel.nu] * np.exp(-r)
        case "linear":
            return X @ Z.T
        case "polynomial":
            return (gamma * X @ Z.T + kernel.coef0) ** kernel.degree
        case "sigmoid":
            return np.tanh(gamma * X @ Z.T + kernel.coef0)
        case "tanimoto":
            either = np.add.outer(np.vecdot(X, X), np.vecdot(Z, Z)) - X @ Z.T
            return np.divide(X @ Z.T, either, out=np.ones(either.shape), where=either > 0)
        case "cosine":
            lengths = np.outer(np.linalg.norm(X, axis=1), np.linalg.norm(Z, axis=1))
            return X @ Z.T / np.where(lengths > 0, lengths, 1)
    chi2 = ((x - z) ** 2 / np.where(x + z > 0, x + z, 1)).sum(-1)
    return np.exp(-gamma * chi2) if kernel.name == "chi2" else -chi2


def standardizer(X, weights):
    mean = np.average(X, axis=0, weights=weights)
    deviation = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
    return lambda rows: (rows - mean) / deviation


def solve(kernel, X, y, weights, alpha, intercept, Z):
    """For one target: the predictions at Z, their relative variance, and its multiplier."""
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    A, k, right = gram(kernel, X, X) + np.diag(alpha / weights), gram(kernel, X, Z), y
    if intercept:  # a multiplier for the constraint Σc = 0
        A = np.pad(A, (0, 1), constant_values=1)
        A[-1, -1] = 0
        k, right = np.vstack([k, np.ones(len(Z))]), np.append(y, 0)
    coef = np.linalg.solve(A, right)
    variance = gram(kernel, Z, Z).diagonal() - (k * np.linalg.solve(A, k)).sum(0)
    return k.T @ coef, variance, right @ coef / len(y)
