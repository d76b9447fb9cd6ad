"""Nyström's approximation: in memory, from a mapped file, and on Dask."""

from typing import Any

from .. import data, tasks
from ..meter import Meter
from ..spec import BASELINE, Case, Contestant, Data, Suite
from .common import CYKRR, generated, settings

DASK_CHUNKS = 20
DASK_WARM_UP_STEP = 100  # a first fit on these rows of every chunk loads the code on every worker


def fit_on_dask(contestant: Any, rows: Data, meter: Meter) -> Any:
    """The cluster is running, warm and holds the rows before the clock starts."""
    import dask.array

    model, start_cluster = contestant
    with start_cluster() as cluster, cluster.get_client() as client:
        chunk = len(rows.y) // DASK_CHUNKS
        X = dask.array.from_array(rows.X, (chunk, -1))
        y = dask.array.from_array(rows.y, chunk)
        X, y = client.persist([X, y])
        dask.distributed.wait([X, y])
        model.fit(X[::DASK_WARM_UP_STEP], y[::DASK_WARM_UP_STEP])
        return tasks.fit(model, Data(X, y, rows.X_test, rows.y_test), meter)


def row(rows: int, centres: int, task: Any = tasks.fit, **more: Any) -> Case:
    title, chosen = "n = {rows:,}, m = {n_centers:,}", settings(0.05, n_centers=centres)
    return generated(rows, task, title, settings=chosen, test_rows=50_000, **more)


PIPELINE = Contestant("`Nystroem` + `Ridge`", "sklearn:nystroem")

NYSTROEM = Suite(
    "nystroem",
    CYKRR,
    [PIPELINE, BASELINE],
    [row(200_000, 500, memory=True, without=[PIPELINE]), row(200_000, 2_000, memory=True)],
    seconds=65,
    lines=["peak memory", "test RMSE"],
)

MEMORY_MAPPED = Suite(
    "memory-mapped",
    CYKRR,
    [],
    [row(1_000_000, 1_000, form=data.memory_mapped, memory=True)],
    seconds=10,
    columns=["peak memory", "test RMSE"],
)

DASK = Suite(
    "dask",
    Contestant("two workers", "cykrr:on_dask", {"workers": 2}),
    [Contestant("one worker", "cykrr:on_dask", {"workers": 1})],
    [row(500_000, 500, fit_on_dask)],
    seconds=30,
    columns=["difference"],
)
