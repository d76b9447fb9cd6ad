"""What every kernel answers for itself, so that no other layer asks which kind it is."""

import dataclasses
import math
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from cykrr._data.validation import as_matrix
from cykrr._operators.basis import Basis, compiled_basis, finite
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Rows, TableLike

Scale = float | tuple[float, ...]

NEEDS_DEFINITE = ("predict_std", "predict_interval", "most_uncertain", "effects", "n_centers")


class Kernel:
    """The base of all kernels.

    To write your own, subclass it and give `__call__(X, Z)`, which returns the block of values
    between two blocks of rows. A model treats it as it does a callable.

    Examples
    --------
    >>> from cykrr import Kernel, KRRModel
    >>> class Quadratic(Kernel):
    ...     def __call__(self, X, Z):
    ...         return (X @ Z.T + 1) ** 2
    >>> model = KRRModel(Quadratic(), alpha=1e-9).fit([[0], [1], [2]], [0, 1, 4])
    >>> model.predict([[3]]).round(3)
    array([9.])
    """

    name: ClassVar[str]

    _is_linear: ClassVar[bool] = False  # whether k is the dot product of the encoded rows
    _is_built_in: ClassVar[bool] = True  # if not, `definite` is a hope, and errors are the caller's
    _gamma_power: ClassVar[int] = 1  # the sum of terms is multiplied by gamma to this power
    _length_power: ClassVar[int] = 1  # gamma has the units of a feature to minus this power
    _default_gamma: ClassVar[float | None] = None  # None stands for 1 / n_features
    _refusals: ClassVar[dict[str, str]] = {  # what the kernel cannot give, and why
        "per_feature": "only rbf, laplacian and matern take a scale for each feature",
        "standardize_sparse": "centring would make the sparse X dense. Scale it yourself",
    }

    @property
    def definite(self) -> bool:
        """False if the kernel's Gram matrices can have negative eigenvalues."""
        return True

    def __call__(self, X: TableLike, Z: TableLike | None = None) -> Array:
        """Compute the kernel's value for each pair of rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)
        Z : array-like or sparse matrix of shape (n, d), optional
            By default X, which gives an exactly symmetric matrix.

        Returns
        -------
        ndarray of shape (m, n)
        """
        rows = as_matrix(X, "X")
        columns = rows if Z is None else as_matrix(Z, "Z")
        if rows.shape[1] != columns.shape[1]:
            raise ValueError(f"X has {rows.shape[1]} features, but Z has {columns.shape[1]}")
        kernel = self._resolved(rows.shape[1])
        basis = kernel._basis(kernel._encoded(columns))
        with Run() as run:
            shape = (rows.shape[0], basis.size)
            run.require(8 * math.prod(shape), f"A kernel matrix of {shape}", "pass fewer rows")
            K = basis.square(run) if Z is None else basis.block(kernel._encoded(rows), run)
        return finite(K)

    # Parameters

    @classmethod
    def _parameters(cls) -> list[str]:
        if not dataclasses.is_dataclass(cls):
            return []
        return [field.name for field in dataclasses.fields(cls)]

    def _with(self, **changes: Any) -> Self:
        """A copy with other parameters."""
        if unknown := [name for name in changes if name not in self._parameters()]:
            raise ValueError(f"{self!r} has no parameter {unknown[0]!r}")
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _saved(self) -> dict[str, Any]:
        """The JSON form that `catalog.from_saved` reads."""
        self._require("save")
        return {"name": self.name} | {name: getattr(self, name) for name in self._parameters()}

    def _as_given(self) -> Any:
        """What a caller passes as `kernel` to get this one."""
        return self

    # The scale

    @property
    def _gamma(self) -> Scale | None:
        """None if the scale is open, or if there is none."""
        return getattr(self, "gamma", None)

    @property
    def _has_gamma(self) -> bool:
        return "gamma" in self._parameters()

    def _resolved(self, n_features: int) -> Self:
        """This kernel, with its default scale filled in."""
        if self._gamma is None and self._has_gamma:
            return self._with(gamma=self._default_gamma or 1 / n_features)
        return self

    def _natural_gamma(self, sample: Rows, run: Run) -> float:
        """The gamma that scales the median distance or dot product of these encoded rows to 1."""
        unscaled = core.Formula(self._formula().term, core.Profile.POWER, 1, None)
        sums = np.abs(finite(compiled_basis(unscaled, sample).square(run)))
        median = float(np.median(sums[sums > 0])) if sums.any() else 1.0
        return float(median ** (-1 / self._gamma_power))

    def _typical_value(self, sample: Rows, positions: Index, run: Run) -> float:
        """The size of the values among some encoded training rows, which have these positions."""
        return typical_value(self._basis(sample).square(run))

    # Rows and values

    def _check_training(self, X: Rows, run: Run) -> None:
        """Refuse training rows that make no Gram matrix."""

    def _check_saved(self, X: Rows) -> None:
        """Refuse a file's rows if compiled code could not trust their shape."""

    def _restricted(self, X: Rows, kept: Index) -> tuple[Self, Rows]:
        """The kernel and the training rows of a model that holds no trace of the other rows."""
        return self, X[kept]

    def _encoded(self, X: Rows) -> Rows:
        """The rows as the formula takes them."""
        return X

    def _through_encoding(self, X: Rows, gradient: Array) -> None:
        """Turn a (rows, features, targets) gradient by the encoded rows into one by X."""

    def _formula(self) -> core.Formula:
        raise TypeError(f"{type(self).__name__} needs a method __call__(X, Z) to give its values")

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> Basis:
        """This kernel with its second argument fixed to the encoded rows X[active]."""
        return compiled_basis(self._formula(), X if isinstance(active, slice) else X[active])

    # Limits. The table in docs/api.md lists them all.

    def _refusal(self, feature: str) -> str | None:
        """Why this kernel cannot give a feature, if it cannot."""
        if feature in NEEDS_DEFINITE and not self.definite:
            return "it is not positive definite"
        return self._refusals.get(feature)

    def _require(self, feature: str) -> None:
        if reason := self._refusal(feature):
            feature = feature.removesuffix("_sparse")
            raise ValueError(f"{feature} does not work with the {self.name} kernel: {reason}.")


def typical_value(K: Array) -> float:
    """The size of a Gram matrix's entries, or 1 if they are all 0 or not finite."""
    size = float(max(np.abs(K.diagonal()).mean(), np.abs(K).mean()))
    return size if 0 < size < math.inf else 1.0


class ScalarKernel(Kernel):
    """A kernel whose parameters are single numbers."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None and name == "gamma":
                continue
            if not isinstance(value, float | Real):
                raise TypeError(f"{name} must be one number, not {value!r}")
            signed = name == "coef0"
            if not (math.isfinite(value) and (signed or float(value) >= 0)):
                bound = "" if signed else " and at least 0"
                raise ValueError(f"{name} must be finite{bound}, not {value}")
            object.__setattr__(self, name, float(value))
