"""Choosing the kernel, its scale and alpha by cross-validation.

`search` proposes candidates, `scores` ranks them, and `residuals` finds their errors on the rows
that a `trial` holds out: for many alphas at once by `sweeps`, or else from the model's own fit.
"""

from .model import KRRModelCV

__all__ = ["KRRModelCV"]
