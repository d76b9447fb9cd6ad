"""Kernels: frozen objects that know their formula, scale, gradient, saved form and limits.

`kernel(X)` is the Gram matrix and `kernel(X, Z)` the cross matrix. A scale left at None becomes
1 / n_features at `fit`.
"""

from cykrr.kernels.base import Kernel, Product, Sum
from cykrr.kernels.distance import RBF, Laplacian, Matern
from cykrr.kernels.dot import Cosine, Linear, Polynomial, Sigmoid, Tanimoto
from cykrr.kernels.histogram import AdditiveChi2, Chi2
from cykrr.kernels.per_target import PerTargetSum

__all__ = [
    "RBF",
    "AdditiveChi2",
    "Chi2",
    "Cosine",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "PerTargetSum",
    "Polynomial",
    "Product",
    "Sigmoid",
    "Sum",
    "Tanimoto",
]
