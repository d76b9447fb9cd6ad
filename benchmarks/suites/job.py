"""The whole job: tune, fit and give intervals, beside what the others take for one fit."""

from dataclasses import replace
from typing import Any

from .. import tasks
from ..meter import Meter
from ..spec import Case, Contestant, Data, Suite
from .common import SPEED, public, tuned

NEW_ROWS = 2_000


def whole_job(model: Any, data: Data, meter: Meter) -> None:
    def intervals() -> Any:
        return model.predict_interval(data.X_test, tasks.COVERAGE)

    low, high = meter.time("fit", lambda: (model.fit(data.X, data.y), intervals())[1])
    tasks.record_coverage(low, high, data.y_test, meter)
    later = Meter(meter.repeat_under)
    later.time("intervals", intervals)
    predicted = later.time("predict", lambda: model.predict(data.X_test))
    meter.measures["test RMSE"] = tasks.rmse(predicted, data.y_test)
    meter.measures["intervals over predict"] = later.seconds["intervals"] / later.seconds["predict"]


def one_fit(name: str, adapter: str) -> Contestant:
    return Contestant(f"{name}: one fit", adapter, task=tasks.fit)


def row(name: str, kernel: str, rows: int, **more: Any) -> Case:
    """Those who make one fit are given the best kernel and parameters that are known."""
    title = f"{name}, {{rows:,}} rows"
    return public(name, kernel, rows, whole_job, title=title, test_rows=NEW_ROWS, **more)


def headline(case: Case) -> Case:
    return replace(case, headline=case.title)


OURS = Contestant("cykrr: tune, fit, intervals", "cykrr:automatic")
SCRIPT_FIT = one_fit("LAPACK script", "lapack:script")
SKLEARN_FIT = one_fit("scikit-learn", "sklearn:model")
CATBOOST_FIT = one_fit("CatBoost", "catboost:on_arrays")
MEASURES = {"lines": ["test RMSE"], "columns": ["coverage", "intervals over predict"]}

JOB = Suite(
    "job",
    OURS,
    [SCRIPT_FIT, SKLEARN_FIT, CATBOOST_FIT],
    [
        headline(row("protein", "laplacian", 12_000)),
        headline(row("kin40k", "rbf", 12_000, without=[SKLEARN_FIT])),
    ],
    seconds=85,
    summaries=SPEED[:1],
    **MEASURES,
)

SMALL = Suite(
    "job-small",
    OURS,
    [Contestant("scikit-learn's GP: tune, fit, intervals", "sklearn:TunedProcess")],
    [headline(row("california", "laplacian", 1_200))],
    seconds=25,
    lines=["test RMSE", "coverage"],
)

LARGE = Suite(
    "job-large",
    OURS,
    [one_fit("cykrr", "cykrr:model")],
    [
        row(
            "protein",
            "laplacian",
            45_730 - NEW_ROWS,
            settings=tuned("protein", "laplacian", max_memory="4GB"),
            memory=True,
        )
    ],
    seconds=70,
    lines=["test RMSE", "peak memory"],
    columns=MEASURES["columns"],
)
