"""Kernels: frozen objects that know their formula.

`kernel(X)` is the Gram matrix and `kernel(X, Z)` the cross matrix. Below, d = x - z. A scale left
at None becomes 1 / n_features at `fit`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, ClassVar, Never, Self

import numpy as np

from cykrr._data.scaling import inverse_norms, scale_rows
from cykrr._data.validation import as_matrix, as_setting
from cykrr._operators import basis as _basis
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Input, Rows

Scale = float | tuple[float, ...]
MAX_SCALE = 1e150  # whose square is still finite
Term, Profile = core.Term, core.Profile


def _number(value: object, name: str, least: float = -math.inf) -> float:
    if not isinstance(value, float | Real):
        raise TypeError(f"{name} must be one number, not {value!r}")
    number = float(value)
    if not (math.isfinite(number) and number >= least):
        bound = f" and at least {least}" if math.isfinite(least) else ""
        raise ValueError(f"{name} must be finite{bound}, not {value}")
    return number


def _scale(value: Input, name: str) -> Scale:
    """One number, or one for each feature."""
    if type(value) is float and 0 <= value < math.inf:
        return value
    values = as_setting(value, name, "feature")
    return tuple(values.tolist()) if values.ndim else float(values)


@dataclass(frozen=True)
class Kernel:
    """The base of all kernels."""

    name: ClassVar[str]

    @property
    def definite(self) -> bool:
        """False if the kernel's Gram matrices can have negative eigenvalues."""
        return True

    def __call__(self, X: Input, Z: Input = None) -> Array:
        rows = as_matrix(X, "X")
        columns = rows if Z is None else as_matrix(Z, "Z")
        if rows.shape[1] != columns.shape[1]:
            raise ValueError(f"X has {rows.shape[1]} features, but Z has {columns.shape[1]}")
        kernel = self._resolved(rows.shape[1])
        basis = kernel._basis(kernel._prepared(columns))
        with Run() as run:
            shape = (rows.shape[0], basis.size)
            run.require(8 * math.prod(shape), f"A kernel matrix of {shape}", "pass fewer rows")
            K = basis.square(run) if Z is None else basis.block(kernel._prepared(rows), run)
        return _basis.finite(K)

    @classmethod
    def _parameters(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    def _resolved(self, n_features: int) -> Self:
        """This kernel, with its default scale filled in."""
        if getattr(self, "gamma", 0) is None:
            return replace(self, gamma=1 / n_features)  # type: ignore[call-arg]
        return self

    def _prepared(self, X: Rows) -> Rows:
        """The rows as the formula takes them."""
        return X

    def _formula(self) -> core.Formula:
        raise NotImplementedError

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> _basis.Basis:
        """This kernel with its second argument fixed to the prepared rows X[active]."""
        return _basis.compiled_basis(self._formula(), X if isinstance(active, slice) else X[active])


@dataclass(frozen=True, init=False)
class DistanceKernel(Kernel):
    """A kernel of x - z. Give `gamma` or `lengthscale`, as one number or one per feature."""

    gamma: Scale | None

    # gamma = factor / lengthscale^power
    _factor: ClassVar[float] = 1
    _power: ClassVar[int] = 1

    def __init__(self, *unnamed: Never, gamma: Input = None, lengthscale: Input = None) -> None:
        if unnamed:
            raise TypeError(f"name the scale: gamma={unnamed[0]} or lengthscale={unnamed[0]}")
        if lengthscale is not None:
            if gamma is not None:
                raise ValueError("give gamma or lengthscale, not both: each sets the other")
            lengths = np.asarray(_scale(lengthscale, "lengthscale"))
            if lengths.min() < 1 / MAX_SCALE:
                raise ValueError(
                    f"lengthscale must be positive (at least {1 / MAX_SCALE}), not {lengthscale!r}"
                )
            gamma = self._factor / lengths**self._power
        object.__setattr__(self, "gamma", None if gamma is None else _scale(gamma, "gamma"))

    @property
    def lengthscale(self) -> Scale | None:
        if self.gamma is None:
            return None
        with np.errstate(divide="ignore"):
            lengths = (self._factor / np.asarray(self.gamma)) ** (1 / self._power)
        return tuple(lengths.tolist()) if lengths.ndim else float(lengths)

    def _resolved(self, n_features: int) -> Self:
        if isinstance(self.gamma, tuple) and len(self.gamma) != n_features:
            raise ValueError(f"the kernel has {len(self.gamma)} scales for {n_features} features")
        return super()._resolved(n_features)

    def _scaled(
        self, term: core.Term, profile: core.Profile, factor: float = 1, power: int = 1
    ) -> core.Formula:
        """profile(factor Σ gamma_j^power term_j)."""
        assert self.gamma is not None
        if isinstance(self.gamma, tuple):
            return core.Formula(term, profile, factor, np.array(self.gamma) ** power)
        return core.Formula(term, profile, factor * self.gamma**power, None)


class RBF(DistanceKernel):
    """exp(-Σ gamma_j d_j²), where gamma = 1 / (2 lengthscale²)."""

    name = "rbf"
    _factor, _power = 0.5, 2

    def _formula(self) -> core.Formula:
        return self._scaled(Term.SQUARED_DIFFERENCE, Profile.DECAY)


class Laplacian(DistanceKernel):
    """exp(-Σ gamma_j |d_j|), where gamma = 1 / lengthscale."""

    name = "laplacian"

    def _formula(self) -> core.Formula:
        return self._scaled(Term.ABSOLUTE_DIFFERENCE, Profile.DECAY)


_MATERN = {0.5: Profile.MATERN_12, 1.5: Profile.MATERN_32, 2.5: Profile.MATERN_52}


@dataclass(frozen=True, init=False)
class Matern(DistanceKernel):
    """exp(-r) times 1, 1 + r or 1 + r + r²/3, for nu = 0.5, 1.5 or 2.5.

    r² = 2 nu Σ (gamma_j d_j)², where gamma = 1 / lengthscale.
    """

    name = "matern"
    nu: float

    def __init__(self, nu: float = 1.5, *, gamma: Input = None, lengthscale: Input = None) -> None:
        if nu not in _MATERN:
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {nu!r}. For infinity, use RBF.")
        object.__setattr__(self, "nu", float(nu))
        super().__init__(gamma=gamma, lengthscale=lengthscale)
        if gamma is not None and np.max(gamma) > MAX_SCALE:
            raise ValueError(f"gamma must be at most {MAX_SCALE}, not {gamma!r}. Rescale X.")

    def _formula(self) -> core.Formula:
        return self._scaled(Term.SQUARED_DIFFERENCE, _MATERN[self.nu], 2 * self.nu, 2)


@dataclass(frozen=True)
class _ScalarKernel(Kernel):
    """A kernel whose parameters are single numbers."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None or name != "gamma":
                least = -math.inf if name == "coef0" else 0
                object.__setattr__(self, name, _number(value, name, least))


@dataclass(frozen=True)
class Linear(Kernel):
    """x·z."""

    name = "linear"

    def _formula(self) -> core.Formula:
        return core.Formula(Term.PRODUCT, Profile.POWER, 1, None)


@dataclass(frozen=True)
class Cosine(Linear):
    """x·z / (|x| |z|): the linear kernel on rows of unit length. A row of zeros gives 0."""

    name = "cosine"

    def _prepared(self, X: Rows) -> Rows:
        return scale_rows(X, inverse_norms(X))


@dataclass(frozen=True)
class Polynomial(_ScalarKernel):
    """(gamma x·z + coef0)^degree."""

    name = "polynomial"
    degree: float = 3
    gamma: float | None = None
    coef0: float = 1

    @property
    def definite(self) -> bool:
        return self.coef0 >= 0 and self.degree % 1 == 0

    def _formula(self) -> core.Formula:
        assert self.gamma is not None
        return core.Formula(Term.PRODUCT, Profile.POWER, self.gamma, None, self.coef0, self.degree)


@dataclass(frozen=True)
class Sigmoid(_ScalarKernel):
    """tanh(gamma x·z + coef0)."""

    name = "sigmoid"
    gamma: float | None = None
    coef0: float = 1

    @property
    def definite(self) -> bool:
        return False

    def _formula(self) -> core.Formula:
        assert self.gamma is not None
        return core.Formula(Term.PRODUCT, Profile.TANH, self.gamma, None, self.coef0)


@dataclass(frozen=True)
class HistogramKernel(_ScalarKernel):
    """A kernel of χ² = Σ d_j² / (x_j + z_j), for features that are never negative."""

    def _prepared(self, X: Rows) -> Rows:
        if (least := X.min()) < 0:
            raise ValueError(
                f"the {self.name} kernel is for counts and histograms, but X has the negative "
                f"value {least}. Shift the features, or use the rbf kernel."
            )
        return X


@dataclass(frozen=True)
class Chi2(HistogramKernel):
    """exp(-gamma χ²)."""

    name = "chi2"
    gamma: float = 1

    def _resolved(self, n_features: int) -> Self:
        return replace(self, gamma=1) if self.gamma is None else self

    def _formula(self) -> core.Formula:
        return core.Formula(Term.CHI_SQUARED, Profile.DECAY, self.gamma, None)


@dataclass(frozen=True)
class AdditiveChi2(HistogramKernel):
    """-χ²."""

    name = "additive_chi2"

    @property
    def definite(self) -> bool:
        return False

    def _formula(self) -> core.Formula:
        return core.Formula(Term.CHI_SQUARED, Profile.POWER, -1, None)


@dataclass(frozen=True)
class Precomputed(Kernel):
    """What `kernel="precomputed"` means: a row of X holds its kernel values."""

    name = "precomputed"

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> _basis.Basis:
        return _basis.PrecomputedBasis(X, active)


@dataclass(frozen=True)
class Function(Kernel):
    """What a callable `kernel` means: `function(A, B)` returns the block of kernel values."""

    name = "callable"
    function: Callable[[Any, Any], Any]

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> _basis.Basis:
        return _basis.FunctionBasis(self.function, X[active])


_KINDS = (RBF, Laplacian, Matern, Polynomial, Linear, Sigmoid, Cosine, Chi2, AdditiveChi2)
BY_NAME: dict[str, type[Kernel]] = {kind.name: kind for kind in (*_KINDS, Precomputed)}
BY_NAME["poly"] = Polynomial


def as_kernel(kernel: object, gamma: Input = None) -> Kernel:
    """The kernel that a model's `kernel` and `gamma` parameters describe."""
    if isinstance(kernel, str):
        if kernel not in BY_NAME:
            raise ValueError(f"unknown kernel {kernel!r}. Choose from {', '.join(BY_NAME)}.")
        kind = BY_NAME[kernel]
        if gamma is None:
            return kind()
        if "gamma" not in kind._parameters():
            raise ValueError(f"the {kernel} kernel would ignore gamma={gamma!r}. Leave it out.")
        return kind(gamma=gamma)  # type: ignore[call-arg]
    if isinstance(kernel, Real):
        raise TypeError(f"kernel must be a name or a kernel, not {kernel}. Use gamma={kernel}.")
    if isinstance(kernel, type):
        raise TypeError(f"kernel must be an instance, not a class: write {kernel.__name__}()")
    if not callable(kernel):
        raise TypeError(f"kernel must be a name, a kernel object or a callable, not {kernel!r}")
    if gamma is not None:
        raise ValueError(
            f"gamma={gamma!r} is only for a kernel given by name; {kernel!r} would ignore it. "
            "Set the scale on the kernel itself."
        )
    return kernel if isinstance(kernel, Kernel) else Function(kernel)
