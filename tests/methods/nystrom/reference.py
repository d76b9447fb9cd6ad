"""Data, and Nyström's fit as one plain least-squares problem."""

import numpy as np


def make_rows(n=300, features=3, targets=None, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0.1, 3, (n, features))
    y = np.sin(X @ rng.standard_normal((features, targets or 1))) + 5
    y += 0.1 * rng.standard_normal(y.shape)
    return X, y if targets else y[:, 0]


def feature_map(kernel, centres):
    values, vectors = np.linalg.eigh(kernel(centres, centres))
    kept = values > 1e-14 * values[-1]
    return lambda X: kernel(X, centres) @ (vectors[:, kept] / np.sqrt(values[kept]))


def nystrom(kernel, centres, X, y, alpha, queries, weights=None, intercept=False):
    features = feature_map(kernel, centres)

    def design(rows):
        return np.column_stack([features(rows), np.ones((len(rows), int(intercept)))])

    roots = np.sqrt(np.ones(len(X)) if weights is None else weights)
    A = design(X) * roots[:, None]
    penalty = np.sqrt(alpha) * np.eye(A.shape[1] - intercept, A.shape[1])
    right = np.concatenate([(y.T * roots).T, np.zeros((len(penalty), *y.shape[1:]))])
    return design(queries) @ np.linalg.lstsq(np.vstack([A, penalty]), right, rcond=None)[0]
