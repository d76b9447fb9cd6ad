"""Adding rows to a fitted model, and active learning."""

from typing import Any

from .. import tasks
from ..meter import Meter
from ..spec import BASELINE, Contestant, Data, Suite
from .common import CYKRR, generated, public

BATCH = 5
KNOWN_SHARE = 0.2  # of the rows. The rest are the pool, and as many again are taken from it


def add_rows(model: Any, data: Data, meter: Meter) -> Any:
    """The first call after a fit may have to build the factor that later calls extend."""
    first, later = slice(-2 * BATCH, -BATCH), slice(-BATCH, None)

    def fitted() -> tuple[Any]:
        return (model.fit(data.X[: first.start], data.y[: first.start]),)

    def extended() -> tuple[Any]:
        return (fitted()[0].partial_fit(data.X[first], data.y[first]),)

    meter.time("first call", lambda m: m.partial_fit(data.X[first], data.y[first]), fitted)
    meter.time("later calls", lambda m: m.partial_fit(data.X[later], data.y[later]), extended)
    return model.predict(data.X_test)


def refit(model: Any, data: Data, meter: Meter) -> Any:
    meter.time("first call", lambda: model.fit(data.X, data.y))
    meter.seconds["later calls"] = meter.seconds["first call"]
    return model.predict(data.X_test)


def learn_actively(learner: Any, data: Data, meter: Meter) -> Any:
    known = int(KNOWN_SHARE * len(data.y))
    plan = {"known": known, "rounds": known // BATCH, "batch": BATCH}
    predict = meter.time("all rounds", lambda: learner.learn(data.X, data.y, **plan))
    predicted = predict(data.X_test)
    meter.measures["test RMSE"] = tasks.rmse(predicted, data.y_test)
    return predicted


ADD_ROWS = Suite(
    "partial-fit",
    CYKRR,
    [
        Contestant("refit by cykrr `cholesky`", "cykrr:model", {"solver": "cholesky"}, refit),
        Contestant("refit by LAPACK script", "lapack:script", task=refit),
    ],
    [generated(3_000, add_rows, "five rows added to {rows:,}")],
    seconds=6,
    columns=["difference"],
)

ACTIVE = Suite(
    "active",
    Contestant("cykrr", "cykrr:Learner"),
    [
        Contestant("incremental NumPy", "lapack:Learner"),
        Contestant(BASELINE.label, "cykrr:RefittingLearner"),
    ],
    [public("qm7", "laplacian", 2_500, learn_actively, title="qm7, rounds of five")],
    seconds=22,
    lines=["test RMSE"],
    columns=["difference"],
)
