"""What every kernel answers for itself, so that no other layer asks which kind it is."""

import dataclasses
import math
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from cykrr._operators.basis import Basis
from cykrr._operators.compiled import compiled_basis
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Rows

Scale = float | tuple[float, ...]

NEEDS_DEFINITE = ("predict_std", "predict_interval", "most_uncertain", "effects", "n_centers")


class KernelInterface:
    """The questions, with their usual answers."""

    name: ClassVar[str]

    _is_per_target: ClassVar[bool] = False  # whether each target has a kernel of its own
    _copies_active_rows: ClassVar[bool] = True  # for its basis, if some rows have weight 0
    _encoding_copies: ClassVar[int] = 0  # of the rows, that `_encoded` makes
    _gamma_power: ClassVar[int] = 1  # the sum of terms is multiplied by gamma to this power
    _length_power: ClassVar[int] = 1  # gamma has the units of a feature to minus this power
    _default_gamma: ClassVar[float | None] = None  # None stands for 1 / n_features
    _refusals: ClassVar[dict[str, str]] = {  # what the kernel cannot give, and why
        "per_feature": "only rbf, laplacian and matern take a scale for each feature",
        "n_neighbors": "only rbf, laplacian and matern tell which rows are near. Use n_centers",
        "gradients": "only rbf, and matern with nu of 1.5 or 2.5, can learn from derivatives",
        "standardize_sparse": "centring would make the sparse X dense. Scale it yourself",
    }

    @property
    def definite(self) -> bool:
        """False if the kernel's Gram matrices can have negative eigenvalues."""
        return True

    @property
    def _is_linear(self) -> bool:
        """Whether k is the dot product of the encoded rows, and these keep all their columns."""
        return False

    @property
    def _is_built_in(self) -> bool:
        """If not, `definite` is a hope, and errors are the caller's."""
        return True

    # Parameters

    @classmethod
    @cache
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
        return {"name": self.name} | self._arguments()

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._parameters()}

    def _by_name(self, names: Sequence[object] | None) -> Self:
        """This kernel with positions for its named columns. Feature j came from `names[j]`."""
        return self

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
        """This kernel, checked against the width of X and with its default scale filled in."""
        return self

    def _inverse_lengths(self, X: Rows) -> Array:
        """For each feature of these encoded rows, how much a step in it sets two rows apart."""
        return np.zeros(X.shape[1])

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

    def _through_encoding(self, X: Rows, gradient: Array) -> Array:
        """Turn a (rows, features, targets) gradient by the encoded rows into one by X."""
        return gradient

    def _formula(self) -> core.Formula:
        raise TypeError(f"{type(self).__name__} needs a method __call__(X, Z) to give its values")

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> Basis:
        """This kernel with its second argument fixed to the encoded rows X[active]."""
        return compiled_basis(self._formula(), X if isinstance(active, slice) else X[active])

    def _basis_bytes(self, X: Rows) -> float:
        """The memory that encoding these rows and making their basis take, beside the rows."""
        return 0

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
