"""Real tables as pandas reads them, with default settings, beside boosted trees and xRFM."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

from .. import tasks
from ..data import Data
from ..measures import losses, over_rows, total_time
from ..meter import Meter
from ..spec import Case, Contestant, Suite, Summary
from .common import SEARCH

TRAINING_SHARE = 0.7  # at most
MOST_TEST_ROWS = 4_000
ROWS_FOR_FIFTHS = 1_000  # with 200 rows in a fifth, chance moves its coverage by 2 points
MOST_DRAWS = 8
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
ON_PAGE = ("hour", "taxis", "cardekho")  # dates, many categories, and numbers with units


def fit_and_cover(model: Any, data: Data, meter: Meter) -> None:
    tasks.fit(model, data, meter)
    if hasattr(model, "predict_interval"):
        low, high = model.predict_interval(data.X_test, tasks.COVERAGE)
        tasks.record_coverage(low, high, data.y_test, meter)


def cases(rows: int) -> list[Case]:
    common = {"task": fit_and_cover, "rows": rows, "test_rows": MOST_TEST_ROWS}
    return [
        Case(name, load=table.load, file=table.file, group=half, on_page=name in ON_PAGE, **common)
        for half, tables in HALVES.items()
        for name, table in tables.items()
    ]


def rows_left(case: Case) -> int:
    available = BY_NAME[case.name].rows
    return available - min(case.rows, int(TRAINING_SHARE * available))


def once(model: Any, data: Data, meter: Meter) -> None:
    """One draw of a small table has too few test rows for fifths: `SMALL_COVERAGE` has those."""
    fit_and_cover(model, data, meter)
    if len(data.y_test) < ROWS_FOR_FIFTHS:
        meter.measures.pop("fifths", None)


def errors(title: str, group: str | None = None) -> list[Summary]:
    return [
        over_rows(f"{title}: median", ERROR, median, group),
        over_rows(f"{title}: worst", ERROR, max, group),
    ]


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
    ],
    [replace(case, task=once) for case in cases(1_200)],
    seconds=260,
    lines=[ERROR, "coverage", "lowest fifth"],
    summaries=[
        *errors("All {count}"),
        *errors("Development half", "development"),
        *errors("Unseen half", "unseen"),
        losses(ERROR, 0.05),
        total_time(),
        *COVERAGE,
    ],
    repeat_under=0,
)

LARGER = replace(
    TABLES,
    name="tables-3000",
    peers=[CATBOOST, BOOSTING],
    cases=[replace(c, on_page=False) for c in cases(3_000) if BY_NAME[c.name].rows > 4_500],
    seconds=85,
)

SMALL_COVERAGE = Suite(
    "coverage-small-tables",
    SEARCH,
    [],
    [
        replace(case, draws=min(math.ceil(ROWS_FOR_FIFTHS / rows), MOST_DRAWS), on_page=False)
        for case in cases(1_200)
        if (rows := rows_left(case)) < ROWS_FOR_FIFTHS
    ],
    seconds=45,
    lines=["coverage", "lowest fifth"],
    summaries=COVERAGE,
    repeat_under=0,
)
