"""From a one-against-all regression's values to log-probabilities.

This is Platt's scaling ("Probabilistic outputs for support vector machines", 1999), as a softmax
with a bias for each class. Least squares on ±1 estimates 2p - 1, so a logit has two terms: one
linear in that estimate of p, which suits classes that are well apart, and one like its logarithm,
which suits classes that overlap.
"""

from typing import NamedTuple, Self

import numpy as np
lazy from scipy.optimize import minimize

from cykrr._types import Array, Index

# On eight tables, a factor of 3 in any of these moved the mean test log loss by at most 2%.
LOG_FLOOR = 0.1  # the estimate of p below which its logarithm turns linear
IMAGINED_ERRORS = 1.0  # rows spread over the wrong classes, so that no probability is 0 or 1
BIAS_PENALTY = 4.0
SLOPE_PENALTY = 0.01

PRIOR_SLOPES = np.array([0.0, 1.0])  # with no evidence, the estimate of p is believed
MOST_REPEATS = 4  # weights count as repeats of the lightest row, up to this many on average


def _terms(values: Array) -> Array:
    """(rows, classes, 2), from values of shape (rows, classes), or (rows,) for two classes."""
    estimates = (1 + (np.column_stack([-values, values]) if values.ndim == 1 else values)) / 2
    return np.stack([estimates, np.arcsinh(estimates / LOG_FLOOR)], axis=-1)


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    normalised: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return normalised


class Link(NamedTuple):
    slopes: Array  # (2,), at least 0: a larger value never makes its class less likely
    biases: Array  # (classes,)

    @classmethod
    def fit(cls, values: Array, codes: Index, weights: Array) -> Self:
        """Minimise the penalised log loss of rows that the regression did not see."""
        terms = _terms(values)
        n_classes = terms.shape[1]
        prior = np.r_[PRIOR_SLOPES, np.zeros(n_classes)]
        if not len(codes):
            return cls(prior[:2], prior[2:])
        counts = weights * min(1 / weights.min(), MOST_REPEATS / weights.mean())
        doubt = IMAGINED_ERRORS / (counts.sum() + 2 * IMAGINED_ERRORS)
        is_own = codes[:, None] == np.arange(n_classes)
        wanted = counts[:, None] * np.where(is_own, 1 - doubt, doubt / (n_classes - 1))
        penalties = np.r_[SLOPE_PENALTY, SLOPE_PENALTY, np.full(n_classes, BIAS_PENALTY)]

        def loss(parameters: Array) -> tuple[float, Array]:
            logs = log_softmax(terms @ parameters[:2] + parameters[2:])
            excess = counts[:, None] * np.exp(logs) - wanted
            pull = penalties * (parameters - prior)
            value = pull @ (parameters - prior) / 2 - np.vdot(wanted, logs)
            gradient = np.r_[np.tensordot(excess, terms), excess.sum(axis=0)] + pull
            return value / counts.sum(), gradient / counts.sum()

        bounds = [(0.0, np.inf)] * 2 + [(-np.inf, np.inf)] * n_classes
        best = minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12).x
        return cls(best[:2], best[2:])

    def logits(self, values: Array) -> Array:
        return np.asarray(_terms(values) @ self.slopes + self.biases)
