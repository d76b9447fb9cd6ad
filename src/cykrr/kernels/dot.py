"""Kernels of the dot product x·z."""

from dataclasses import dataclass

import numpy as np

from cykrr._data.scaling import inverse_norms, scale_rows
from cykrr._data.validation import dense
from cykrr._operators.basis import Basis, stored_bytes
from cykrr._operators.tanimoto import COUNT_BYTES, MOST_FEATURES, TanimotoBasis, dot_product
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Rows
from cykrr.kernels.features import FeatureKernel, ScalarKernel

Term, Profile = core.Term, core.Profile


@dataclass(frozen=True, repr=False)
class Linear(FeatureKernel):
    """x·z, which gives ridge regression.

    Parameters
    ----------
    columns : sequence of int or str, optional
        The features to use: positions, a range, or a data frame's names. By default, all.

    Examples
    --------
    >>> from cykrr import Linear
    >>> Linear()([[1, 2]], [[3, 4]])
    array([[11.]])
    """

    name = "linear"

    @property
    def _is_linear(self) -> bool:
        return self.columns is None

    def _formula(self) -> core.Formula:
        return dot_product()


@dataclass(frozen=True, repr=False)
class Cosine(Linear):
    """x·z / (|x| |z|): the linear kernel on rows of unit length. A row of zeros gives 0.

    Parameters
    ----------
    columns : sequence of int or str, optional
        The features to use: positions, a range, or a data frame's names. By default, all.

    Examples
    --------
    >>> from cykrr import Cosine
    >>> Cosine()([[2, 0]], [[3, 4]]).round(3)
    array([[0.6]])
    """

    name = "cosine"
    _encoding_copies = 2

    def _encoded(self, X: Rows) -> Rows:
        X = super()._encoded(X)
        return scale_rows(X, inverse_norms(X))

    def _through_encoding(self, X: Rows, gradient: Array) -> Array:
        units = dense(self._encoded(X))
        gradient -= units[..., None] * np.einsum("id,idt->it", units, gradient)[:, None]
        gradient *= inverse_norms(super()._encoded(X))[:, None, None]
        return super()._through_encoding(X, gradient)

    def _basis_bytes(self, X: Rows) -> float:
        return super()._basis_bytes(X) + stored_bytes(X)


@dataclass(frozen=True, repr=False)
class Tanimoto(FeatureKernel):
    """x·z / (|x|² + |z|² - x·z), for fingerprints of bits or counts. Two rows of zeros give 1.

    Parameters
    ----------
    columns : sequence of int or str, optional
        The features to use: positions, a range, or a data frame's names. By default, all.

    Examples
    --------
    >>> from cykrr import Tanimoto
    >>> Tanimoto()([[1, 1, 0, 1]], [[1, 0, 1, 1]])
    array([[0.5]])
    """

    name = "tanimoto"

    def _formula(self) -> core.Formula:
        return dot_product()

    def _basis(self, X: Rows, active: Index | slice = slice(None)) -> Basis:
        return TanimotoBasis(X if isinstance(active, slice) else X[active])

    def _basis_bytes(self, X: Rows) -> float:
        counts = COUNT_BYTES * (X.shape[0] + core.STRIP_WIDTH) * min(X.shape[1], MOST_FEATURES)
        return float(super()._basis_bytes(X) + counts)


@dataclass(frozen=True, repr=False)
class Polynomial(ScalarKernel):
    """(gamma x·z + coef0)^degree.

    Parameters
    ----------
    degree : float, default=3
        A fraction makes the kernel indefinite.
    gamma : float, optional
        By default, 1 / n_features.
    coef0 : float, default=1
        A negative value makes the kernel indefinite.
    columns : sequence of int or str, optional
        The features to use: positions, a range, or a data frame's names. By default, all.

    Examples
    --------
    >>> from cykrr import Polynomial
    >>> Polynomial(degree=2, gamma=1)([[1, 2]], [[3, 4]])
    array([[144.]])
    """

    name = "polynomial"
    degree: float = 3
    gamma: float | None = None
    coef0: float = 1

    @property
    def definite(self) -> bool:
        """False if the kernel's Gram matrices can have negative eigenvalues."""
        return self.coef0 >= 0 and self.degree % 1 == 0

    def _formula(self) -> core.Formula:
        assert self.gamma is not None
        return core.Formula(Term.PRODUCT, Profile.POWER, self.gamma, None, self.coef0, self.degree)


@dataclass(frozen=True, repr=False)
class Sigmoid(ScalarKernel):
    """tanh(gamma x·z + coef0), which is indefinite.

    Parameters
    ----------
    gamma : float, optional
        By default, 1 / n_features.
    coef0 : float, default=1
    columns : sequence of int or str, optional
        The features to use: positions, a range, or a data frame's names. By default, all.

    Examples
    --------
    >>> from cykrr import Sigmoid
    >>> Sigmoid(coef0=0)([[1.0]], [[0.5]]).round(3)
    array([[0.462]])
    """

    name = "sigmoid"
    gamma: float | None = None
    coef0: float = 1

    definite = False

    def _formula(self) -> core.Formula:
        assert self.gamma is not None
        return core.Formula(Term.PRODUCT, Profile.TANH, self.gamma, None, self.coef0)
