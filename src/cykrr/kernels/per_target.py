"""The kernel of banded ridge regression: a sum whose weights differ between targets."""

from dataclasses import dataclass
from typing import NoReturn, Self

import numpy as np

from cykrr._data.validation import as_floats, as_table
from cykrr._operators.basis import Basis
from cykrr._types import Index, Rows, TableLike
from cykrr.kernels.base import Composite, Sum

SHOWN_TARGETS = 6  # the weights of more are left out in print


@dataclass(frozen=True, repr=False)
class PerTargetSum(Composite):
    """A sum of kernels with a row of weights for each target, as banded ridge regression has.

    `KRRModelCV(a + b, alpha_per_target=True)` finds one. `kernel[i]` is the sum of target i.

    Parameters
    ----------
    parts : sequence of Kernel
    weights : array-like of shape (t, len(parts))
        None negative. Each distinct row costs one solve.

    Examples
    --------
    >>> from cykrr import RBF, Linear
    >>> from cykrr.kernels import PerTargetSum
    >>> PerTargetSum([Linear(), RBF(gamma=1)], [[1, 0], [0.25, 0.75]])[1]
    0.25 * Linear() + 0.75 * RBF(gamma=1.0)
    """

    name = "per_target_sum"
    weights: tuple[tuple[float, ...], ...]

    _is_per_target = True

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = as_floats(as_table(self.weights, "weights"), "weights")
        if weights.shape[1:] != (len(self.parts),) or not weights.size:
            raise ValueError(
                f"weights must have a row for each target and a column for each of the "
                f"{len(self.parts)} parts, but has shape {weights.shape}"
            )
        if weights.min() < 0:
            raise ValueError(f"a kernel's weight must be at least 0, not {weights.min()}")
        object.__setattr__(self, "weights", tuple(map(tuple, weights.tolist())))

    def __repr__(self) -> str:
        count = len(self.weights)
        weights = self.weights if count <= SHOWN_TARGETS else f"<{count:,} rows>"
        return f"PerTargetSum({[part._as_given() for part in self.parts]}, {weights})"

    def __getitem__(self, target: int) -> Sum:
        return Sum(self.parts, self.weights[target])

    def __call__(self, X: TableLike, Z: TableLike | None = None) -> NoReturn:
        raise TypeError("each target has its own kernel matrix: call kernel[target](X, Z)")

    def _as_usable(self) -> Self:
        return self

    def _as_part(self) -> NoReturn:
        raise TypeError(
            "a sum with weights for each target cannot be combined or tuned further. Use one "
            "target's sum, kernel[target], or the plain sum of the parts, sum(kernel.parts)."
        )

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> Basis:
        """That of the mean weights, which tells near rows from far ones. No fit uses it."""
        return Sum(self.parts, tuple(np.mean(self.weights, axis=0)))._basis(X, active)

    def _refusal(self, feature: str) -> str | None:
        if feature in ("n_centers", "n_neighbors", "most_uncertain"):
            return "each target has its own kernel. Fit one target, or share the weights"
        return super()._refusal(feature)
