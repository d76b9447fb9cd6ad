"""Forces and other gradients, and fingerprints."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

import numpy as np

from .. import data, tasks
from ..measures import over_rows
from ..meter import Meter
from ..simulators import HALVES, Simulator
from ..spec import Case, Contestant, Data, Suite
from .common import SEARCH

STEP = 1e-6  # of each range, for a simulator's derivatives
ERROR = "relative test RMSE"


def molecule(case: Case, folder: Path, draw: int) -> Data:
    """X holds the inverse distances and their Jacobian, and y the energies and their gradients."""
    with np.load(folder / case.file) as file:
        positions, energies, forces = (file[name] for name in "REF")
    n, atoms, _ = positions.shape
    i, j = np.triu_indices(atoms, 1)
    offsets, signs = positions[:, i] - positions[:, j], np.eye(atoms)[j] - np.eye(atoms)[i]
    X = 1 / np.linalg.norm(offsets, axis=2)
    J = np.einsum("pa,npc,np->nacp", signs, offsets, X**3).reshape(n, 3 * atoms, -1)
    y = np.c_[energies - energies.mean(), -forces.reshape(n, -1)]
    return data.split(case, np.concatenate([X[:, None], J], axis=1), y)


def fit_forces(predict: Any, data: Data, meter: Meter) -> None:
    def parts(rows: Any) -> tuple[Any, Any]:
        return np.ascontiguousarray(rows[:, 0]), np.ascontiguousarray(rows[:, 1:])

    arguments = *parts(data.X), *parts(data.y), *parts(data.X_test)
    _, gradients = meter.time("fit", lambda: predict(*arguments))
    meter.measures["test MAE"] = float(np.abs(gradients - data.y_test[:, 1:]).mean())


FORCES = Suite(
    "forces",
    Contestant("cykrr", "cykrr:forces"),
    [Contestant("kernelforge", "kernelforge:forces")],
    [
        Case("ethanol, {rows:,} geometries", fit_forces, rows, molecule, settings, "ethanol.npz")
        for rows, settings in [
            (200, {"length": 1, "alpha": 1e-4}),
            (1_000, {"length": 1, "alpha": 1e-5}),
        ]
    ],
    seconds=150,
    lines=["test MAE"],
    repeat_under=0,
)


def with_slopes(simulator: Simulator, case: Case, folder: Path | None, draw: int) -> Data:
    rows = simulator.load(case, folder, draw)
    steps, f = STEP * np.ptp(simulator.ranges, axis=1), simulator.function
    rises = [f(*(rows.X + step).T) - f(*(rows.X - step).T) for step in np.diag(steps)]
    return replace(rows, fit_arguments={"gradients": np.transpose(rises) / (2 * steps)})


def without_slopes(model: Any, data: Data, meter: Meter) -> None:
    tasks.fit_and_cover(model, replace(data, fit_arguments={}), meter)


GRADIENTS = Suite(
    "gradients",
    SEARCH,
    [Contestant("cykrr without gradients", SEARCH.adapter, task=without_slopes)],
    [
        Case(
            name,
            tasks.fit_and_cover,
            10 + 5 * len(each.ranges),
            partial(with_slopes, each),
            draws=3,
            on_page=False,
        )
        for simulators in HALVES.values()
        for name, each in simulators.items()
    ],
    seconds=20,
    lines=[ERROR, "coverage"],
    summaries=[
        over_rows("Geometric mean of {count}", ERROR, geometric_mean),
        over_rows("Worst", ERROR, max),
        over_rows("Mean", "coverage", mean),
    ],
    repeat_under=0,
)

LIPOPHILICITY = Case(
    "lipophilicity, {rows:,} molecules",
    tasks.fit,
    3_360,
    data.unscaled,
    file="lipophilicity.npz",
    test_rows=840,
)

FINGERPRINTS = Suite(
    "fingerprints",
    SEARCH,
    [Contestant("CatBoost", "catboost:on_arrays"), Contestant("random forest", "sklearn:forest")],
    [LIPOPHILICITY],
    seconds=40,
    lines=["test RMSE"],
    repeat_under=0,
)


def similarities(prepared: Any, data: Data, meter: Meter) -> Any:
    return meter.time("fit", prepared(data.X > 0))[:100].astype(float)


TANIMOTO = Suite(
    "tanimoto",
    Contestant("cykrr", "cykrr:tanimoto"),
    [Contestant("NumPy product", "lapack:tanimoto"), Contestant("RDKit", "rdkit:tanimoto")],
    [replace(LIPOPHILICITY, task=similarities)],
    seconds=10,
    columns=["difference"],
)
