"""Simulators without noise, on 20 + 10d points, beside scikit-learn's Gaussian processes."""

from statistics import geometric_mean, mean

from .. import tasks
from ..measures import OVER_BEST, by_halves, over_rows, total_time
from ..simulators import HALVES
from ..spec import Case, Contestant, Suite
from .common import SEARCH, SEARCH_BASELINE

SIMULATORS = Suite(
    "simulators",
    SEARCH,
    [
        Contestant("RBF process", "sklearn:Emulator", {"nu": float("inf")}),
        Contestant("Matérn process", "sklearn:Emulator", {"nu": 2.5}),
        SEARCH_BASELINE,
    ],
    [
        Case(
            name,
            tasks.fit_and_cover,
            20 + 10 * len(each.ranges),
            each.load,
            draws=3,
            group=half,
            on_page=False,
        )
        for half, simulators in HALVES.items()
        for name, each in simulators.items()
    ],
    seconds=60,
    lines=["test RMSE", OVER_BEST, "coverage"],
    summaries=[
        *by_halves(OVER_BEST, {"geometric mean": geometric_mean, "worst": max}),
        total_time(),
        over_rows("Mean", "coverage", mean),
    ],
    repeat_under=0,
)
