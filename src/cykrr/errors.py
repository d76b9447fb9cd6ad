"""The errors that cykrr raises, besides `ValueError`, `TypeError` and `MemoryError`."""

import numpy as np


class KRRFitError(Exception):
    """A model could not be fitted."""


class ShapeMismatchError(KRRFitError, ValueError):
    """`X` has `x_n` rows, but the values that go with it number `y_n`.

    Attributes
    ----------
    x_n, y_n : int
    """

    def __init__(self, x_n: int, y_n: int, name: str = "y") -> None:
        super().__init__(x_n, y_n, name)
        self.x_n, self.y_n, self._name = x_n, y_n, name

    def __str__(self) -> str:
        return f"Shape mismatch: x has {self.x_n} rows but {self._name} has {self.y_n} elements"


class LinAlgError(KRRFitError, np.linalg.LinAlgError):
    """The system is singular, or the chosen solver cannot reach its answer."""


class NotFittedError(ValueError, AttributeError):
    """The model was used before `fit`."""
