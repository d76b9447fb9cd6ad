"""Whether intervals cover where that is hard, and the speed of standard deviations."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import data, tasks
from ..measures import over_rows
from ..meter import Meter
from ..simulators import HALVES
from ..spec import BASELINE, Case, Contestant, Data, Suite
from .common import CYKRR, SEARCH, SEARCH_BASELINE, generated

Z_95 = 1.96
GROUP_ROWS = 5
DRAWS = 20
BOREHOLE = HALVES["development"]["borehole"]


def cover_from_file(model: Any, rows: Data, meter: Meter) -> None:
    """The intervals come from the model as it was saved and loaded."""
    import cykrr

    meter.time("fit", lambda: model.fit(rows.X, rows.y, **rows.fit_arguments))
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        loaded = cykrr.load(Path(folder, "model"))
        low, high = loaded.predict_interval(rows.X_test, tasks.COVERAGE)
    tasks.record_coverage(low, high, rows.y_test, meter)


def estimate_error(model: Any, rows: Data, meter: Meter) -> None:
    tasks.fit_and_cover(model, rows, meter)
    meter.measures["estimated over real error"] = model.best_error_ / meter.measures["test RMSE"]


def cover_effects(model: Any, rows: Data, meter: Meter) -> None:
    """`y_test` holds the true mean effects."""
    found = meter.time("fit and effects", lambda: model.fit(rows.X, rows.y).effects())
    inside = np.abs(found["effect"] - rows.y_test) <= Z_95 * found["std_error"]
    meter.measures["coverage"] = float(inside.mean())
    meter.measures["features"] = inside.tolist()


def predict_std(model: Any, rows: Data, meter: Meter) -> Any:
    """The first call is timed with the fit, since either one may build the factor."""
    meter.time("fit and first call", lambda: model.fit(rows.X, rows.y).predict_std(rows.X_test))
    std = meter.time("later calls", lambda: model.predict_std(rows.X_test))
    return std / std.mean()  # cykrr estimates the signal's variance; the peer is given 1


def curved(case: Case, folder: Path | None, draw: int) -> Data:
    """Two of the features matter, and the noise is even."""
    rng, count = np.random.default_rng(draw), case.rows + case.test_rows
    X = rng.uniform(-2, 2, (count, case.features))
    return data.split(case, X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=count))


def skewed(noise: float, case: Case, folder: Path | None, draw: int) -> Data:
    """The target's logarithm is one feature, plus normal noise."""
    rng = np.random.default_rng(draw)
    X = rng.normal(size=(case.rows + case.test_rows, case.features))
    return data.split(case, X, rng.lognormal(X[:, 0], noise))


def prices(case: Case, folder: Path | None, draw: int) -> Data:
    """Skewed features in unlike units, and noise in proportion to the target."""
    rng, count = np.random.default_rng(draw), case.rows + case.test_rows
    X = np.exp(rng.normal(size=(count, 4)) * [1, 0.4, 0.3, 0.5]) * [3e4, 1_500, 3, 20]
    return data.split(case, X, X @ [1, 80, 9e3, -300] * (1 + 0.2 * rng.normal(size=count)))


def doubled(rows: Data) -> Data:
    return replace(rows, X=rows.X.repeat(2, axis=0), y=rows.y.repeat(2))


def grouped(rows: Data) -> Data:
    """Each training row becomes a group of nearly equal rows."""
    rng, groups = np.random.default_rng(1), np.arange(len(rows.y)).repeat(GROUP_ROWS)
    X = rng.normal(rows.X[groups], 0.01)
    y = rng.normal(rows.y[groups], 0.02)
    return replace(rows, X=X, y=y, fit_arguments={"groups": groups})


def known_effects(noise: float, growth: float, case: Case, folder: Path | None, draw: int) -> Data:
    """Two correlated features, an idle one, a dummy that interacts, and a weak one."""
    rng = np.random.default_rng(draw)
    a, b, idle, weak = rng.normal(size=(4, case.rows))
    b = 0.6 * a + 0.8 * b
    dummy = rng.random(case.rows) < 0.3
    y = np.sin(2 * a) + 0.5 * (b + 1) ** 2 + dummy * (2 + a) + 0.05 * weak
    effects = [np.mean(2 * np.cos(2 * a) + dummy), np.mean(b + 1), 0, np.mean(2 + a), 0.05]
    y = rng.normal(y, noise + growth * np.abs(a))
    return Data(np.column_stack([a, b, idle, dummy, weak]), y, None, effects)


def hard(title: str, rows: int, load: Any = curved, **more: Any) -> Case:
    fields = {"features": 3, "draws": DRAWS, "without": [SEARCH_BASELINE]} | more
    return Case(title, cover_from_file, rows, load=load, **fields)


HARD = Suite(
    "coverage",
    SEARCH,
    [SEARCH_BASELINE],
    [
        hard("even noise, n = {rows}", 300, without=[]),
        hard("noise that grows with the target, n = {rows}", 400, prices),
        hard("{rows} groups of five; new groups", 100, form=grouped),
        hard("{rows} rows, each twice", 300, form=doubled),
        hard("`per_feature`, {rows} × 20", 50, features=20, settings={"per_feature": True}),
        hard(
            "`per_feature`, borehole, n = {rows}", 40, BOREHOLE.load, settings={"per_feature": True}
        ),
    ],
    seconds=35,
    lines=["relative width"],
    columns=["coverage", "lowest fifth"],
    repeat_under=0,
)

SKEWED = Suite(
    "skewed",
    SEARCH,
    [SEARCH_BASELINE],
    [
        hard(
            f"log-normal noise of {noise}, n = {{rows:,}}",
            rows,
            partial(skewed, noise),
            draws=10,
            without=[],
        )
        for noise, rows in [(0.3, 300), (0.8, 300), (0.8, 1_200)]
    ],
    seconds=15,
    lines=["below", "above", "relative width"],
    repeat_under=0,
)

ESTIMATE = "estimated over real error"
ESTIMATES = Suite(
    "estimates",
    SEARCH,
    [],
    [
        Case(
            "{rows:,} × {features:,}",
            estimate_error,
            rows,
            curved,
            features=features,
            draws=draws,
            on_page=False,
        )
        for rows, draws in [(100, 10), (300, 5), (1_000, 3), (10_000, 1)]
        for features in (2, 20, 100, 500, 1_000)
    ],
    seconds=200,
    columns=["test RMSE", ESTIMATE, "coverage"],
    summaries=[
        over_rows(title, measure, statistic)
        for measure in (ESTIMATE, "coverage")
        for title, statistic in [("Lowest", min), ("Highest", max)]
    ],
    repeat_under=0,
)

NOISES = {"even noise": (0.5, 0), "little noise": (0.05, 0), "uneven noise": (0.2, 0.5)}
EFFECTS = Suite(
    "effects",
    SEARCH,
    [],
    [
        Case(title, cover_effects, 300, load=partial(known_effects, *noise), draws=DRAWS)
        for title, noise in NOISES.items()
    ],
    seconds=20,
    columns=["coverage", "lowest feature"],
    repeat_under=0,
)

STD = Suite(
    "std",
    CYKRR,
    [Contestant("`GaussianProcessRegressor`", "sklearn:FixedProcess"), BASELINE],
    [generated(3_000, predict_std, test_rows=3_000)],
    seconds=12,
    columns=["difference"],
)
