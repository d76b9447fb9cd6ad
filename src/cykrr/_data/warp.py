"""Smooth warps of features, which spread out crowded values and draw in long tails."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cykrr._types import Array


@dataclass(frozen=True, repr=False)
class Warp:
    """A model's `warp`: each of some features becomes a mixture of its value and a smooth rank.

    With u = (x - centre) / width, x becomes x + share · (height · asinh(u) - x). The warp follows
    `standardize`, and `KRRModelCV` learns it.

    Parameters
    ----------
    columns : sequence of int
        The positions of the features.
    centres, widths, heights, shares : sequence of float
        One for each of them. A width is positive, and a share is from 0 to 1.

    Examples
    --------
    >>> import numpy as np
    >>> from cykrr import Warp
    >>> warp = Warp(columns=[0], centres=[0], widths=[1], heights=[1], shares=[1])
    >>> warp(np.array([[1000.0, 1000.0]])).round(1).tolist()
    [[7.6, 1000.0]]
    """

    columns: ArrayLike
    centres: ArrayLike
    widths: ArrayLike
    heights: ArrayLike
    shares: ArrayLike

    def __post_init__(self) -> None:
        given = {name: np.ravel(values) for name, values in asdict(self).items()}
        columns, _, widths, heights, shares = table = list(given.values())
        if columns.dtype.kind not in "iu" or {len(each) for each in table} != {len(set(columns))}:
            raise ValueError("a warp needs distinct positions of columns, and each value for each")
        if not (np.isfinite(np.array(table)).all() and ((widths > 0) & (heights > 0)).all()):
            raise ValueError("a warp needs finite values, with positive widths and heights")
        if ((shares < 0) | (shares > 1)).any():
            raise ValueError(f"a warp's shares must be from 0 to 1, not {shares.tolist()}")
        for name, values in given.items():
            object.__setattr__(self, name, tuple(values.tolist()))

    def __repr__(self) -> str:
        return f"Warp(columns={self._arrays[0].tolist()}, ...)"

    def to_json(self) -> dict[str, Any]:
        """The parameters, as a model file holds them."""
        return asdict(self)

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        return tuple(map(np.array, asdict(self).values()))

    def __call__(self, X: Array) -> Array:
        """A warped copy of dense rows."""
        columns, centres, widths, heights, shares = self._arrays
        warped, some = X.copy(), X[:, columns]
        warped[:, columns] += shares * (heights * np.asinh((some - centres) / widths) - some)
        return warped

    def slopes(self, X: Array) -> Array:
        """The derivative of each warped value by its own."""
        columns, centres, widths, heights, shares = self._arrays
        slopes = np.ones_like(X)
        slopes[:, columns] += shares * (heights / np.hypot(widths, X[:, columns] - centres) - 1)
        return slopes
