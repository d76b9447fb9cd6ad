"""The fitted state, one frozen record that `save` and pickle write, and the methods' interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cykrr._data.problem import Layout, Problem
from cykrr._data.scaling import Scaling
from cykrr._data.validation import Data
from cykrr._methods.functions import Function, KernelSum, LinearFunction
from cykrr._methods.posterior import Posterior
from cykrr._operators.basis import Basis, stored_bytes
from cykrr._runtime.run import Run
from cykrr._solvers import SOLVERS, FitReport
from cykrr._types import Array, Index, Rows
from cykrr.kernels import Kernel

FEW_NUMBERS = 8000  # in X: its copies take no more than a call's Python objects
KEPT_NUMBERS = 1_000_000  # a Nyström model keeps its rows if X and y hold no more: 8 MB


class Settings(NamedTuple):
    """A model's parameters, apart from its kernel, its alpha and its share of the machine."""

    fit_intercept: bool
    standardize: bool
    solver: str
    n_centers: int | None
    encode: bool = False

    def check(self) -> None:
        if self.solver not in SOLVERS:
            raise ValueError(f"solver must be one of {SOLVERS}, not {self.solver!r}")
        for name in ("fit_intercept", "standardize", "encode"):
            if getattr(self, name) not in (True, False):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        count = self.n_centers
        is_count = count is None or (isinstance(count, Integral) and not isinstance(count, bool))
        if not is_count or (count is not None and count < 1):
            raise (ValueError if is_count else TypeError)(
                f"n_centers must be a positive integer, or None for an exact fit, not {count!r}"
            )


@dataclass(frozen=True)
class FeatureSpace:
    """Where the model works: a kernel with every scale resolved, after optional standardising."""

    kernel: Kernel
    scaling: Scaling | None

    def scaled(self, X: Rows) -> Rows:
        return X if self.scaling is None else self.scaling(X)

    def encode(self, X: Rows) -> Rows:
        """Rows in the caller's units, as the kernel's formula takes them."""
        return self.kernel._encoded(self.scaled(X))

    def holding(
        self, X: Rows, weights: Array | None, run: Run, *, copies: int = 0, packed: bool = True
    ) -> AbstractContextManager[object]:
        """Counts against the budget the scaled, selected, `packed` and other `copies` of X."""
        if X.size < FEW_NUMBERS:  # counting would slow the smallest fits
            return nullcontext()
        copies += self.scaling is not None
        copies += self.kernel._copies_active_rows and weights is not None and not weights.all()
        size = copies * stored_bytes(X) + (self.kernel._basis_bytes(X) if packed else 0)
        job = f"Preparing {X.shape[0]:,} rows of {X.shape[1]:,} features"
        return run.holding(size, job, "use fewer features")

    def basis(self, X: Rows, active: Index | slice = slice(None)) -> Basis:
        return self.kernel._basis(self.encode(X), active)


class Expansion(NamedTuple):
    """Σ_i dual_i k(x, rows_i), over the training rows or Nyström's centres."""

    rows: Rows  # in the caller's units
    dual: Array  # (rows, targets), in Fortran order
    used: Index | slice  # the other rows' coefficients are 0


class Slopes(NamedTuple):
    """A linear kernel's function, x·values."""

    values: Array  # (features, targets)
    expansion: Expansion | None  # the same function over the rows, unless a file left them out


class Sample(Data):
    """Random rows, which stand for more than a model could keep. They are never saved."""


def alpha_groups(alphas: Array) -> Iterator[tuple[float, Index | slice]]:
    """Each distinct alpha, and the targets that have it."""
    distinct = dict.fromkeys(alphas.tolist())
    for alpha in distinct:
        yield alpha, slice(None) if len(distinct) == 1 else np.flatnonzero(alphas == alpha)


class Method(ABC):
    """A way to fit a kernel to rows. `choose.choose_method` picks one."""

    by_features: ClassVar[bool]  # whether it has an equation for each feature, or for each row
    n_centers: int | None = None

    @abstractmethod
    def rank(self, data: Data) -> int:
        """The number of its equations."""

    @abstractmethod
    def fit(
        self, space: FeatureSpace, problem: Problem, alphas: Array, settings: Settings, run: Run
    ) -> State: ...

    @abstractmethod
    def posterior(
        self, state: State, alpha: float, targets: Index | slice, run: Run
    ) -> Posterior: ...

    def holding(self, space: FeatureSpace, data: Data, run: Run) -> AbstractContextManager[object]:
        """Counts against the budget what a fit or a posterior makes of the rows themselves."""
        return space.holding(data.X, data.weights, run)

    def extend(self, state: State, problem: Problem, settings: Settings, run: Run) -> State:
        """The fit to a problem whose first rows are those of `state`."""
        return self.fit(state.space, problem, state.alphas, settings, run)

    def function(self, state: State) -> Function:
        """That of a state without slopes."""
        rows, dual, used = state.require_expansion()
        return KernelSum(state.space.basis(rows, used), dual[used].copy("F"))

    def groups(self, state: State) -> Iterator[tuple[float, Index | slice]]:
        return alpha_groups(state.alphas)

    def for_group(self, state: State, targets: Index | slice) -> State:
        """A state with one kernel, which is right for the targets of this group."""
        return state


@dataclass(frozen=True)
class State:
    """f(x) = `function`(encoded x) + intercept."""

    method: Method
    space: FeatureSpace
    layout: Layout
    fit_intercept: bool
    alphas: Array  # (targets,)
    intercept: Array  # (targets,)
    report: FitReport
    n_rows: int  # of positive weight
    training: Data | None  # None if the rows were too many to keep, or were not saved
    expansion: Expansion | None  # None for a linear kernel whose rows were not saved
    slopes: Array | None = None  # (features, targets), for a linear kernel
    calibration: Any = None  # of the intervals, from the rows that a search held out
    sample: Data | None = None  # in place of `training`: some random rows, which are never saved

    @cached_property
    def function(self) -> Function:
        if self.slopes is not None:
            return LinearFunction(self.slopes)
        return self.method.function(self)

    def groups(self) -> Iterator[tuple[float, Index | slice]]:
        """The targets that share a kernel and an alpha, after that alpha."""
        return self.method.groups(self)

    @property
    def takes_sparse(self) -> bool:
        """Whether sparse rows stay sparse on their way through `predict`."""
        if self.space.scaling is not None and self.space.scaling.mean.any():
            return False
        return self.expansion is None or not isinstance(self.expansion.rows, np.ndarray)

    def predict(self, X: Rows, run: Run) -> Array:
        """(rows, targets) predictions for one batch of checked rows."""
        values = self.function(self.space.encode(X), run)
        if self.fit_intercept:
            values += self.intercept
        return values

    def gradient(self, X: Rows, run: Run) -> Array:
        """(rows, targets, features) derivatives for one batch, in the caller's units."""
        kernel, scaled = self.space.kernel, self.space.scaled(X)
        gradient = self.function.gradient(kernel._encoded(scaled), run)
        gradient = kernel._through_encoding(scaled, gradient)
        if self.space.scaling is not None:
            gradient /= self.space.scaling.deviation[:, None]
        return gradient.transpose(0, 2, 1)

    @cached_property
    def posteriors(self) -> dict[int, Posterior]:
        return {}

    def posterior(self, alpha: float, targets: Index | slice, run: Run) -> Posterior:
        """That of one of the `groups`. It is kept while memory allows."""
        first = 0 if isinstance(targets, slice) else int(targets[0])
        if first in self.posteriors:
            return self.posteriors[first]
        with self.method.holding(self.space, self.require_training(), run):
            found = self.method.posterior(self, alpha, targets, run)
        is_only = isinstance(targets, slice)
        if is_only or run.fits(8 * found.factor.size**2 * (len(self.posteriors) + 2)):
            self.posteriors[first] = found
        return found

    @cached_property
    def cache(self) -> dict[str, Any]:
        """For what later layers make on first use."""
        return {}

    @cached_property
    def lasting(self) -> dict[Any, Any]:
        """As `cache`, for what a dual fit hands on to the fit that extends it."""
        return {}

    def without_spare_rows(self) -> State:
        """The same function, from only the rows that its predictions need."""
        if self.slopes is not None:
            return replace(self, training=None, expansion=None)
        rows, dual, used = self.require_expansion()
        space, training = self.space, None if self.method.n_centers else self.training
        if not isinstance(used, slice):
            kernel, rows = space.kernel._restricted(rows, used)
            space = replace(space, kernel=kernel)
            if training is not None:
                training = Data(rows, training.y[used].copy("F"), training.active_weights)
        expansion = Expansion(rows, dual[used].copy("F"), slice(None))
        return replace(self, space=space, training=training, expansion=expansion)

    def require_training(self) -> Data:
        if self.training is None:
            raise ValueError(
                "this needs the training rows, which the model does not have. A linear or Nyström "
                "file holds them only after save(path, keep_rows=True), and a fit with n_centers "
                f"keeps them only if X and y hold at most {KEPT_NUMBERS:,} numbers and are not on "
                "Dask."
            )
        return self.training

    def require_expansion(self) -> Expansion:
        if self.expansion is None:
            raise AttributeError(
                "this needs the training rows, which a linear model's file holds only after "
                "save(path, keep_rows=True). Its slopes are in coef_."
            )
        return self.expansion

    def __getstate__(self) -> dict[str, Any]:
        """Leave out whatever is cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def state_of(*common: Any, rows: Data, terms: Expansion | Slopes) -> State:
    """A state, from the fields that every method has and those that are its own."""
    slopes, expansion = terms if isinstance(terms, Slopes) else (None, terms)
    kept: Any = (None, expansion, slopes, None, rows)
    return State(*common, *(kept if isinstance(rows, Sample) else (rows, expansion, slopes)))
