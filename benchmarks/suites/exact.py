"""Exact fits with given parameters, from 40 rows to 100,000."""

from typing import Any

import numpy as np

from .. import tasks
from ..meter import Meter
from ..spec import BASELINE, FLOOR, Contestant, Data, Suite
from .common import CYKRR, SCRIPT, SKLEARN, SPEED, generated, public, settings


def lu_factor(routines: Any, data: Data, meter: Meter) -> Any:
    """Factor a random matrix in place, in the column order that LAPACK takes without a copy."""
    factor, solve = routines
    n = len(data.y)
    A = np.random.default_rng(1).uniform(-1, 1, (n, n)).T
    factors = meter.time("factor", factor, setup=lambda: (A.copy(order="F"),))
    return solve(factors, A @ data.y)


HIGP = Contestant("HiGP", "higp:solver", task=tasks.predict_one_row)

# Where the kernel's spectrum decays slowly, so that no low rank will do.
SLOW = Suite(
    "slow",
    CYKRR,
    [SCRIPT, FLOOR, SKLEARN, HIGP],
    [
        public("protein", "rbf", 10_000, memory=True),
        *(public(name, "rbf", 10_000, without=[SKLEARN, HIGP]) for name in ("kin40k", "pol")),
        *(
            public(name, "laplacian", 10_000, without=[SKLEARN, HIGP])
            for name in ("protein", "kin40k", "pol", "california")
        ),
    ],
    seconds=80,
    lines=["peak memory"],
    columns=["solver", "difference"],
    summaries=SPEED,
)

SLOW_LARGE = Suite(
    "slow-30000",
    CYKRR,
    [FLOOR],
    [
        public(name, kernel, 30_000, tasks.fit_and_verify, memory=True)
        for kernel in ("rbf", "laplacian")
        for name in ("protein", "kin40k")
    ],
    seconds=65,
    columns=["peak memory", "solver", "residual"],
    summaries=SPEED,
)

HUGE = Suite(
    "slow-100000",
    CYKRR,
    [FLOOR],
    [
        generated(
            100_000,
            tasks.fit_and_verify,
            "Laplacian, n = {rows:,}, within {max_memory}",
            settings=settings(0.1, 0.1, kernel="laplacian", max_memory="4GB"),
            memory=True,
        )
    ],
    seconds=150,
    columns=SLOW_LARGE.columns,
)

FAST = Suite(
    "fast",
    CYKRR,
    [SCRIPT, BASELINE],
    [
        public("california", "rbf", 10_000),
        public("power", "rbf", 9_568),
        public("naval", "rbf", 10_000),
    ],
    seconds=25,
    columns=["solver", "difference"],
)

SIZES = Suite(
    "sizes",
    CYKRR,
    [SKLEARN, SCRIPT, Contestant("kernelforge", "kernelforge:Model"), BASELINE],
    [
        generated(40, tasks.fit_and_serve, test_rows=40),
        generated(1_000, tasks.fit_and_serve, on_page=False),
        generated(4_000, tasks.fit_and_serve, test_rows=4_000),
    ],
    seconds=25,
    columns=["difference"],
)

SHAPES = Suite(
    "shapes",
    CYKRR,
    [SKLEARN, SCRIPT, BASELINE],
    [
        generated(2_500, title="{features:,} features", features=5_000, settings=settings(2e-4)),
        generated(2_500, title="{targets:,} targets", targets=1_000),
    ],
    seconds=20,
    columns=["difference"],
)

LU = Suite(
    "lu",
    Contestant("cykrr", "cykrr:lu"),
    [Contestant("SciPy", "lapack:lu")],
    [generated(rows, lu_factor, settings={}) for rows in (1_000, 4_000)],
    seconds=6,
    columns=["difference"],
)
