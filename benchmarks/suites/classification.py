"""Classification with default settings, beside CatBoost and an SVC tuned on a grid."""

from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

from ..data import Data
from ..measures import losses, over_rows, total_time
from ..meter import Meter
from ..spec import Case, Contestant, Suite
from .real_tables import BY_NAME, MOST_TEST_ROWS, shuffled

ROWS = 1_200
SMALL_DRAWS = 3  # where one split leaves under 200 test rows
LOSS = "relative log loss"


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


def bundled(name: str, draws: int = 1) -> Case:
    load, title = partial(load_bundled, name), name.replace("_", " ")
    return Case(title, classify, ROWS, load=load, draws=draws, on_page=False)


def binned(name: str, *edges: float) -> Case:
    """A regression table, whose classes are the ranges of the target between `edges`."""
    table = BY_NAME[name]

    def load(case: Case, folder: Path, draw: int) -> Data:
        X, y = table.read(folder)
        return shuffled(case, X, np.digitize(y, edges), draw)

    rows = {"rows": ROWS, "test_rows": MOST_TEST_ROWS}
    return Case(name, classify, load=load, file=table.file, on_page=False, **rows)


CLASSES = Suite(
    "classification",
    Contestant("cykrr", "cykrr:classifier"),
    [Contestant("CatBoost", "catboost:Classifier"), Contestant("tuned `SVC`", "sklearn:TunedSVC")],
    [
        bundled("wine", SMALL_DRAWS),
        bundled("iris", SMALL_DRAWS),
        bundled("breast_cancer", SMALL_DRAWS),
        bundled("digits"),
        binned("red wine", 7),
        binned("white wine", 6, 7),
        binned("abalone", 9, 11),
        binned("student", 10),
    ],
    seconds=70,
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
