"""`Kernel`, and the kernels that its operators make: sums, products and wrapped functions."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from numbers import Real
from typing import Any, Self

import numpy as np

from cykrr._data.validation import as_matrix, column_labels
from cykrr._operators.basis import Basis, FunctionBasis, finite, stored_bytes
from cykrr._operators.composite import EncodedBasis, ProductBasis, sum_basis
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows, TableLike
from cykrr.kernels.interface import KernelInterface

PROBED_ROWS = 8  # on which a function of one block is compared with that of two


class Kernel(KernelInterface):
    """The base of all kernels.

    For kernels `a` and `b`, `a + b`, `a * b` and `0.5 * a` are kernels too.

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

    __array_ufunc__ = None  # so that a NumPy number times a kernel is a kernel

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
        kernel = self._by_name(column_labels(X))._resolved(rows.shape[1])
        basis = kernel._basis(kernel._encoded(columns))
        with Run() as run:
            shape = (rows.shape[0], basis.size)
            run.require(8 * math.prod(shape), f"A kernel matrix of {shape}", "pass fewer rows")
            K = basis.square(run) if Z is None else basis.block(kernel._encoded(rows), run)
        return finite(K)

    def __add__(self, other: Kernel) -> Kernel:
        if isinstance(other, Real) and other == 0:  # as the built-in `sum` starts
            return self
        if not isinstance(other, Kernel):
            raise TypeError(
                f"only a kernel can be added to a kernel, not {other!r}. For a constant term, "
                "pass fit_intercept=True; for a function, subclass Kernel."
            )
        left, right = self._as_sum(), other._as_sum()
        return Sum(left.parts + right.parts, left.weights + right.weights)

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            (left, left_weight), (right, right_weight) = self._factors(), other._factors()
            weight = left_weight * right_weight
            return Product(left + right) if weight == 1 else weight * Product(left + right)
        total = self._as_sum()
        return Sum(total.parts, tuple(_as_weight(other) * weight for weight in total.weights))

    __radd__ = __add__
    __rmul__ = __mul__

    def _as_sum(self) -> Sum:
        return Sum((self,), (1.0,))

    def _factors(self) -> tuple[tuple[Kernel, ...], float]:
        """The kernels and the number whose product this is."""
        return (self,), 1.0

    def _mapped(self, change: Callable[[Kernel], Kernel]) -> Kernel:
        """This kernel with each of its innermost parts changed, from left to right."""
        return change(self)

    def _as_part(self) -> Kernel:
        return self._as_usable()

    def _as_usable(self) -> Kernel:
        """This kernel, wrapped as a function if it computes its own values."""
        return self if type(self).__call__ is Kernel.__call__ else Function(self)


def _as_weight(value: object) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"a kernel can be multiplied by a kernel or a number, not by {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"a kernel's weight must be finite and at least 0, not {value}")
    return float(value)


@dataclass(frozen=True)
class Function(Kernel):
    """What a callable `kernel` means: `function(A, B)` returns the block of kernel values."""

    name = "callable"
    function: Callable[..., Any]

    _refusals = (
        Kernel._refusals
        | {"predict_gradient": "its derivative is unknown"}
        | {"save": "a model file holds no code. Use pickle instead"}
    )

    @property
    def definite(self) -> bool:
        return not isinstance(self.function, Kernel) or self.function.definite

    @property
    def _is_built_in(self) -> bool:
        return False

    def _as_given(self) -> Callable[..., Any]:
        return self.function

    def _check_training(self, X: Rows, run: Run) -> None:
        """Refuse a term that only `function(X)` has, such as scikit-learn's white noise."""
        rows = X[:PROBED_ROWS]
        try:
            inspect.signature(self.function).bind(rows)
            alone = np.asarray(self.function(rows.copy()), float).diagonal()
        except TypeError, ValueError, AttributeError:  # it takes only two blocks
            return
        if not np.allclose(alone, self._basis(rows).diagonal(rows), rtol=1e-6, atol=0):
            raise ValueError(
                "kernel(X) and kernel(X, X) differ on the diagonal, as with a WhiteKernel. Leave "
                "that term out of the kernel, and add its noise level to alpha."
            )

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> Basis:
        return FunctionBasis(self.function, X[active])

    def _basis_bytes(self, X: Rows) -> float:
        return 3 * stored_bytes(X)  # the function is handed copies, and makes its own


@dataclass(frozen=True, repr=False)
class Composite(Kernel):
    """A kernel made of others. Each part encodes the rows for itself."""

    parts: tuple[Kernel, ...]

    def __post_init__(self) -> None:
        if not self.parts or not all(isinstance(part, Kernel) for part in self.parts):
            raise TypeError(f"the parts of a {self.name} must be kernels, not {self.parts!r}")
        object.__setattr__(self, "parts", tuple(part._as_part() for part in self.parts))

    @property
    def definite(self) -> bool:
        """False if any part's Gram matrices can have negative eigenvalues."""
        return all(part.definite for part in self.parts)

    @property
    def _is_built_in(self) -> bool:
        return all(part._is_built_in for part in self.parts)

    def _saved(self) -> dict[str, Any]:
        return super()._saved() | {"parts": [part._saved() for part in self.parts]}

    def _mapped(self, change: Callable[[Kernel], Kernel]) -> Self:
        return self._with(parts=[part._mapped(change) for part in self.parts])

    def _by_name(self, names: Sequence[object] | None) -> Self:
        return self._with(parts=[part._by_name(names) for part in self.parts])

    def _resolved(self, n_features: int) -> Self:
        return self._with(parts=[part._resolved(n_features) for part in self.parts])

    def _check_training(self, X: Rows, run: Run) -> None:
        for part in self.parts:
            part._check_training(X, run)

    def _basis_bytes(self, X: Rows) -> float:
        return sum(part._basis_bytes(X) for part in self.parts)

    def _inverse_lengths(self, X: Rows) -> Array:
        """The root of the parts' weighted squares."""
        total = np.zeros(X.shape[1])
        for part, weight in zip(self.parts, getattr(self, "weights", repeat(1)), strict=False):
            own = part._inverse_lengths(part._encoded(X))[None, :, None]
            total = np.hypot(total, weight**0.5 * part._through_encoding(X, own)[0, :, 0])
        return total

    def _refusal(self, feature: str) -> str | None:
        if feature == "per_feature":
            return "give its parts their own scales"
        if feature == "n_neighbors" and self.definite and self._is_built_in:
            return min((part._refusal(feature) for part in self.parts), key=bool)  # one will do
        if feature == "gradients":
            return super()._refusal(feature)
        return next(filter(None, (part._refusal(feature) for part in self.parts)), None)


def _as_factor(part: Kernel) -> str:
    return f"({part!r})" if isinstance(part, Composite) else repr(part._as_given())


def _part_basis(part: Kernel, X: Rows) -> EncodedBasis:
    encoded = part._encoded(X)
    return EncodedBasis(X, part._basis(encoded), part._encoded, part._through_encoding)


@dataclass(frozen=True, repr=False)
class Sum(Composite):
    """Σ weight · part, as `0.5 * a + b` gives it.

    Attributes
    ----------
    parts : tuple of Kernel
    weights : tuple of float
        One for each part, none negative.

    Examples
    --------
    >>> from cykrr import RBF, Linear
    >>> kernel = 0.5 * RBF(columns=[0]) + Linear(columns=[1])
    >>> kernel.weights
    (0.5, 1.0)
    >>> kernel([[0, 2]], [[0, 3]])
    array([[6.5]])
    """

    name = "sum"
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "weights", tuple(map(_as_weight, self.weights)))
        if len(self.weights) != len(self.parts):
            raise ValueError(f"the sum has {len(self.parts)} parts, but weights {self.weights}")

    def __repr__(self) -> str:
        terms = []
        for weight, part in zip(self.weights, self.parts, strict=True):
            is_bare = weight == 1 and len(self.parts) > 1
            terms.append(repr(part._as_given()) if is_bare else f"{weight!r} * {_as_factor(part)}")
        return " + ".join(terms)

    def _as_sum(self) -> Sum:
        return self

    def _factors(self) -> tuple[tuple[Kernel, ...], float]:
        if len(self.parts) > 1:
            return (self,), 1.0
        return self.parts[0]._factors()[0], self.weights[0]

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> Basis:
        X = X if isinstance(active, slice) else X[active]
        used = [index for index, weight in enumerate(self.weights) if weight] or [0]
        bases = [_part_basis(self.parts[index], X) for index in used]
        return sum_basis(bases, [self.weights[index] for index in used])


@dataclass(frozen=True, repr=False)
class Product(Composite):
    """Π part, as `a * b` gives it.

    Attributes
    ----------
    parts : tuple of Kernel

    Examples
    --------
    >>> from cykrr import Linear
    >>> (Linear(columns=[0]) * Linear(columns=[1]))([[1, 2]], [[3, 4]])
    array([[24.]])
    """

    name = "product"

    def __repr__(self) -> str:
        return " * ".join(_as_factor(part) for part in self.parts)

    def _factors(self) -> tuple[tuple[Kernel, ...], float]:
        return self.parts, 1.0

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> Basis:
        X = X if isinstance(active, slice) else X[active]
        bases = [_part_basis(part, X) for part in self.parts]
        return ProductBasis(bases) if len(bases) > 1 else bases[0]
