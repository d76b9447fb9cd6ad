"""The fitted state: one frozen record, which `save` and pickle both write."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from cykrr._data.scaling import Scaling
from cykrr._data.validation import Data, Labels
from cykrr._operators.basis import Basis
from cykrr._solvers import FitReport
from cykrr._types import Array, Rows
from cykrr.kernels import Kernel


@dataclass(frozen=True)
class Space:
    """Where the model works: a kernel with every scale resolved, after optional standardising."""

    kernel: Kernel
    scaling: Scaling | None

    def scaled(self, X: Rows) -> Rows:
        return X if self.scaling is None else self.scaling(X)

    def encode(self, X: Rows) -> Rows:
        """Rows in the caller's units, as the kernel's formula takes them."""
        return self.kernel._prepared(self.scaled(X))

    def basis(self, data: Data) -> Basis:
        return self.kernel._basis(self.encode(data.X), data.active)


@dataclass(frozen=True)
class Coefficients:
    """f(x) = Σ_i dual_i k(x, x_i) + intercept. With a linear kernel, the sum is x·slopes."""

    dual: Array  # (n, t), Fortran order; 0 for a row of weight 0
    intercept: Array  # (t,)
    slopes: Array | None  # (d, t)
    report: FitReport


@dataclass(frozen=True)
class Training:
    """The rows of a Nyström fit."""

    n_active: int
    rows: Data | None  # None if they were too many to keep, or on Dask


@dataclass(frozen=True)
class State:
    """Under Nyström, `data` holds the centres: with weight 1, or 0 if the others span it."""

    space: Space
    data: Data
    alphas: Array  # (t,)
    fit_intercept: bool
    coefficients: Coefficients
    flat: bool  # whether y was 1-D
    labels: Labels | None  # the columns of the data frame that was fitted
    training: Training | None = None  # only under Nyström

    @cached_property
    def basis(self) -> Basis:
        return self.space.basis(self.data)

    @cached_property
    def active_dual(self) -> Array:
        """The coefficients of `basis`."""
        return self.coefficients.dual[self.data.active].copy("F")

    @cached_property
    def posteriors(self) -> dict[float, Any]:
        """Factorisations made on first use, by alpha."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out whatever is cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
