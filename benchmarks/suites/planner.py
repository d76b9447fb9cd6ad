"""The planner's choice beside each named solver, on random problems that it was not fitted to."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import tasks
from ..measures import near_best
from ..meter import Meter
from ..spec import Case, Data, Suite
from .common import CYKRR, SPEED, solver

FIRST_SEED = 2_000_000  # beyond those that `fit_planner` fits to and checks on
PROBLEMS = 100
MOST_ROWS = 6_000
CHECKED_ROWS = 200


def problem(seed: int, case: Case, folder: Path | None, draw: int) -> Data:
    from .. import fit_planner

    kernel, X, y, alpha = fit_planner.draw(seed, case.rows)
    return Data(X, y, X[:CHECKED_ROWS], y[:CHECKED_ROWS], {}, {"kernel": kernel, "alpha": alpha})


def fit(model: Any, data: Data, meter: Meter) -> Any:
    (rows, features), targets = data.X.shape, data.y.shape[1]
    meter.measures["problem"] = f"{rows:,} × {features}, t = {targets}"
    np.ones((rows, rows))  # or whoever goes first would pay for memory that has gone cold
    return tasks.fit(model, data, meter)


PLANNER = Suite(
    "planner",
    CYKRR,
    [solver(name) for name in ("cholesky", "mixed_cg", "lowrank_cg", "vecchia_cg")],
    [
        Case(f"problem {k}", fit, MOST_ROWS, load=partial(problem, FIRST_SEED + k), on_page=False)
        for k in range(PROBLEMS)
    ],
    seconds=220,
    columns=["problem", "solver", "difference"],
    summaries=[near_best(0.2), *SPEED],
    repeat_under=0.4,
    cut_off=True,
)
