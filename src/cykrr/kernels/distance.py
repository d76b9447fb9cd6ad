"""Kernels of the difference d = x - z."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from cykrr._data.validation import as_setting
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Rows
from cykrr.kernels.features import Columns, FeatureKernel, as_columns
from cykrr.kernels.interface import Scale

MAX_SCALE = 1e150  # whose square is still finite

Term, Profile = core.Term, core.Profile
_MATERN = {0.5: Profile.MATERN_12, 1.5: Profile.MATERN_32, 2.5: Profile.MATERN_52}


def _as_scale(value: ArrayLike, name: str) -> Scale:
    """One number, or one for each feature."""
    if type(value) is float and 0 <= value < math.inf:
        return value
    values = as_setting(value, name, "feature")
    return tuple(values.tolist()) if values.ndim else float(values)


@dataclass(frozen=True, repr=False, init=False)
class DistanceKernel(FeatureKernel):
    """A kernel with one scale, or one per feature: gamma = factor / lengthscale^power."""

    gamma: Scale | None

    _length_factor: ClassVar[float] = 1
    _has_kink = False  # where two rows meet
    _refusals: ClassVar[dict[str, str]] = {}

    def __init__(
        self,
        *,
        gamma: ArrayLike | None = None,
        lengthscale: ArrayLike | None = None,
        columns: Columns | None = None,
    ) -> None:
        object.__setattr__(self, "columns", as_columns(columns))
        if lengthscale is not None:
            if gamma is not None:
                raise ValueError("give gamma or lengthscale, not both: each sets the other")
            lengths = np.asarray(_as_scale(lengthscale, "lengthscale"))
            if lengths.min() < 1 / MAX_SCALE:
                raise ValueError(
                    f"lengthscale must be positive (at least {1 / MAX_SCALE}), not {lengthscale!r}"
                )
            gamma = self._length_factor / lengths**self._length_power
        object.__setattr__(self, "gamma", None if gamma is None else _as_scale(gamma, "gamma"))

    @property
    def lengthscale(self) -> Scale | None:
        """The scale as a distance between rows: one number, one per feature, or None if open."""
        if self.gamma is None:
            return None
        with np.errstate(divide="ignore"):
            lengths = (self._length_factor / np.asarray(self.gamma)) ** (1 / self._length_power)
        return tuple(lengths.tolist()) if lengths.ndim else float(lengths)

    def _with(self, **changes: Any) -> Self:
        if "lengthscale" in changes:
            return replace(self, **{"gamma": None} | changes)
        return super()._with(**changes)

    def _scaled_for(self, n_columns: int) -> Self:
        if isinstance(self.gamma, tuple) and len(self.gamma) != n_columns:
            raise ValueError(f"the kernel has {len(self.gamma)} scales for {n_columns} features")
        return super()._scaled_for(n_columns)

    def _inverse_lengths(self, X: Rows) -> Array:
        return np.asarray(np.ones(X.shape[1]) / np.asarray(self.lengthscale))

    def _refusal(self, feature: str) -> str | None:
        if feature == "gradients" and self._has_kink:
            return FeatureKernel._refusals[feature]
        return super()._refusal(feature)

    def _typical_value(self, sample: Rows, positions: Index, run: Run) -> float:
        return 1.0

    def _scaled(self, term: core.Term, profile: core.Profile, factor: float = 1) -> core.Formula:
        """profile(factor Σ gamma_j^power term_j)."""
        assert self.gamma is not None
        if isinstance(self.gamma, tuple):
            return core.Formula(term, profile, factor, np.array(self.gamma) ** self._gamma_power)
        return core.Formula(term, profile, factor * self.gamma**self._gamma_power, None)


class RBF(DistanceKernel):
    """The Gaussian kernel, exp(-Σ gamma_j (x_j - z_j)²), for smooth functions.

    Parameters
    ----------
    gamma : float or sequence of float, optional
        One scale, or one per feature. By default, 1 / n_features.
    lengthscale : float or sequence of float, optional
        In place of gamma, which is 1 / (2 lengthscale²).
    columns : sequence of int or str, optional
        The features to use: positions, a range, or a data frame's names. By default, all.

    Examples
    --------
    >>> from cykrr import RBF
    >>> RBF(lengthscale=1)([[0.0]], [[0.0], [1.0]]).round(3)
    array([[1.   , 0.607]])
    """

    name = "rbf"
    _length_factor = 0.5
    _length_power = 2

    def _formula(self) -> core.Formula:
        return self._scaled(Term.SQUARED_DIFFERENCE, Profile.DECAY)


class Laplacian(DistanceKernel):
    """exp(-Σ gamma_j |x_j - z_j|), for functions with kinks and steps, as tables often have.

    Parameters
    ----------
    gamma : float or sequence of float, optional
        One scale, or one per feature. By default, 1 / n_features.
    lengthscale : float or sequence of float, optional
        In place of gamma, which is 1 / lengthscale.
    columns : sequence of int or str, optional
        The features to use: positions, a range, or a data frame's names. By default, all.

    Examples
    --------
    >>> from cykrr import Laplacian
    >>> Laplacian(gamma=[1, 0])([[0, 0]], [[1, 5]]).round(3)
    array([[0.368]])
    """

    name = "laplacian"
    _has_kink = True

    def _formula(self) -> core.Formula:
        return self._scaled(Term.ABSOLUTE_DIFFERENCE, Profile.DECAY)


@dataclass(frozen=True, repr=False, init=False)
class Matern(DistanceKernel):
    """exp(-r) times 1, 1 + r or 1 + r + r²/3, where r² = 2 nu Σ (gamma_j (x_j - z_j))².

    Parameters
    ----------
    nu : {0.5, 1.5, 2.5}, default=1.5
        The smoothness, which picks one of the three forms.
    gamma : float or sequence of float, optional
        One scale, or one per feature. By default, 1 / n_features.
    lengthscale : float or sequence of float, optional
        In place of gamma, which is 1 / lengthscale.
    columns : sequence of int or str, optional
        The features to use: positions, a range, or a data frame's names. By default, all.

    Examples
    --------
    >>> from cykrr import Matern
    >>> Matern(0.5, lengthscale=5)([[0, 0]], [[3, 4]]).round(3)
    array([[0.368]])
    """

    name = "matern"
    nu: float

    _gamma_power = 2

    def __init__(
        self,
        nu: float = 1.5,
        *,
        gamma: ArrayLike | None = None,
        lengthscale: ArrayLike | None = None,
        columns: Columns | None = None,
    ) -> None:
        if nu not in _MATERN:
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {nu!r}. For infinity, use RBF.")
        object.__setattr__(self, "nu", float(nu))
        object.__setattr__(self, "_has_kink", nu < 1)
        super().__init__(gamma=gamma, lengthscale=lengthscale, columns=columns)
        if self.gamma is not None and np.max(self.gamma) > MAX_SCALE:
            raise ValueError(f"gamma must be at most {MAX_SCALE}, not {gamma!r}. Rescale X.")

    def _formula(self) -> core.Formula:
        return self._scaled(Term.SQUARED_DIFFERENCE, _MATERN[self.nu], 2 * self.nu)
