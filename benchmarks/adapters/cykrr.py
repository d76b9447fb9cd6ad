"""cykrr, through each of its interfaces."""

import contextlib
import io
import multiprocessing
from pathlib import Path
from typing import Any

import cykrr


def model(**settings: Any) -> Any:
    return cykrr.KRRModel(progress=False, **settings)


def search(**settings: Any) -> Any:
    return cykrr.KRRModelCV(progress=False, **settings)


def automatic(kernel: str = "rbf", **_: Any) -> Any:
    """The search with no grid, which is not told a case's gamma and alpha."""
    return search(kernel=kernel)


def drop_in(**settings: Any) -> Any:
    from cykrr.sklearn import KernelRidge

    return KernelRidge(**settings)


def lu() -> Any:
    from cykrr.linalg import lu_factor, lu_solve

    return lambda A: (A, lu_factor(A)), lambda factors, b: lu_solve(*factors, b)


def on_dask(workers: int, **settings: Any) -> Any:
    from dask.distributed import LocalCluster

    # Dask's workers inherit the default start method, and do not know the runner's.
    multiprocessing.set_start_method("spawn", force=True)
    return model(**settings), lambda: LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


class CommandLine:
    """`cykrr fit` and `cykrr predict`, in this process so that their memory can be read."""

    def __init__(self, **settings: Any) -> None:
        self.options = [f"--{name}={value}" for name, value in settings.items()]

    def fit(self, table: Path, model: Path) -> None:
        plain = "--no-standardize", "--no-intercept"
        self._run("fit", table, "--target=y", "-o", model, *plain, *self.options)

    def predict(self, model: Path, table: Path, out: Path) -> None:
        self._run("predict", model, table, "-o", out)

    def _run(self, *arguments: Any) -> None:
        from cykrr.cli import main

        with contextlib.redirect_stdout(io.StringIO()):
            if status := main(list(map(str, arguments))):
                raise RuntimeError(f"cykrr {arguments[0]} ended with status {status}")
