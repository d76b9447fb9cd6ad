"""The timed work that several topics share, written once for all contestants.

A task takes what an adapter built, the data and a meter. It returns the answer that is compared
with the reference's, if it has one.
"""

from typing import Any

import numpy as np

from .data import gram
from .meter import Meter
from .spec import Data

RESIDUAL_ROWS = 200
COVERAGE = 0.9


def rmse(predicted: Any, actual: Any) -> float:
    return float(np.sqrt(np.mean((predicted - actual) ** 2)))


def fit(model: Any, data: Data, meter: Meter) -> Any:
    meter.time("fit", lambda: model.fit(data.X, data.y, **data.fit_arguments))
    predicted = model.predict(data.X_test)
    meter.measures["test RMSE"] = rmse(predicted, data.y_test)
    if report := getattr(model, "fit_report_", None):
        meter.measures["solver"] = report.solver
    return predicted


def fit_and_predict(model: Any, data: Data, meter: Meter) -> Any:
    fit(model, data, meter)
    return meter.time("predict", lambda: model.predict(data.X_test))


def fit_and_serve(model: Any, data: Data, meter: Meter) -> Any:
    predicted = fit_and_predict(model, data, meter)
    row = data.X_test[:1]
    meter.time("predict one row", lambda: model.predict(row))
    return predicted


def fit_and_cover(model: Any, data: Data, meter: Meter) -> None:
    fit(model, data, meter)
    if hasattr(model, "predict_interval"):
        low, high = model.predict_interval(data.X_test, COVERAGE)
        record_coverage(low, high, data.y_test, meter)


def fit_and_verify(model: Any, data: Data, meter: Meter) -> None:
    """Where no peer can give a reference, check some equations of the system with NumPy."""
    fit(model, data, meter)
    some, c = slice(RESIDUAL_ROWS), model.dual_coef_
    K = gram(model.kernel, data.X[some], data.X, model.gamma)
    residual = K @ c + model.alpha * c[some] - data.y[some]
    meter.measures["residual"] = float(np.abs(residual).max())


def predict_one_row(predict: Any, data: Data, meter: Meter) -> Any:
    """For a library with no fit of its own."""
    return meter.time("fit", lambda: predict(data.X, data.y, data.X_test[:1]))


def record_coverage(low: Any, high: Any, actual: Any, meter: Meter) -> None:
    """The shares of rows in, below and above their intervals, and in them by fifths."""
    inside = (low <= actual) & (actual <= high)
    fifths = np.array_split(inside[np.argsort(low + high)], 5)
    meter.measures["coverage"] = float(inside.mean())
    meter.measures["below"] = float(np.mean(actual < low))
    meter.measures["above"] = float(np.mean(actual > high))
    meter.measures["fifths"] = [float(fifth.mean()) for fifth in fifths]
    meter.measures["width"] = float(np.mean(high - low))
