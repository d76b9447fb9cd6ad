"""Errors of predictions. Shapes that differ are an error, never broadcast."""

import numpy as np
from numpy.typing import ArrayLike

from cykrr._data.scaling import binary_units
from cykrr._data.validation import as_floats, as_table, as_weights, dense
from cykrr._types import Array, TableLike
from cykrr.errors import ShapeMismatchError


def _pair(y_true: TableLike, y_pred: TableLike) -> tuple[Array, Array]:
    true = as_floats(dense(as_table(y_true, "y_true")), "y_true")
    pred = as_floats(dense(as_table(y_pred, "y_pred")), "y_pred")
    if true.shape != pred.shape:
        raise ValueError(f"y_true has shape {true.shape} but y_pred has shape {pred.shape}")
    if not true.size:
        raise ValueError("y_true has no values to score")
    return true, pred


def rmse(y_true: TableLike, y_pred: TableLike) -> float:
    """The root of the mean squared error, over all rows and targets.

    Parameters
    ----------
    y_true, y_pred : array-like of the same shape

    Returns
    -------
    float
    """
    true, pred = _pair(y_true, y_pred)
    errors = np.ravel(true - pred)
    unit = binary_units(errors)
    return float(unit * np.sqrt(np.mean((errors / unit) ** 2)))


def mae(y_true: TableLike, y_pred: TableLike) -> float:
    """The mean absolute error, over all rows and targets.

    Parameters
    ----------
    y_true, y_pred : array-like of the same shape

    Returns
    -------
    float
    """
    true, pred = _pair(y_true, y_pred)
    return float(np.mean(np.abs(true - pred)))


def accuracy(y_true: TableLike, y_pred: TableLike, pct_close: float = 0.10) -> float:
    """The share of predictions with |error| < |y_true · pct_close|.

    Parameters
    ----------
    y_true, y_pred : array-like of the same shape
    pct_close : float, default=0.1

    Returns
    -------
    float
    """
    if not pct_close >= 0:
        raise ValueError(f"pct_close must be at least 0, such as 0.1 for 10%, not {pct_close}")
    true, pred = _pair(y_true, y_pred)
    return float(np.mean(np.abs(true - pred) < np.abs(true * pct_close)))


def r2(y_true: TableLike, y_pred: TableLike, sample_weight: ArrayLike | None = None) -> float:
    """R², averaged over the targets. A constant target scores 1 if it is matched, and else 0.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,) or (n, t)
    sample_weight : array-like of shape (n,), optional

    Returns
    -------
    float
    """
    true, pred = (np.atleast_1d(dense(as_table(y, "y"))) for y in (y_true, y_pred))
    if len(true) != len(pred):
        raise ShapeMismatchError(len(pred), len(true))
    true, pred = _pair(*(y[:, None] if y.ndim == 1 else y for y in (true, pred)))
    weights = as_weights(sample_weight, len(true))
    unit = binary_units(true)
    true, pred = true / unit, pred / unit
    error = np.average((true - pred) ** 2, axis=0, weights=weights)
    shifted = true - true[0 if weights is None else weights.argmax()]  # exactly 0 for a constant
    shifted -= np.average(shifted, axis=0, weights=weights)
    variance = np.average(shifted**2, axis=0, weights=weights)
    lost = np.divide(error, variance, out=(error > 0).astype(float), where=variance > 0)
    return float(1 - lost.mean())
