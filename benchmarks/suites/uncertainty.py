"""Whether intervals cover where that is hard, and the speed of standard deviations."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import data, tasks
from ..data import Data
from ..meter import Meter
from ..spec import BASELINE, Case, Contestant, Suite
from .common import CYKRR, SEARCH, generated

Z_95 = 1.96
GROUP_ROWS = 5
DRAWS = 20

# The ranges of the borehole function's inputs, in the order in which `borehole` names them.
BOREHOLE_LOW = [0.05, 100, 63_070, 990, 63.1, 700, 1_120, 9_855]
BOREHOLE_HIGH = [0.15, 50_000, 115_600, 1_110, 116, 820, 1_680, 12_045]


def cover_from_file(model: Any, rows: Data, meter: Meter) -> None:
    """The intervals come from the model as it was saved and loaded."""
    import cykrr

    meter.time("fit", lambda: model.fit(rows.X, rows.y, **rows.fit_arguments))
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        loaded = cykrr.load(Path(folder, "model"))
        low, high = loaded.predict_interval(rows.X_test, tasks.COVERAGE)
    tasks.record_coverage(low, high, rows.y_test, meter)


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


def borehole(case: Case, folder: Path | None, draw: int) -> Data:
    """The flow of water through a borehole, a usual test of emulators. It has no noise."""
    shape = case.rows + case.test_rows, len(BOREHOLE_LOW)
    X = np.random.default_rng(draw).uniform(BOREHOLE_LOW, BOREHOLE_HIGH, shape)
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = X.T
    log = np.log(reach / radius)
    resistance = log * (1 + upper / lower) + 2 * length * upper / (radius**2 * conductivity)
    return data.split(case, X, 2 * np.pi * upper * (upper_head - lower_head) / resistance)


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


def known_effects(noise: Callable[[Any], Any], case: Case, folder: Path | None, draw: int) -> Data:
    """Two correlated features, an idle one, a dummy that interacts, and a weak one."""
    rng = np.random.default_rng(draw)
    a, b, idle, weak = rng.normal(size=(4, case.rows))
    b = 0.6 * a + 0.8 * b
    dummy = rng.random(case.rows) < 0.3
    y = np.sin(2 * a) + 0.5 * (b + 1) ** 2 + dummy * (2 + a) + 0.05 * weak
    effects = [np.mean(2 * np.cos(2 * a) + dummy), np.mean(b + 1), 0, np.mean(2 + a), 0.05]
    return Data(np.column_stack([a, b, idle, dummy, weak]), rng.normal(y, noise(a)), None, effects)


SEARCH_BASELINE = Contestant(BASELINE.label, "cykrr:search")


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
        hard("`per_feature`, borehole, n = {rows}", 40, borehole, settings={"per_feature": True}),
    ],
    seconds=35,
    lines=["relative width"],
    columns=["coverage", "lowest fifth"],
    repeat_under=0,
)

NOISES = {
    "even noise": lambda a: 0.5,
    "little noise": lambda a: 0.05,
    "uneven noise": lambda a: 0.2 + 0.5 * np.abs(a),
}
EFFECTS = Suite(
    "effects",
    SEARCH,
    [],
    [
        Case(title, cover_effects, 300, load=partial(known_effects, noise), draws=DRAWS)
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
