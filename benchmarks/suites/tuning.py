"""Grids, errors that others have published, and banded ridge."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from .. import data, tasks
from ..meter import Meter
from ..spec import BASELINE, Case, Contestant, Data, Suite
from .common import SEARCH, generated

# The mean test RMSE of a Gaussian process with one scale per feature, over the same ten folds.
PUBLISHED_RMSE = {"yacht": 0.16, "energy": 0.46, "concrete": 4.95, "airfoil": 1.69}
BANDS = [range(*ends) for ends in pairwise([0, 40, 400, 2_400])]


def one_fold(case: Case, folder: Path, draw: int) -> Data:
    with np.load(folder / case.file) as file:
        X, y, test = file["X"], file["y"], file["fold"] == draw
    return Data(X[~test][: case.rows], y[~test][: case.rows], X[test], y[test])


def recordings(case: Case, folder: Path | None, draw: int) -> Data:
    """Like brain recordings: each target mixes the bands in its own way, and some are all noise."""
    rng, rows = np.random.default_rng(draw), case.rows + case.test_rows
    X = rng.normal(size=(rows, BANDS[-1].stop))
    shares = rng.dirichlet([0.3] * len(BANDS), case.targets)
    signal = rng.uniform(-0.15, 0.8, case.targets).clip(0)
    y = rng.normal(size=(rows, case.targets)) * np.sqrt(1 - signal)
    for band, share in zip(BANDS, shares.T, strict=True):
        slopes = rng.normal(size=(len(band), case.targets)) / np.sqrt(len(band))
        y += X[:, band] @ slopes * np.sqrt(share * signal)
    return data.split(case, X, y)


def fit_for_mae(model: Any, rows: Data, meter: Meter) -> None:
    predicted = tasks.fit(model, rows, meter)
    meter.measures["test MAE"] = float(np.abs(predicted - rows.y_test).mean())


GRID = Suite(
    "grid",
    Contestant("cykrr", "cykrr:search", {"cv": 5}),
    [
        Contestant("`GridSearchCV`", "sklearn:search"),
        Contestant(BASELINE.label, "cykrr:search", {"cv": 5}),
    ],
    [
        generated(
            2_000,
            title="7 gammas × 7 alphas, n = {rows:,}",
            settings={"gammas": np.geomspace(0.003, 0.3, 7), "alphas": np.geomspace(1e-5, 10, 7)},
        )
    ],
    seconds=32,
    columns=["difference"],
)

PUBLISHED = Suite(
    "published",
    SEARCH,
    [],
    [
        Case(
            f"{name} (published: {error})",
            tasks.fit,
            rows=1_500,
            load=one_fold,
            file=f"{name}.npz",
            draws=10,
        )
        for name, error in PUBLISHED_RMSE.items()
    ],
    seconds=30,
    columns=["test RMSE"],
    repeat_under=0,
)

MOLECULES = Suite(
    "qm7",
    SEARCH,
    [
        Contestant(
            "cykrr, told: unscaled Laplacian",
            "cykrr:search",
            {"kernel": "laplacian", "standardize": False, "per_feature": False},
        )
    ],
    [Case("n = {rows:,}", fit_for_mae, 1_000, load=data.unscaled, file="qm7.npz", test_rows=6_000)],
    seconds=5,
    lines=["test MAE"],
    repeat_under=0,
)

BANDED = Suite(
    "banded",
    Contestant("cykrr", "cykrr:banded"),
    [Contestant("himalaya", "himalaya:Banded")],
    [
        Case(
            "{rows:,} rows, {targets:,} targets",
            tasks.fit,
            rows=1_500,
            settings={"bands": BANDS, "cv": 5},
            load=recordings,
            targets=2_000,
            test_rows=600,
        )
    ],
    seconds=100,
    lines=["test RMSE"],
)
