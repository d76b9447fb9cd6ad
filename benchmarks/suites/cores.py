"""How the work scales with threads, and how it slows when other processes want the cores."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..meter import Meter
from ..spec import Case, Contestant, Data, Suite
from . import exact, job
from .common import CYKRR, SCRIPT, generated, settings, solver

CORES = os.process_cpu_count()
THREADS = [*(2**power for power in range((CORES - 1).bit_length())), CORES]
NEIGHBOUR = """
import pickle, sys
model, X, y = pickle.load(sys.stdin.buffer)
print(flush=True)
while True:
    {work}
"""


@contextmanager
def neighbour(work: str, model: Any, data: Data) -> Iterator[None]:
    """Another process, which repeats a line of Python until the block ends."""
    command = [sys.executable, "-c", NEIGHBOUR.format(work=work)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            pickle.dump((model, data.X, data.y), process.stdin)
            process.stdin.flush()
            if not process.stdout.readline():
                raise ChildProcessError("the neighbour did not start")
            yield
        finally:
            process.kill()


def fit_on_busy_cores(model: Any, data: Data, meter: Meter) -> None:
    meter.time("alone", lambda: model.fit(data.X, data.y))
    for step, work in ("beside a busy process", "pass"), ("two at once", "model.fit(X, y)"):
        with neighbour(work, model, data):
            meter.time(step, lambda: model.fit(data.X, data.y))
        meter.measures[f"{step}, over alone"] = meter.seconds[step] / meter.seconds["alone"]


def by_threads(name: str, ours: Contestant, peers: list[Contestant], *cases: Case) -> Suite:
    return Suite(f"threads-{name}", ours, peers, cases, 40, ["speed-up"], threads=THREADS)


SEARCH = Contestant("cykrr", "cykrr:automatic")
CATBOOST = Contestant("CatBoost", "catboost:on_arrays")

BUSY = Suite(
    "busy",
    SEARCH,
    [CATBOOST],
    [generated(1_200, fit_on_busy_cores, "search, n = {rows:,}", draws=3)],
    seconds=40,
    lines=["beside a busy process, over alone", "two at once, over alone"],
    repeat_under=0,
)

SCALING = [
    by_threads("search", SEARCH, BUSY.peers, generated(1_200)),
    by_threads(
        "job", job.OURS, [job.SCRIPT_FIT, job.CATBOOST_FIT], generated(12_000, job.whole_job)
    ),
    by_threads("cholesky", solver("cholesky"), [SCRIPT], generated(6_000)),
    by_threads("lu", exact.LU.ours, exact.LU.peers, replace(exact.LU.cases[0], rows=6_000)),
    by_threads(
        "fit",
        CYKRR,
        [SCRIPT],
        generated(20_000),
        generated(
            200_000,
            title="n = {rows:,}, m = {n_centers:,}",
            settings=settings(n_centers=2_000),
            without=[SCRIPT],
        ),
    ),
]
