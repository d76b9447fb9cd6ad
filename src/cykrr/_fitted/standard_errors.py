"""Standard errors for linear functionals of a fitted function, such as its mean slopes.

Each estimate is a weighted sum of the targets, vᵀy. Hainmueller and Hazlett, "Kernel regularized
least squares" (2014), give it the variance σ² vᵀv. Here σ comes from held-out rows, White's
sandwich takes over where it is larger, and the bias from shrinkage is added.
"""

from typing import NamedTuple

import numpy as np

from cykrr._data.scaling import Scaling, binary_units, root_of_dots
from cykrr._data.validation import Data, dense
from cykrr._fitted.calibration import calibration_of
from cykrr._methods.state import State
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._types import Array, Index


class Functionals(NamedTuple):
    """Each is a multiple of the function's mean, plus a contrast that is 0 for a constant."""

    weights: Array  # (rows, functionals) of the contrasts' estimates
    moves: Array  # (features, functionals): the contrasts of the features themselves
    levels: Array  # (functionals,) the multiples, which are 0 without a transform


def _balancing(data: Data, weights: Array, moves: Array, run: Run) -> Array:
    """What to add to the weights, so that they estimate a linear function without bias.

    `moves` holds each functional's values on the features themselves. The ridge is one row's worth.
    """
    X = dense(data.X)
    shares = data.active_weights / data.active_weights.mean()
    scaling = Scaling.of(X, shares)
    Z = dense(scaling(X))
    weighted = shares[:, None] * Z
    imbalance = moves / scaling.deviation[:, None] - matmul(Z.T, weights, run)
    products = matmul(weighted.T, Z, run) + np.eye(Z.shape[1])
    return matmul(weighted, np.asarray(np.linalg.solve(products, imbalance), float), run)


def _level_error(state: State, data: Data, latent: Array) -> Array:
    """What the mean of y leaves open of a transform's `factor`, as a shift of the function."""
    if state.transform is None:
        return np.zeros(latent.shape[1])
    misses = state.transform.quantile(data.y) - state.transform.mean(latent)
    slopes = state.transform.slope(latent)
    shifts = np.divide(misses, slopes, out=np.zeros_like(misses), where=slopes > 0)
    return root_of_dots(shifts, shifts) / len(shifts)


def standard_errors(
    state: State, data: Data, latent: Array, targets: Index, functionals: Functionals, run: Run
) -> Array:
    """(functionals, targets). The rows of `data` are active, and `latent` is the fit at them."""
    calibration, sizes = calibration_of(state, run), binary_units(functionals.weights)
    weights, moves, levels = (each / sizes for each in functionals)  # a transform's can be vast
    y = data.y[:, targets]
    unit = binary_units(y)
    residuals = (y - latent[:, targets]) / unit
    noise = (calibration.errors[targets] / unit) ** 2
    balancing = _balancing(data, weights, moves, run)

    # A close fit leaves residuals that are too small, so they give only the pattern of the noise.
    pattern: Array = residuals**2 + np.finfo(float).tiny
    by_weight: Array = 1 / data.active_weights[:, None]
    squares: Array = np.square(weights + balancing).T
    even = matmul(squares, by_weight / by_weight.mean(), run)
    sandwich = matmul(squares, pattern / pattern.mean(axis=0), run)
    level = np.maximum((_level_error(state, data, latent)[targets] / unit) ** 2, noise / len(y))
    variance = np.maximum(even, sandwich) * noise + np.outer(levels**2, level)
    variance *= calibration.dependence[targets]

    # The bias, on the linear part of y and on the fitted function.
    on_linear = matmul(balancing.T, y / unit, run)
    on_fitted = matmul((weights + balancing).T, residuals, run)
    bias = np.maximum(on_linear**2, on_fitted**2)
    if len(y) < state.n_rows:  # so few rows would show more noise than bias
        return np.asarray(np.outer(sizes, unit) * np.sqrt(variance * len(y) / state.n_rows))
    return np.asarray(np.outer(sizes, unit) * np.sqrt(variance + bias))
