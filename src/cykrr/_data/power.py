"""A power of the targets, in which skewed ones have even noise and simpler shapes."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cykrr._types import Array

type PerTarget = Any  # kept as a float, or a tuple of one for each target


class _Arrays(NamedTuple):
    exponent: Array
    shift: Array
    least: Array
    most: Array
    factor: Array
    floor: Array
    ceiling: Array


@dataclass(frozen=True)
class Power:
    """A model's `target_transform`: it is fitted to (y + shift)^exponent, and predicts y.

    Each parameter is one number, or one for each target.

    Parameters
    ----------
    exponent : float, default=0
        From 0, which is the logarithm, to 1.
    shift : float, default=0
    least, most : float, optional
        Beyond these targets the power goes on as a straight line, so no prediction explodes.
    factor : float, default=1
        Multiplies a prediction of y + shift, which turns its median into its mean.
    floor, ceiling : float, optional
        No prediction or bound passes these.

    Examples
    --------
    >>> from cykrr import KRRModel, Power
    >>> model = KRRModel("linear", 1e-9, fit_intercept=True, target_transform=Power(0))
    >>> model.fit([[0], [1], [2]], [1, 10, 100]).predict([[3]]).round(2)
    array([1000.])
    """

    exponent: PerTarget = 0.0
    shift: PerTarget = 0.0
    least: PerTarget = -math.inf
    most: PerTarget = math.inf
    factor: PerTarget = 1.0
    floor: PerTarget = -math.inf
    ceiling: PerTarget = math.inf

    def __post_init__(self) -> None:
        for name, given in asdict(self).items():
            values = np.asarray(given, float)
            if values.ndim > 1 or not values.size or np.isnan(values).any():
                raise ValueError(f"{name} must be a number, or one for each target, not {given!r}")
            object.__setattr__(
                self, name, tuple(values.tolist()) if values.size > 1 else values.item()
            )
        exponent, _, least, most, factor, floor, ceiling = self._arrays
        if not np.all((exponent >= 0) & (exponent <= 1) & (factor > 0)):
            raise ValueError(f"{self!r} needs an exponent from 0 to 1, and a positive factor")
        if np.any((least > most) | (floor > ceiling)):
            raise ValueError(f"{self!r} has a lower limit above an upper one")

    @cached_property
    def _arrays(self) -> _Arrays:
        return _Arrays(*np.broadcast_arrays(*asdict(self).values()))

    def to_json(self) -> dict[str, Any]:
        """The parameters, as a model file holds them."""
        return asdict(self)

    def _curve(self, y: Array) -> tuple[Array, Array]:
        """The power and its slope, between `least` and `most`."""
        exponent, base = self._arrays.exponent, y + self._arrays.shift
        with np.errstate(divide="ignore", invalid="ignore"):
            values = np.where(exponent > 0, base**exponent, np.log(base))
            return values, np.where(exponent > 0, exponent, 1) * base ** (exponent - 1)

    def forward(self, y: Array) -> Array:
        """What is fitted, for targets along the last axis."""
        if self._arrays.exponent.size not in (1, y.shape[-1]):
            raise ValueError(f"{self!r} is not for {y.shape[-1]} targets")
        inside = y.clip(self._arrays.least, self._arrays.most)
        values, slopes = self._curve(inside)
        values += np.where(y == inside, 0, slopes) * (y - inside)
        if not np.isfinite(values).all():
            raise ValueError(f"{self!r} cannot take the target {y.min():g}. Raise its shift.")
        return values

    def _inverse(self, z: Array) -> tuple[Array, Array]:
        """y + shift, and its derivative."""
        exponent, shift, least, most, *_ = self._arrays
        least = np.where(exponent < 1, np.maximum(least, -shift), least)
        inside = z.clip(self._curve(least)[0], self._curve(most)[0])
        with np.errstate(all="ignore"):
            base = np.where(exponent > 0, inside ** (1 / exponent), np.exp(inside))
            slopes = base ** (1 - exponent) / np.where(exponent > 0, exponent, 1)
        return base + slopes * (z - inside), slopes

    def quantile(self, z: Array) -> Array:
        """The inverse of `forward`, which turns a quantile or a draw into one of y."""
        _, shift, _, _, _, floor, ceiling = self._arrays
        return np.clip(self._inverse(z)[0] - shift, floor, ceiling)

    def mean(self, z: Array) -> Array:
        """The prediction of y, from that of what was fitted."""
        _, shift, _, _, factor, floor, ceiling = self._arrays
        return np.clip(factor * self._inverse(z)[0] - shift, floor, ceiling)

    def slope(self, z: Array) -> Array:
        """The derivative of `mean` without its floor and ceiling, at which it is 0."""
        return self._arrays.factor * self._inverse(z)[1]
