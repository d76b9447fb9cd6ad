"""The fitted state, one record that `save` and pickle write, and the methods' interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cykrr._data.power import Power
from cykrr._data.problem import Layout, Problem
from cykrr._data.scaling import Scaling
from cykrr._data.targets import Outliers
from cykrr._data.validation import Data, dense
from cykrr._data.warp import Warp
from cykrr._methods.functions import Function, KernelSum, LinearFunction
from cykrr._methods.posterior import Posterior
from cykrr._operators.basis import Basis, stored_bytes
from cykrr._operators.leaves import Leaves
from cykrr._runtime.run import Run
from cykrr._solvers import SOLVERS, FitReport
from cykrr._types import Array, Index, Output, Rows
from cykrr.kernels import Kernel

FEW_NUMBERS = 8000  # in X: its copies take no more than a call's Python objects
SAMPLE_ROWS = 4000  # that stand for all: they put a 90% interval's coverage within 1%
KEPT_NUMBERS = 1_000_000  # a Nyström model keeps its rows if X and y hold no more: 8 MB


class Settings(NamedTuple):
    """A model's parameters, apart from its kernel, its alpha and its share of the machine."""

    fit_intercept: bool
    standardize: bool
    solver: str
    n_centers: int | None
    encode: bool = False
    warp: Warp | None = None
    target_transform: Power | None = None
    outliers: Outliers | None = None
    n_neighbors: int | None = None
    gradient_alpha: float | None = None

    @property
    def counts(self) -> tuple[int | None, int | None]:
        return self.n_centers, self.n_neighbors

    def check(self) -> None:
        if self.solver not in SOLVERS:
            raise ValueError(f"solver must be one of {SOLVERS}, not {self.solver!r}")
        for name in ("fit_intercept", "standardize", "encode"):
            if getattr(self, name) not in (True, False):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        for name, kind in (("warp", Warp), ("target_transform", Power), ("outliers", Mapping)):
            if (value := getattr(self, name)) is not None and not isinstance(value, kind):
                raise TypeError(f"{name} must be a {kind.__name__} or None, not {value!r}")
        if self.outliers and not all(isinstance(row, Integral) for row in self.outliers):
            raise TypeError("outliers must map the positions of rows to their targets")
        for name in ("n_centers", "n_neighbors"):
            count = getattr(self, name)
            is_count = isinstance(count, Integral) and not isinstance(count, bool)
            if count is not None and not (is_count and count > 0):
                raise (ValueError if is_count else TypeError)(
                    f"{name} must be a positive integer, or None for an exact fit, not {count!r}"
                )


@dataclass
class FeatureSpace:
    """Where the model works: a kernel with every scale resolved, after a scaling and a warp."""

    kernel: Kernel
    scaling: Scaling | None
    warp: Warp | None = None

    @property
    def copies(self) -> int:
        """Of some rows, on their way to the kernel. A warp has temporary ones too."""
        return (self.scaling is not None) + 4 * (self.warp is not None)

    def scaled(self, X: Rows) -> Rows:
        return X if self.scaling is None else self.scaling(X)

    def warped(self, scaled: Rows) -> Rows:
        return scaled if self.warp is None else self.warp(dense(scaled))

    def encode(self, X: Rows) -> Rows:
        """Rows in the caller's units, as the kernel's formula takes them."""
        return self.kernel._encoded(self.warped(self.scaled(X)) if self.scaling or self.warp else X)

    def holding(
        self, X: Rows, weights: Array | None, run: Run, *, copies: int = 0, packed: bool = True
    ) -> AbstractContextManager[object]:
        """Counts against the budget the scaled, selected, `packed` and other `copies` of X."""
        if X.size < FEW_NUMBERS:  # counting would slow the smallest fits
            return nullcontext()
        copies += self.copies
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


class Local(NamedTuple):
    """Fits to the neighbours of each leaf, of what the `centres` leave unexplained."""

    leaves: Leaves
    centres: Expansion | None


class Sample(Data):
    """Random rows, which stand for more than a model could keep. They are never saved."""


class NoRows(NamedTuple):
    """What a file holds in place of the training rows."""

    effects: dict[str, Output] | None = None  # as they were found from those rows


def alpha_groups(alphas: Array) -> Iterator[tuple[float, Index | slice]]:
    """Each distinct alpha, and the targets that have it."""
    distinct = dict.fromkeys(alphas.tolist())
    for alpha in distinct:
        yield alpha, slice(None) if len(distinct) == 1 else np.flatnonzero(alphas == alpha)


class Influence(ABC):
    """The model's function is a combination of `size` others. A functional is known by its values
    on those, and its estimate gives each active row of `data` a weight.
    """

    size: int
    flops: float  # of `values`, for one row

    @abstractmethod
    def values(self, X: Rows, run: Run) -> Array:
        """Those functions, at encoded rows."""

    @abstractmethod
    def weights(self, functionals: Array, run: Run) -> Array:
        """(active rows, functionals)."""


class Method(ABC):
    """A way to fit a kernel to rows. `choose.choose_method` picks one."""

    by_features: ClassVar[bool]  # whether it has an equation for each feature, or for each row
    n_centers: int | None = None
    n_neighbors: int | None = None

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

    @abstractmethod
    def influence(self, state: State, data: Data, alpha: float, run: Run) -> Influence: ...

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

    def latent_beside(self, state: State, X: Rows, anchors: Rows, run: Run) -> Array:
        """`State.latent` at rows that each lie close to an anchor, with no step on the way."""
        return state.latent(X, run)

    def groups(self, state: State) -> Iterator[tuple[float, Index | slice]]:
        return alpha_groups(state.alphas)

    def for_group(self, state: State, targets: Index | slice) -> State:
        """A state with one kernel, which is right for the targets of this group."""
        return state


@dataclass  # never changed, but `frozen` would slow the smallest fits
class State:
    """`function`(encoded x) + intercept is the fit to the targets, or to their `transform`."""

    method: Method
    space: FeatureSpace
    layout: Layout
    fit_intercept: bool
    alphas: Array  # (targets,)
    intercept: Array  # (targets,)
    report: FitReport
    n_rows: int  # of positive weight
    rows: Data | Sample | NoRows  # with the targets as they were fitted
    terms: Expansion | Slopes | Local
    transform: Power | None = None
    outliers: tuple[int, ...] = ()  # the rows that got weight 0 for their targets
    searched: bool = False  # whether a search chose the scales
    calibration: Any = None  # of the intervals
    calibrated_until: float = np.inf  # a model of this many rows is calibrated anew
    centred: bool = False  # whether intervals are centred on the prediction, as in older files

    def as_searched(self, *, on_random_rows: bool) -> State:
        """A search's result. If it held out what any model can, twice the rows will know better."""
        until = 2 * self.n_rows if on_random_rows else np.inf
        searched = replace(self, searched=True, calibrated_until=until)
        searched.cache.update(self.cache)
        return searched

    @property
    def training(self) -> Data | None:
        return self.rows if type(self.rows) is Data else None

    @property
    def sample(self) -> Data | None:
        return self.rows if isinstance(self.rows, Sample) else None

    @property
    def slopes(self) -> Array | None:
        return self.terms.values if isinstance(self.terms, Slopes) else None

    @property
    def expansion(self) -> Expansion | None:
        terms = self.terms.expansion if isinstance(self.terms, Slopes) else self.terms
        return terms if isinstance(terms, Expansion) else None

    @cached_property
    def function(self) -> Function:
        if isinstance(self.terms, Slopes):
            return LinearFunction(self.terms.values)
        return self.method.function(self)

    def groups(self) -> Iterator[tuple[float, Index | slice]]:
        """The targets that share a kernel and an alpha, after that alpha."""
        return self.method.groups(self)

    @property
    def takes_sparse(self) -> bool:
        """Whether sparse rows stay sparse on their way through `predict`."""
        if self.space.warp or (self.space.scaling and self.space.scaling.mean.any()):
            return False
        if self.expansion is None:
            return isinstance(self.terms, Slopes)
        return not isinstance(self.expansion.rows, np.ndarray)

    def latent(self, X: Rows, run: Run) -> Array:
        """(rows, targets) predictions of what was fitted, for one batch of checked rows."""
        values = self.function(self.space.encode(X), run)
        if self.fit_intercept:
            values += self.intercept
        return values

    def mean(self, latent: Array) -> Array:
        """The predictions of y that these stand for."""
        return latent if self.transform is None else self.transform.mean(latent)

    def slope(self, latent: Array) -> Array:
        """The derivative of `mean`."""
        if (transform := self.transform) is None:
            return np.ones_like(latent)
        mean = transform.mean(latent)
        is_free = (mean > transform.floor) & (mean < transform.ceiling)
        return np.where(is_free, transform.slope(latent), 0)

    def predict(self, X: Rows, run: Run) -> Array:
        return self.mean(self.latent(X, run))

    def gradient(self, X: Rows, run: Run) -> Array:
        """(rows, targets, features) derivatives for one batch, in the caller's units."""
        kernel, scaled = self.space.kernel, self.space.scaled(X)
        warped = self.space.warped(scaled)
        gradient = self.function.gradient(kernel._encoded(warped), run)
        gradient = kernel._through_encoding(warped, gradient)
        if self.transform is not None:
            gradient *= self.slope(self.latent(X, run))[:, None]
        if self.space.warp is not None:
            gradient *= self.space.warp.slopes(dense(scaled))[..., None]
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
        if is_only or run.fits(8 * found.row_cost()[0] * (len(self.posteriors) + 2)):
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
        absent = self.rows if isinstance(self.rows, NoRows) else NoRows()
        if isinstance(self.terms, Slopes):
            return replace(self, rows=absent, terms=Slopes(self.terms.values, None))
        if isinstance(self.terms, Local):
            data, (leaves, centres) = self.require_training(), self.terms
            kept = np.cumsum(data.row_weights > 0) - 1
            terms = Local(leaves.renumbered(kept), centres)
            return replace(self, rows=data[data.active], terms=terms)
        (X, dual, used), space = self.terms, self.space
        if not isinstance(used, slice):
            kernel, X = space.kernel._restricted(X, used)
            space = replace(space, kernel=kernel)
        rows = absent if self.method.n_centers else replace(self.require_training()[used], X=X)
        expansion = Expansion(X, dual[used].copy("F"), slice(None))
        return replace(self, space=space, rows=rows, terms=expansion)

    def known_rows(self) -> Data:
        """The training rows, or a sample of them whose weights make up for the others."""
        rows = self.rows if isinstance(self.rows, Sample) else self.require_training()
        if isinstance(self.terms, Local):
            rows = rows[self.terms.leaves.rows[:: 1 + self.n_rows // SAMPLE_ROWS]]
        elif not isinstance(rows, Sample):
            return rows
        return Data(rows.X, rows.y, rows.row_weights * self.n_rows / len(rows.y))

    def require_training(self) -> Data:
        if type(self.rows) is not Data:
            raise ValueError(
                "this needs the training rows, which the model does not have. A linear or Nyström "
                "file holds them only after save(path, keep_rows=True), and a fit with n_centers "
                f"keeps them only if X and y hold at most {KEPT_NUMBERS:,} numbers and are not on "
                "Dask."
            )
        return self.rows

    def require_expansion(self) -> Expansion:
        if self.method.n_neighbors:
            raise AttributeError(
                "a model with n_neighbors has a set of coefficients for each neighbourhood, and "
                "no single dual_coef_. Pass n_neighbors=None for one, with n_centers if need be."
            )
        if self.expansion is None:
            raise AttributeError(
                "this needs the training rows, which a linear model's file holds only after "
                "save(path, keep_rows=True). Its slopes are in coef_."
            )
        return self.expansion

    def __getstate__(self) -> dict[str, Any]:
        """Leave out whatever is cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
