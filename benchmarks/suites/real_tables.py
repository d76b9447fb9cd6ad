"""Real tables as pandas reads them, with default settings, beside boosted trees and xRFM."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import Any

import numpy as np

from .. import tasks
from ..measures import by_halves, losses, over_rows, total_time
from ..meter import Meter
from ..spec import Case, Contestant, Data, Suite
from .common import SEARCH, SEARCH_BASELINE

TRAINING_SHARE = 0.7  # at most
MOST_TEST_ROWS = 4_000
ROWS_FOR_FIFTHS = 1_000  # with 200 rows in a fifth, chance moves its coverage by 2 points
SPLITS = 3
MOST_DRAWS = 8
QUANTILES = [0.05, 0.95]
ERROR = "relative test RMSE"


@dataclass(frozen=True)
class Table:
    file: str
    rows: int  # that have a target
    target: str | int = "y"
    leaks: tuple[str, ...] = ()  # columns that give the target away
    options: dict[str, Any] = field(default_factory=dict)  # of read_csv

    def read(self, folder: Path) -> tuple[Any, Any]:
        import pandas as pd

        if self.file.endswith(".npz"):
            with np.load(folder / self.file) as file:
                return pd.DataFrame(file["X"]).add_prefix("x"), file["y"]
        frame = pd.read_csv(folder / self.file, **self.options).drop(columns=list(self.leaks))
        frame = frame.dropna(axis=1, how="all").dropna(subset=[self.target])
        y = frame.pop(self.target).to_numpy()
        return frame.rename(columns=str), y

    def load(self, case: Case, folder: Path, draw: int) -> Data:
        return shuffled(case, *self.read(folder), draw)


def shuffled(case: Case, X: Any, y: Any, draw: int) -> Data:
    order = np.random.default_rng(draw).permutation(len(y))
    count = min(case.rows, int(TRAINING_SHARE * len(y)))
    train, test = order[:count], order[count:][: case.test_rows]
    return Data(X.iloc[train], y[train], X.iloc[test], y[test])


def csv(name: str, rows: int, target: str | int, *leaks: str, **options: Any) -> Table:
    return Table(f"tables/{name}", rows, target, leaks, options)


# The search was designed on the first half. The second only checks it.
HALVES = {
    "development": {
        "red wine": csv("winequality-red.csv", 1_599, "quality", sep=";"),
        "abalone": csv("abalone.csv", 4_177, 8, header=None),
        "housing": csv("california_housing.csv", 20_640, "median_house_value"),
        "ames": csv("ames_train.csv", 1_460, "SalePrice"),
        "insurance": csv("insurance.csv", 1_338, "charges"),
        "hitters": csv("Hitters.csv", 263, "Salary"),
        "mpg": csv("auto-mpg.data", 398, "mpg", sep=r"\s+", na_values="?"),
        "pollution": csv("pollution.csv", 41_757, "pm2.5"),
        "student": csv("student-mat.csv", 395, "G3", sep=";"),
        "hour": csv("hour.csv", 17_379, "count", "casual", "registered"),
        "cardekho": csv("cardekho.csv", 8_128, "selling_price"),
        "taxis": csv("taxis.csv", 6_433, "fare", "total", "tip"),
        "airfoil": Table("airfoil.npz", 1_503),
        "energy": Table("energy.npz", 768),
        "pol": Table("pol.npz", 15_000),
        "power": Table("power.npz", 9_568),
    },
    "unseen": {
        "white wine": csv("winequality-white.csv", 4_898, "quality"),
        "used cars": csv("usedcars.csv", 150, "price"),
        "sacramento": csv("Sacramento.csv", 932, "price"),
        "cars93": csv(
            "Cars93.csv", 93, "Price", "Min.Price", "Max.Price", dtype={"Cylinders": "category"}
        ),
        "supermarket": csv("supermarket_sales.csv", 1_000, "Rating"),
        "imports": csv("auto_imports.csv", 201, 25, header=None, na_values="?"),
        "fires": csv("forestfires.csv", 517, "area"),
        "delaney": csv("delaney_solubility_with_descriptors.csv", 1_144, "logS"),
        "seoul": csv("SeoulBikeData.csv", 8_760, "Rented Bike Count", encoding="cp1252"),
        "air": csv("AirQualityUCI_comma.csv", 8_991, "C6H6(GT)", na_values=[-200]),
        "life": csv("life_expectancy.csv", 2_078, "Life expectancy "),
        "planets": csv("planets.csv", 808, "distance"),
        "concrete": Table("concrete.npz", 1_030),
        "yacht": Table("yacht.npz", 308),
        "kin40k": Table("kin40k.npz", 40_000),
        "protein": Table("protein.npz", 45_730),
    },
}
BY_NAME = {name: table for half in HALVES.values() for name, table in half.items()}
ON_PAGE = ("taxis",)  # dates, and many categories


def cases(rows: int, task: Callable[..., Any], on_page: Sequence[str] = ()) -> list[Case]:
    common = {"test_rows": MOST_TEST_ROWS, "draws": SPLITS}
    return [
        Case(
            name,
            task,
            rows,
            table.load,
            file=table.file,
            group=half,
            on_page=name in on_page,
            **common,
        )
        for half, tables in HALVES.items()
        for name, table in tables.items()
    ]


def rows_left(case: Case) -> int:
    available = BY_NAME[case.name].rows
    return available - min(case.rows, int(TRAINING_SHARE * available))


def once(model: Any, data: Data, meter: Meter) -> None:
    """One draw of a small table has too few test rows for fifths: `SMALL_COVERAGE` has those."""
    tasks.fit_and_cover(model, data, meter)
    if len(data.y_test) < ROWS_FOR_FIFTHS:
        meter.measures.pop("fifths", None)


def fit_quantiles(model: Any, data: Data, meter: Meter) -> None:
    meter.time("fit", lambda: model.fit(data.X, data.y))
    predicted = model.predict_quantiles(data.X_test, QUANTILES)
    misses = data.y_test[:, None] - predicted
    meter.measures["pinball loss"] = float(np.mean(misses * (np.array(QUANTILES) - (misses < 0))))
    tasks.record_coverage(*predicted.T, data.y_test, meter)


COVERAGE = [
    over_rows("Mean", "coverage", mean),
    over_rows("Median", "lowest fifth", median),
    over_rows("Lowest", "lowest fifth", min),
]
CATBOOST = Contestant("CatBoost", "catboost:Regressor")
BOOSTING = Contestant("`HistGradientBoosting`", "sklearn:Boosting")

TABLES = Suite(
    "tables",
    SEARCH,
    [
        CATBOOST,
        Contestant("CatBoost on dummies", "catboost:on_dummies"),
        BOOSTING,
        Contestant("xRFM", "xrfm:Regressor"),
        SEARCH_BASELINE,
    ],
    cases(1_200, once, ON_PAGE),
    seconds=400,
    lines=[ERROR, "coverage", "lowest fifth"],
    summaries=[
        *by_halves(ERROR, {"median": median, "worst": max}),
        over_rows("Geometric mean", ERROR, geometric_mean),
        losses(ERROR, 0.05),
        total_time(),
        *COVERAGE,
    ],
    repeat_under=0,
)


def tables_of(rows: int, seconds: float, least: int = 0) -> Suite:
    """The tables of at least `least` rows, with another number of them for training."""
    return replace(
        TABLES,
        name=f"tables-{rows}",
        peers=[CATBOOST, BOOSTING, SEARCH_BASELINE],
        cases=[case for case in cases(rows, once) if BY_NAME[case.name].rows >= least],
        seconds=seconds,
    )


SMALLER = tables_of(300, 170)
LARGEST = tables_of(10_000, 180, least=15_000)

PINBALL = Suite(
    "quantiles",
    SEARCH,
    [Contestant("CatBoost's quantile models", "catboost:Quantiles", {"quantiles": QUANTILES})],
    cases(1_200, fit_quantiles),
    seconds=400,
    lines=["relative pinball loss", "below", "above"],
    summaries=[
        *by_halves("relative pinball loss", {"median": median, "worst": max}),
        over_rows("Mean", "below", mean),
        over_rows("Mean", "above", mean),
        total_time(),
    ],
    repeat_under=0,
)

SMALL_COVERAGE = Suite(
    "coverage-small-tables",
    SEARCH,
    [],
    [
        replace(case, draws=min(math.ceil(ROWS_FOR_FIFTHS / rows), MOST_DRAWS))
        for case in cases(1_200, tasks.fit_and_cover)
        if (rows := rows_left(case)) < ROWS_FOR_FIFTHS
    ],
    seconds=45,
    lines=["coverage", "lowest fifth"],
    summaries=COVERAGE,
    repeat_under=0,
)
