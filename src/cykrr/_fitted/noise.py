"""How the variance of the residuals changes from row to row.

Its logarithm is a sum of curves, each in one signal, such as the prediction or a feature. That is
a gamma regression of the squared residuals with a log link, fitted by Fisher scoring: the
dispersion model of Smyth, "Generalized linear models with varying dispersion" (1989). Curves join
one at a time, while they raise the marginal likelihood enough.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from cykrr._data.scaling import binary_units
from cykrr._types import Array, Index

KNOTS = 16  # quantiles of a signal
MOST_CURVES = 5
LEAST_ROWS = 30
SCORING_STEPS = 8
LEAST_DISPERSION = 0.1  # Gaussian residuals have 2; residuals of one size would have 0
MOST_LEVERAGE = 0.5
PLAIN_SCORE = 4  # deviations; even noise reaches it once in 16,000 tests

# These gave the best interval score, and the best worst fifth, on 32 real tables.
DEGREE = 6  # of a curve, as a polynomial in the rank
SPREADS = np.array([0.2, 0.4, 0.8, 1.6, 3.2])  # prior deviations of a curve's linear coefficient
LARGEST_RATIO = 10  # of a squared residual to its variance; an outlier counts as no more


class Curve(NamedTuple):
    """A term of the log variance: straight between its knots, and flat beyond them."""

    signal: int
    knots: Array
    values: Array


class Signal:
    """A quantity that noise may vary with, at the held-out rows.

    Its curve must raise the log marginal likelihood by more than `threshold`. At the knots, it is
    a sum of Legendre polynomials in their ranks, of which the higher ones are damped.
    """

    def __init__(self, values: Array, threshold: float) -> None:
        self.threshold = threshold
        levels = (np.arange(KNOTS) + 0.5) / KNOTS * (len(values) - 1)
        self.knots = np.interp(levels, np.arange(len(values)), np.sort(values))
        below = self.knots.searchsorted(self.knots, "left")
        up_to = self.knots.searchsorted(self.knots, "right")
        ranks = (below + up_to - 1) / (KNOTS - 1) - 1  # from -1 to 1, and shared by ties
        at_knots = legvander(ranks, DEGREE)[:, 1:] / np.arange(1, DEGREE + 1)
        places = np.interp(values, self.knots, np.arange(KNOTS))
        hats = np.maximum(1 - np.abs(places - np.arange(KNOTS)[:, None]), 0)
        self.at_knots = at_knots - hats.mean(axis=1) @ at_knots
        self.design = hats.T @ self.at_knots
        self._spectrum = np.linalg.eigh(self.design.T @ self.design)

    def evidence(self, misfit: Array, dispersion: float) -> Array:
        """What a curve would gain beyond the threshold, under each of `SPREADS`."""
        eigenvalues, vectors = self._spectrum
        scores = misfit @ self.design @ vectors / dispersion
        shrinkage = 1 + np.outer(SPREADS**2, eigenvalues / dispersion)
        gains = np.outer(SPREADS**2, scores**2) / shrinkage - np.log(shrinkage)
        return np.asarray(gains.sum(axis=1) / 2 - self.threshold)


def _misfit(squares: Array, fitted: Array) -> Array:
    """The working residuals of the gamma regression."""
    return np.asarray(np.minimum(squares / np.exp(fitted), LARGEST_RATIO) - 1)


def fit_curves(
    residuals: Array, signals: dict[int, Signal], dependence: float
) -> tuple[list[Curve], Array]:
    """Curves for these residuals, and their sum at each row as if it had been left out.

    `dependence` is the number of rows that are worth one independent row.
    """
    count = len(residuals)
    if count < LEAST_ROWS * dependence or not residuals.any():
        return [], np.zeros(count)
    squares = (residuals / np.abs(residuals).max()) ** 2
    squares /= squares.mean()
    spreads: dict[int, float] = {}  # of the chosen signals
    coefficients = np.zeros(1)
    fitted = left_out = np.zeros(count)
    while len(spreads) < min(MOST_CURVES, len(signals)):
        misfit = _misfit(squares, fitted)
        dispersion = dependence * max(float(misfit.var()), LEAST_DISPERSION)
        others = [each for each in signals if each not in spreads]
        evidence = np.array([signals[each].evidence(misfit, dispersion) for each in others])
        if evidence.max() <= 0:
            break
        best, spread = np.unravel_index(evidence.argmax(), evidence.shape)
        spreads[others[best]] = SPREADS[spread]

        design = np.column_stack([np.ones(count), *(signals[each].design for each in spreads)])
        penalty = np.append(0, np.repeat(dispersion / np.square(list(spreads.values())), DEGREE))
        inverse = np.linalg.inv(design.T @ design + np.diag(penalty))
        coefficients = np.append(coefficients, np.zeros(DEGREE))
        for _ in range(SCORING_STEPS):
            coefficients += inverse @ (_misfit(squares, fitted) @ design - penalty * coefficients)
            fitted = design @ coefficients
        leverage = dependence * (design @ inverse * design).sum(axis=1)
        leverage = np.minimum(leverage, MOST_LEVERAGE)
        left_out = fitted - coefficients[0] - _misfit(squares, fitted) * leverage / (1 - leverage)

    curves = [
        Curve(each, signals[each].knots, signals[each].at_knots @ own)
        for each, own in zip(spreads, coefficients[1:].reshape(-1, DEGREE), strict=True)
    ]
    return curves, left_out


def plainly_uneven(residuals: Array, predictions: Array, signals: dict[int, Signal]) -> Index:
    """The targets whose noise has a trend or a bend in their prediction or in a shared signal.

    It is the score test of Breusch and Pagan (1979), for all targets at once.
    """
    sizes = _standardized(np.abs(residuals))
    trend = _standardized(predictions)
    scores = [np.einsum("it,it->t", sizes, each) for each in (trend, _standardized(np.abs(trend)))]
    for signal in signals.values():
        scores.extend(_standardized(signal.design[:, :2]).T @ sizes)
    return np.flatnonzero(np.abs(scores).max(axis=0) > PLAIN_SCORE * np.sqrt(len(sizes)))


def _standardized(columns: Array) -> Array:
    columns = columns / binary_units(columns)
    columns -= columns.mean(axis=0)
    return np.asarray(columns / np.maximum(columns.std(axis=0), np.finfo(float).eps))
