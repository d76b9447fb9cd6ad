"""Neighbours beside the exact fit, and the search with no arguments on many rows."""

from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from .. import data, tasks
from ..measures import over_rows
from ..meter import Meter
from ..spec import Case, Contestant, Data, Suite
from .common import CYKRR, SEARCH, SPEED, public

COVERED_ROWS = 4_000
ERROR = "relative test RMSE"


def noisy_table(case: Case, folder: Path | None, draw: int) -> Data:
    """Friedman's function and a ripple in two more of the ten features, with noise of 1."""
    rng = np.random.default_rng(draw)
    a, b, c, d, e, f, g = (X := rng.random((case.rows + case.test_rows, 10))).T[:7]
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + 3 * np.sin(20 * f * g)
    return data.split(case, X, rng.normal(y))


def with_gaps(case: Case, folder: Path, draw: int) -> Data:
    with np.load(folder / case.file) as file:
        return Data(*(file[name] for name in ("X", "y", "X_test", "y_test")))


def fit_and_predict(model: Any, data: Data, meter: Meter) -> None:
    """Both are timed as one, since neighbours do their work when they are asked."""
    predicted = meter.time("fit", lambda: model.fit(data.X, data.y).predict(data.X_test))
    meter.measures["test RMSE"] = tasks.rmse(predicted, data.y_test)


def fit_and_cover(model: Any, data: Data, meter: Meter) -> None:
    fit_and_predict(model, data, meter)
    if hasattr(model, "predict_interval"):
        some = slice(None, None, 1 + len(data.y_test) // COVERED_ROWS)
        low, high = model.predict_interval(data.X_test[some], tasks.COVERAGE)
        tasks.record_coverage(low, high, data.y_test[some], meter)
        meter.measures["solver"] = model.fit_report_.solver


NEIGHBOURS = Suite(
    "neighbours",
    Contestant("cykrr, 2,048 neighbours", CYKRR.adapter, {"n_neighbors": 2_048}),
    [Contestant("cykrr, exact", CYKRR.adapter)],
    [
        public(name, kernel, rows, fit_and_predict, test_rows=2_000, on_page=kernel == "rbf")
        for name, kernel, rows in [
            ("protein", "laplacian", 43_000),
            ("protein", "rbf", 43_000),
            ("kin40k", "laplacian", 38_000),
            ("kin40k", "rbf", 38_000),
            ("california", "laplacian", 18_000),
        ]
    ],
    seconds=90,
    lines=[ERROR],
    summaries=[over_rows("Median", ERROR, median), SPEED[0]],
    repeat_under=0,
)

CATBOOST = Contestant("CatBoost", "catboost:on_arrays")
GPBOOST = Contestant("GPBoost", "gpboost:Vecchia")
TABLE = Case("noisy table, {rows:,} rows", fit_and_cover, 0, noisy_table, test_rows=20_000)

ANY_SIZE = Suite(
    "any-size",
    SEARCH,
    [CATBOOST, GPBOOST],
    [
        replace(TABLE, rows=100_000, memory=True, without=[CATBOOST, GPBOOST]),
        replace(TABLE, rows=300_000, without=[GPBOOST]),
        replace(TABLE, rows=1_000_000, memory=True, without=[CATBOOST, GPBOOST]),
        Case(
            "satellite, in the gaps",
            fit_and_cover,
            105_569,
            with_gaps,
            file="satellite.npz",
            without=[CATBOOST],
        ),
    ],
    seconds=200,
    lines=["test RMSE", "peak memory"],
    columns=["coverage", "solver"],
    repeat_under=0,
)
