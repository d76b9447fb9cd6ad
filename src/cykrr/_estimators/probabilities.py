"""From a one-against-all regression's values to log-probabilities.

This is Platt's scaling ("Probabilistic outputs for support vector machines", 1999), as a softmax
with a bias for each class. Least squares on ±1 estimates 2p - 1, so a logit has two terms: one
linear in that estimate of p, which suits classes that are well apart, and one like its logarithm,
which suits classes that overlap.
"""

from typing import NamedTuple, Self

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import log_softmax

from cykrr._types import Array, Index

LOG_FLOOR = 0.3  # of a class's share: the estimate of p below which its logarithm turns linear
SLOPE_PENALTY = 0.01  # keeps the slopes finite where the classes separate; a bias has 1
MOST_REPEATS = 4  # weights count as repeats of the lightest row, up to this many on average


def _terms(values: Array, floors: Array) -> Array:
    """(rows, classes, 2), from values of shape (rows, classes), or (rows,) for two classes."""
    estimates = (1 + (np.column_stack([-values, values]) if values.ndim == 1 else values)) / 2
    return np.stack([estimates, np.arcsinh(estimates / floors)], axis=-1)


class Link(NamedTuple):
    slopes: Array  # (2,), at least 0: a larger value never makes its class less likely
    biases: Array  # (classes,)
    floors: Array  # (classes,)

    @classmethod
    def fit(cls, values: Array, codes: Index, weights: Array) -> tuple[Self, float]:
        """The link of least penalised log loss on rows that the regression did not see.

        It comes with that loss, for a typical row and without the penalties.
        """
        n_classes = 2 if values.ndim == 1 else values.shape[1]
        counts = weights * min(1 / weights.min(), MOST_REPEATS / weights.mean())
        is_own, total = codes[:, None] == np.arange(n_classes), counts.sum()
        shares = (counts @ is_own + 1) / (total + n_classes)
        floors = LOG_FLOOR * shares
        # Measured from a row that gets the shares, so that the penalties suit a rare class too.
        origins = _terms(2 * shares[None] - 1, floors)[0]
        terms = _terms(values, floors) - origins
        units = np.array([2 * np.sqrt(counts @ terms[..., 0] ** 2 / total).max() or 1, 1])
        terms /= units
        # One imagined error keeps every probability from 0 and 1.
        wanted = counts[:, None] * np.where(is_own, total + 1, 1 / (n_classes - 1)) / (total + 2)
        prior = np.r_[0, 1, np.zeros(n_classes)]  # with no evidence, the estimate of p is believed
        penalties = np.r_[SLOPE_PENALTY, SLOPE_PENALTY, np.ones(n_classes)]

        def loss(parameters: Array) -> tuple[float, Array]:
            logs = log_softmax(terms @ parameters[:2] + parameters[2:] + np.log(shares), axis=1)
            excess = counts[:, None] * np.exp(logs) - wanted
            pull = penalties * (parameters - prior)
            value = pull @ (parameters - prior) / 2 - np.vdot(wanted, logs)
            gradient = np.r_[np.tensordot(excess, terms), excess.sum(axis=0)] + pull
            return value / total, gradient / total

        bounds = [(0.0, np.inf)] * 2 + [(-np.inf, np.inf)] * n_classes
        best = minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12).x
        slopes = best[:2] / units
        link = cls(slopes, best[2:] + np.log(shares) - origins @ slopes, floors)
        return link, float(-counts @ log_softmax(link.logits(values), axis=1)[is_own] / total)

    def logits(self, values: Array) -> Array:
        return np.asarray(_terms(values, self.floors) @ self.slopes + self.biases)
