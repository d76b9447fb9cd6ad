"""Smooth warps of features, which spread out crowded values and draw in long tails."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cykrr._types import Array


@dataclass(frozen=True, repr=False)
class Warp:
    """A model's `warp`: each of some features becomes a mixture of its value and a smooth rank.

    With u = (x - centre) / width, x becomes x + share · (width · asinh(u) - x). The warp follows
    `standardize`, and `KRRModelCV` learns it.

    Parameters
    ----------
    columns : sequence of int
        The positions of the features.
    centres, widths, shares : sequence of float
        One for each of them. A width is positive, and a share is from 0 to 1.
    """

    columns: tuple[int, ...]
    centres: tuple[float, ...]
    widths: tuple[float, ...]
    shares: tuple[float, ...]

    def __post_init__(self) -> None:
        for name, given in asdict(self).items():
            object.__setattr__(self, name, tuple(np.asarray(given).tolist()))

    def __repr__(self) -> str:
        return f"Warp(columns={list(self.columns)}, ...)"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        return np.array(self.columns, np.intp), *map(
            np.array, (self.centres, self.widths, self.shares)
        )

    def __call__(self, X: Array) -> Array:
        """A warped copy of dense rows."""
        columns, centres, widths, shares = self._arrays
        warped, some = X.copy(), X[:, columns]
        warped[:, columns] += shares * (widths * np.asinh((some - centres) / widths) - some)
        return warped

    def slopes(self, X: Array) -> Array:
        """The derivative of each warped value by its own."""
        columns, centres, widths, shares = self._arrays
        slopes = np.ones_like(X)
        slopes[:, columns] += shares * (1 / np.hypot(1, (X[:, columns] - centres) / widths) - 1)
        return slopes
