"""The work that is timed, written once for all contestants.

A task takes what an adapter built, the data and a meter. It returns the answer that is compared
with the reference's, if it has one.
"""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from .data import Data, rbf
from .meter import Meter

RESIDUAL_ROWS = 200
DASK_CHUNKS = 20
DASK_WARM_UP_STEP = 100  # a first fit on these rows of every chunk loads the code on every worker
DISTINCT_TABLE_ROWS = 10_000  # a longer table repeats these: formatting all would take seconds
FIRST_FIT = "import pickle, sys; m, X, y = pickle.load(sys.stdin.buffer); m.fit(X, y).predict(X)"


def rmse(predicted: Any, actual: Any) -> float:
    return float(np.sqrt(np.mean((predicted - actual) ** 2)))


def fit(model: Any, data: Data, meter: Meter) -> Any:
    meter.time("fit", lambda: model.fit(data.X, data.y, **data.fit_arguments))
    predicted = model.predict(data.X_test)
    meter.measures["test RMSE"] = rmse(predicted, data.y_test)
    if report := getattr(model, "fit_report_", None):
        meter.measures["solver"] = report.solver
    if hasattr(model, "best_error_"):
        meter.measures["validation RMSE"] = float(model.best_error_)
    return predicted


def fit_and_predict(model: Any, data: Data, meter: Meter) -> Any:
    fit(model, data, meter)
    return meter.time("predict", lambda: model.predict(data.X_test))


def fit_and_serve(model: Any, data: Data, meter: Meter) -> Any:
    predicted = fit_and_predict(model, data, meter)
    row = data.X_test[:1]
    meter.time("predict one row", lambda: model.predict(row))
    return predicted


def fit_and_verify(model: Any, data: Data, meter: Meter) -> None:
    """Where no peer can give a reference, check some equations of the system with NumPy."""
    fit(model, data, meter)
    some, c = slice(RESIDUAL_ROWS), model.dual_coef_
    residual = rbf(data.X[some], data.X, model.gamma) @ c + model.alpha * c[some] - data.y[some]
    meter.measures["residual"] = float(np.abs(residual).max())


def predict_std(model: Any, data: Data, meter: Meter) -> Any:
    """The first call is timed with the fit, since either one may build the factor."""
    meter.time("fit and first call", lambda: model.fit(data.X, data.y).predict_std(data.X_test))
    std = meter.time("later calls", lambda: model.predict_std(data.X_test))
    return std / std.mean()  # cykrr estimates the signal's variance; the peer is given 1


def predict_interval(model: Any, data: Data, meter: Meter) -> None:
    low, high = meter.time(
        "fit and interval", lambda: model.fit(data.X, data.y).predict_interval(data.X_test, 0.9)
    )
    meter.measures["coverage"] = float(np.mean((low <= data.y_test) & (data.y_test <= high)))


def first_fold(model: Any, data: Data, meter: Meter) -> None:
    meter.measures["test RMSE"] = meter.time("fit", lambda: _fold_error(model, data, 0))


def all_folds(model: Any, data: Data, meter: Meter) -> None:
    folds = np.unique(data.raw["fold"])
    errors = meter.time("ten fits", lambda: [_fold_error(model, data, fold) for fold in folds])
    meter.measures["test RMSE"] = float(np.mean(errors))


def _fold_error(model: Any, data: Data, fold: int) -> float:
    X, y, test = data.raw["X"], data.raw["y"], data.raw["fold"] == fold
    return rmse(model.fit(X[~test], y[~test]).predict(X[test]), y[test])


def lu_factor(routines: Any, data: Data, meter: Meter) -> Any:
    """Factor a random matrix in place, in the column order that LAPACK takes without a copy."""
    factor, solve = routines
    n = len(data.y)
    A = np.random.default_rng(1).uniform(-1, 1, (n, n)).T
    factors = meter.time("factor", factor, setup=lambda: (A.copy(order="F"),))
    return solve(factors, A @ data.y)


def fit_on_dask(contestant: Any, data: Data, meter: Meter) -> Any:
    """The cluster is running, warm and holds the rows before the clock starts."""
    import dask.array

    model, start_cluster = contestant
    with start_cluster() as cluster, cluster.get_client() as client:
        chunk = len(data.y) // DASK_CHUNKS
        X = dask.array.from_array(data.X, (chunk, -1))
        y = dask.array.from_array(data.y, chunk)
        X, y = client.persist([X, y])
        dask.distributed.wait([X, y])
        model.fit(X[::DASK_WARM_UP_STEP], y[::DASK_WARM_UP_STEP])
        return fit(model, Data(X, y, data.X_test, data.y_test), meter)


def tables(program: Any, data: Data, meter: Meter) -> Any:
    """From one CSV file to a saved model, and from another to a CSV file of predictions."""
    with tempfile.TemporaryDirectory() as folder:
        train, test, model, out = (Path(folder, f) for f in ("a.csv", "b.csv", "model", "out.csv"))
        _write_table(train, data.X, data.y)
        _write_table(test, data.X_test, data.y_test)
        meter.time("fit", lambda: program.fit(train, model))
        meter.time("predict", lambda: program.predict(model, test, out))
        return np.loadtxt(out, skiprows=1) if out.exists() else None


def _write_table(path: Path, X: Any, y: Any) -> None:
    rows = np.column_stack([X, y])[:DISTINCT_TABLE_ROWS]
    with path.open("w") as file:
        print(*(f"x{j}" for j in range(X.shape[1])), "y", sep=",", file=file)
        lines = "".join(",".join(f"{value:.6f}" for value in row) + "\n" for row in rows)
        file.writelines([lines] * (len(X) // len(rows)))


def start_up(model: Any, data: Data, meter: Meter) -> None:
    """A new interpreter, alone and with a first fit, which pays for any deferred import."""

    def python(code: str, stdin: bytes = b"") -> None:
        subprocess.run([sys.executable, "-c", code], input=stdin, check=True)

    meter.time("import", lambda: python(f"import {type(model).__module__}"))
    job = pickle.dumps((model, data.X, data.y))
    meter.time("import, fit and predict", lambda: python(FIRST_FIT, job))
