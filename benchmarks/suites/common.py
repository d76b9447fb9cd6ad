"""The contestants, data sets and kinds of row that several topics use."""

from statistics import geometric_mean
from typing import Any

from .. import data, tasks
from ..measures import over_rows
from ..spec import BASELINE, Case, Contestant

CYKRR = Contestant("cykrr", "cykrr:model")
SEARCH = Contestant("cykrr", "cykrr:search")
SEARCH_BASELINE = Contestant(BASELINE.label, SEARCH.adapter)
SKLEARN = Contestant("scikit-learn", "sklearn:model")
SCRIPT = Contestant("LAPACK script", "lapack:script")

SPEED = [over_rows("Geometric mean", "speed", geometric_mean), over_rows("Lowest", "speed", min)]

KERNEL_NAMES = {"rbf": "RBF", "laplacian": "Laplacian"}

# Gamma and alpha for the standardised rows, which a search chose, but for qm7's.
TUNED = {
    ("kin40k", "rbf"): (0.125, 1e-3),
    ("protein", "rbf"): (1.11, 0.1),
    ("pol", "rbf"): (0.115, 0.1),
    ("california", "rbf"): (0.125, 0.01),
    ("power", "rbf"): (0.25, 0.1),
    ("naval", "rbf"): (0.667, 1e-6),
    ("kin40k", "laplacian"): (0.28, 1e-6),
    ("protein", "laplacian"): (0.69, 0.18),
    ("pol", "laplacian"): (0.118, 1e-6),
    ("california", "laplacian"): (0.11, 0.1),
    ("qm7", "laplacian"): (0.0005, 1e-6),
}


def solver(name: str) -> Contestant:
    return Contestant(f"cykrr `{name}`", "cykrr:model", {"solver": name})


def settings(gamma: float | None = 0.1, alpha: float = 0.01, **more: Any) -> dict[str, Any]:
    return {"kernel": "rbf", "gamma": gamma, "alpha": alpha, **more}


def tuned(name: str, kernel: str, **more: Any) -> dict[str, Any]:
    return settings(*TUNED[name, kernel], kernel=kernel, **more)


def generated(rows: int, task: Any = tasks.fit, title: str = "n = {rows:,}", **more: Any) -> Case:
    return Case(title, task, rows, **{"load": data.generated, "settings": settings()} | more)


def public(name: str, kernel: str, rows: int, task: Any = tasks.fit, **more: Any) -> Case:
    fields = {"title": f"{name}, {KERNEL_NAMES[kernel]}", "settings": tuned(name, kernel)} | more
    return Case(task=task, rows=rows, load=data.public, file=f"{name}.npz", **fields)
