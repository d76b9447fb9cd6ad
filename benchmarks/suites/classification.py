"""Classification with default settings, beside CatBoost and an SVC tuned on a grid."""

from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

from ..measures import losses, over_rows, total_time
from ..meter import Meter
from ..spec import Case, Contestant, Data, Suite
from .real_tables import BY_NAME, MOST_TEST_ROWS, SPLITS, Table, csv, shuffled

ROWS = 1_200
LOSS = "relative log loss"
KIDNEY = csv(
    "kidney.csv",
    400,
    "classification",
    "id",
    na_values="\t?",
    converters={"classification": str.strip},
)


def classify(model: Any, data: Data, meter: Meter) -> None:
    from sklearn.metrics import log_loss

    meter.time("fit", lambda: model.fit(data.X, data.y))
    meter.measures["accuracy"] = float(np.mean(model.predict(data.X_test) == data.y_test))
    if hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(data.X_test)
        meter.measures["log loss"] = log_loss(data.y_test, probabilities, labels=np.unique(data.y))


def load_bundled(name: str, case: Case, folder: Path | None, draw: int) -> Data:
    from sklearn import datasets

    X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    return shuffled(case, X, y.to_numpy(), draw)


def load_binned(name: str, edges: list[float], case: Case, folder: Path, draw: int) -> Data:
    X, y = BY_NAME[name].read(folder)
    return shuffled(case, X, np.digitize(y, edges), draw)


def row(title: str, load: Any, file: str | None = None) -> Case:
    sizes = {"test_rows": MOST_TEST_ROWS, "draws": SPLITS}
    return Case(title, classify, ROWS, load, file=file, on_page=False, **sizes)


def bundled(name: str) -> Case:
    return row(name.replace("_", " "), partial(load_bundled, name))


def binned(name: str, *edges: float) -> Case:
    """A regression table, whose classes are the ranges of the target between `edges`."""
    return row(name, partial(load_binned, name, edges), BY_NAME[name].file)


def labelled(name: str, table: Table) -> Case:
    return row(name, table.load, table.file)


CLASSES = Suite(
    "classification",
    Contestant("cykrr", "cykrr:classifier"),
    [Contestant("CatBoost", "catboost:Classifier"), Contestant("tuned `SVC`", "sklearn:TunedSVC")],
    [
        bundled("wine"),
        bundled("iris"),
        bundled("breast_cancer"),
        bundled("digits"),
        binned("red wine", 7),
        binned("white wine", 6, 7),
        binned("abalone", 9, 11),
        binned("student", 10),
        binned("insurance", 45_000),  # a rare class
        labelled("loan", csv("loan.csv", 614, "Loan_Status", "Loan_ID")),
        labelled("kidney", KIDNEY),  # the classes separate
    ],
    seconds=150,
    lines=["accuracy", "log loss"],
    summaries=[
        over_rows("Mean of {count}", "accuracy", mean),
        over_rows("Median", LOSS, median),
        losses(LOSS, 0.05),
        total_time(),
        over_rows("Lowest", "speed", min),
    ],
    repeat_under=0,
)
