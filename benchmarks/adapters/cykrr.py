"""cykrr, through each of its interfaces."""

import contextlib
import io
from pathlib import Path
from typing import Any, Self

import numpy as np

import cykrr


def model(**settings: Any) -> Any:
    return cykrr.KRRModel(progress=False, **settings)


def search(**settings: Any) -> Any:
    return cykrr.KRRModelCV(progress=False, **settings)


def automatic(max_memory: str | None = None, **_: Any) -> Any:
    """The search with no arguments, which is not told a row's kernel, gamma and alpha."""
    return search(max_memory=max_memory)


def classifier() -> Any:
    return cykrr.KRRClassifierCV(progress=False)


def banded(bands: list[range], cv: int) -> Any:
    kernel = sum(cykrr.Linear(columns=band) for band in bands)
    return search(kernel=kernel, cv=cv, alpha_per_target=True)


def _kernels(parts: dict[str, float]) -> list[Any]:
    classes = {"rbf": cykrr.RBF, "laplacian": cykrr.Laplacian}
    return [classes[name](gamma=gamma) for name, gamma in parts.items()]


def summed(parts: dict[str, float], alpha: float) -> Any:
    return model(kernel=sum(_kernels(parts)), alpha=alpha)


class Apart:
    """A model for each part of a sum: the time to beat, though not the same answer."""

    def __init__(self, parts: dict[str, float], alpha: float) -> None:
        self.models = [model(kernel=kernel, alpha=alpha) for kernel in _kernels(parts)]

    def fit(self, X: Any, y: Any) -> Self:
        for each in self.models:
            each.fit(X, y)
        return self

    def predict(self, X: Any) -> Any:
        return sum(each.predict(X) for each in self.models) / len(self.models)


class Learner:
    """Active learning: each round adds the pool's most uncertain rows to the model."""

    def __init__(self, **settings: Any) -> None:
        self.model = model(**settings)

    def learn(self, X: Any, y: Any, known: int, rounds: int, batch: int) -> Any:
        taken, pool = np.arange(known), np.arange(known, len(y))
        self.model.fit(X[taken], y[taken])
        for _ in range(rounds):
            picked = self.pick(X[pool], batch)
            taken, pool = np.append(taken, pool[picked]), np.delete(pool, picked)
            self.update(X, y, taken, batch)
        return self.model.predict

    def pick(self, pool: Any, batch: int) -> Any:
        return self.model.most_uncertain(pool, batch)

    def update(self, X: Any, y: Any, taken: Any, batch: int) -> None:
        self.model.partial_fit(X[taken[-batch:]], y[taken[-batch:]])


class RefittingLearner(Learner):
    """The same loop with `predict_std` and `fit` alone."""

    def pick(self, pool: Any, batch: int) -> Any:
        return np.argsort(self.model.predict_std(pool))[-batch:]

    def update(self, X: Any, y: Any, taken: Any, batch: int) -> None:
        self.model.fit(X[taken], y[taken])


def encoder() -> Any:
    from cykrr._data.columns import Columns

    return lambda frame: Columns.learn(frame, encode=True).table(frame)


def drop_in(**settings: Any) -> Any:
    from cykrr.sklearn import KernelRidge

    return KernelRidge(**settings)


def lu() -> Any:
    from cykrr.linalg import lu_factor, lu_solve

    return lambda A: (A, lu_factor(A)), lambda factors, b: lu_solve(*factors, b)


def on_dask(workers: int, **settings: Any) -> Any:
    from dask.distributed import LocalCluster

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


def forces(length: float, alpha: float) -> Any:
    def predict(X: Any, J: Any, y: Any, G: Any, X_new: Any, J_new: Any) -> Any:
        fitted = model(kernel=cykrr.RBF(lengthscale=length), alpha=alpha)
        fitted.fit(X, y, gradients=G, directions=J)
        return fitted.predict(X_new), np.matvec(J_new, fitted.predict_gradient(X_new))

    return predict


def tanimoto() -> Any:
    return lambda bits: lambda: cykrr.Tanimoto()(bits)
