"""The caller's kernels and grids, and the natural size of gamma and alpha for given rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._basis import compiled_basis, finite
from .._fitting import make_space
from .._run import Run
from .._simd import core
from .._state import Space
from .._types import Array, Index, Input
from .._validation import Data, as_floats, as_table
from ..kernels import Kernel, Matern, as_kernel

SAMPLE_ROWS = 100  # their 4,950 pairs give a median within a few percent


def read_grid(values: Input, name: str) -> Array | None:
    if values is None:
        return None
    grid = np.atleast_1d(as_floats(as_table(values, name), name))
    if grid.ndim > 1 or not grid.size or grid.min() < 0:
        raise ValueError(
            f"{name} must be a list of numbers that are at least 0, or None for an automatic "
            f"search, not {values!r}"
        )
    return grid


def _sample(data: Data) -> Index:
    """Positions among the active rows, in no step with any period of theirs."""
    n = data.n_active
    return np.sort(np.random.default_rng(0).choice(n, min(n, SAMPLE_ROWS), replace=False))


@dataclass(frozen=True, eq=False)
class Family:
    """One entry of `kernel`: a fixed kernel, or one whose gamma is open."""

    given: Any  # as the caller wrote it
    space: Space
    is_open: bool

    def at(self, gamma: Input) -> Space:
        kernel = replace(self.space.kernel, gamma=gamma)  # type: ignore[call-arg]
        return Space(kernel, self.space.scaling)

    def natural_gamma(self, data: Data, run: Run) -> float:
        """The gamma that scales the median distance or dot product of two rows to 1."""
        rows = self.space.encode(data.X[np.arange(len(data.y))[data.active][_sample(data)]])
        plain = core.Formula(self.space.kernel._formula().term, core.Profile.POWER, 1, None)
        sums = np.abs(finite(compiled_basis(plain, rows).square(run)))
        median = float(np.median(sums[sums > 0])) if sums.any() else 1.0
        return float(median ** (-0.5 if isinstance(self.space.kernel, Matern) else -1))


def natural_alpha(space: Space, data: Data, run: Run) -> float:
    """The alpha whose ridge is as large as a typical kernel value."""
    weight = 1.0 if data.weights is None else float(np.median(data.weights[data.active]))
    if space.kernel.name in ("rbf", "laplacian", "matern", "chi2", "cosine", "sigmoid"):
        return weight
    K = np.abs(space.basis(data).among(_sample(data), run))
    size = float(max(K.diagonal().mean(), K.mean()))
    return weight * (size if 0 < size < np.inf else 1)


def _is_open(given: object, kernel: Kernel, has_grid: bool) -> bool:
    if "gamma" not in kernel._parameters():
        return False
    gamma, default = vars(kernel)["gamma"], vars(type(kernel)())["gamma"]
    return isinstance(given, str) or gamma is None or (has_grid and gamma == default)


def read_families(
    kernels: Any, has_grid: bool, data: Data, standardize: bool, run: Run
) -> list[Family]:
    families = []
    for given in kernels if isinstance(kernels, list | tuple) else [kernels]:
        kernel = as_kernel(given)
        space = make_space(kernel, data, standardize, run)
        families.append(Family(given, space, _is_open(given, kernel, has_grid)))
    names = {family.space.kernel.name for family in families}
    if not names:
        raise ValueError("kernel is an empty list. Name at least one, such as 'rbf'.")
    if "precomputed" in names and len(names) > 1:
        raise ValueError("'precomputed' cannot be listed with other kernels: they need features")
    if has_grid and not any(family.is_open for family in families):
        raise ValueError(
            f"kernel={kernels!r} would ignore gammas: it has no gamma, or a gamma of its own. "
            "Leave out one or the other."
        )
    return families
