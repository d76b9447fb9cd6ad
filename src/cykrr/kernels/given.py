"""Kernels whose values the caller gives: as a matrix, or by a function."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cykrr._data.validation import dense
from cykrr._operators.basis import Basis, FunctionBasis, PrecomputedBasis, check_symmetric
from cykrr._runtime.run import Run
from cykrr._types import Index, Rows
from cykrr.kernels.base import Kernel, typical_value

PROBED_ROWS = 8  # on which a function of one block is compared with that of two

_NO_FEATURES = "it has no features, only kernel values"
_NO_DIAGONAL = "k(x, x) of a new row is unknown"


@dataclass(frozen=True)
class Precomputed(Kernel):
    """What `kernel="precomputed"` means: a row of X holds its kernel values.

    A saved model that has left out some training rows reads only the `positions` of the others.
    """

    name = "precomputed"
    positions: list[int] | None = None

    _refusals = (
        Kernel._refusals
        | dict.fromkeys(["standardize", "predict_gradient", "effects", "partial_fit"], _NO_FEATURES)
        | dict.fromkeys(["predict_std", "predict_interval", "most_uncertain"], _NO_DIAGONAL)
        | {"n_centers": "the whole matrix is already computed"}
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


@dataclass(frozen=True)
class Function(Kernel):
    """What a callable `kernel` means: `function(A, B)` returns the block of kernel values."""

    name = "callable"
    function: Callable[..., Any]

    _is_built_in = False
    _refusals = (
        Kernel._refusals
        | dict.fromkeys(["predict_gradient", "effects"], "its derivative is unknown")
        | {"save": "a model file holds no code. Use pickle instead"}
    )

    @property
    def definite(self) -> bool:
        return not isinstance(self.function, Kernel) or self.function.definite

    def _as_given(self) -> Callable[..., Any]:
        return self.function

    def _check_training(self, X: Rows, run: Run) -> None:
        """Refuse a term that only `function(X)` has, such as scikit-learn's white noise."""
        rows = X[:PROBED_ROWS]
        try:
            inspect.signature(self.function).bind(rows)
            alone = np.asarray(self.function(rows.copy()), float).diagonal()
        except (TypeError, ValueError, AttributeError):  # it takes only two blocks
            return
        if not np.allclose(alone, self._basis(rows).diagonal(rows), rtol=1e-6, atol=0):
            raise ValueError(
                "kernel(X) and kernel(X, X) differ on the diagonal, as with a WhiteKernel. Leave "
                "that term out of the kernel, and add its noise level to alpha."
            )

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> Basis:
        return FunctionBasis(self.function, X[active])
