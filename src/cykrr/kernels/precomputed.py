"""The kernel whose values the caller gives as a matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cykrr._data.validation import dense
from cykrr._operators.basis import Basis, PrecomputedBasis, check_symmetric
from cykrr._runtime.run import Run
from cykrr._types import Index, Rows
from cykrr.kernels.base import Kernel
from cykrr.kernels.interface import typical_value

_NO_FEATURES = "it has no features, only kernel values"
_NO_DIAGONAL = "k(x, x) of a new row is unknown"


@dataclass(frozen=True)
class Precomputed(Kernel):
    """What `kernel="precomputed"` means: a row of X holds its kernel values.

    A saved model that has left out some training rows reads only the `positions` of the others.
    """

    name = "precomputed"
    positions: list[int] | None = None

    _copies_active_rows = False
    _refusals = (
        Kernel._refusals
        | dict.fromkeys(["standardize", "predict_gradient", "effects", "partial_fit"], _NO_FEATURES)
        | dict.fromkeys(["predict_std", "predict_interval", "most_uncertain"], _NO_DIAGONAL)
        | {"n_centers": "the whole matrix is already computed"}
    )

    def _as_part(self) -> Kernel:
        raise ValueError(
            f"a precomputed kernel cannot be part of another: {_NO_FEATURES}. Add or multiply the "
            "matrices themselves."
        )

    def _as_given(self) -> str:
        return self.name

    def _typical_value(self, sample: Rows, positions: Index, run: Run) -> float:
        return typical_value(dense(sample[:, positions]))

    def _check_training(self, X: Rows, run: Run) -> None:
        check_symmetric(dense(X), "the precomputed kernel", run)

    def _check_saved(self, X: Rows) -> None:
        if self._encoded(X[:1]).shape[1] != X.shape[0]:
            raise ValueError(f"its precomputed kernel has shape {X.shape}")

    def _restricted(self, X: Rows, kept: Index) -> tuple[Self, Rows]:
        rows = np.zeros((len(kept), X.shape[1]))
        rows[:, kept] = dense(X[kept[:, None], kept])
        return self._with(positions=kept.tolist()), rows

    def _encoded(self, X: Rows) -> Rows:
        return X if self.positions is None else dense(X).take(self.positions, axis=1)

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> Basis:
        return PrecomputedBasis(X, active)
