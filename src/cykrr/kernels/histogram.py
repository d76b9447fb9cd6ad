"""Kernels of χ² = Σ (x_j - z_j)² / (x_j + z_j), for features that are never negative."""

from dataclasses import dataclass

from cykrr._runtime.simd import core
from cykrr._types import Rows
from cykrr.kernels.features import ScalarKernel

Term, Profile = core.Term, core.Profile


class HistogramKernel(ScalarKernel):
    _refusals = ScalarKernel._refusals | {"standardize": "centring would make features negative"}

    def _encoded(self, X: Rows) -> Rows:
        X = super()._encoded(X)
        if (least := X.min()) < 0:
            raise ValueError(
                f"the {self.name} kernel is for counts and histograms, but X has the negative "
                f"value {least}. Shift the features, or use the rbf kernel."
            )
        return X


@dataclass(frozen=True, repr=False)
class Chi2(HistogramKernel):
    """exp(-gamma Σ (x_j - z_j)² / (x_j + z_j)), for counts and histograms.

    Parameters
    ----------
    gamma : float, default=1
    columns : sequence of int or str, optional
        The features to use: positions, a range, or a data frame's names. By default, all.

    Examples
    --------
    >>> from cykrr import Chi2
    >>> Chi2()([[1, 0]], [[3, 0]]).round(3)
    array([[0.368]])
    """

    name = "chi2"
    gamma: float = 1

    _default_gamma = 1

    def _formula(self) -> core.Formula:
        return core.Formula(Term.CHI_SQUARED, Profile.DECAY, self.gamma, None)


@dataclass(frozen=True, repr=False)
class AdditiveChi2(HistogramKernel):
    """-Σ (x_j - z_j)² / (x_j + z_j), for counts and histograms. It is indefinite.

    Parameters
    ----------
    columns : sequence of int or str, optional
        The features to use: positions, a range, or a data frame's names. By default, all.

    Examples
    --------
    >>> from cykrr import AdditiveChi2
    >>> AdditiveChi2()([[1, 0]], [[3, 0]])
    array([[-1.]])
    """

    name = "additive_chi2"

    definite = False

    def _formula(self) -> core.Formula:
        return core.Formula(Term.CHI_SQUARED, Profile.POWER, -1, None)
