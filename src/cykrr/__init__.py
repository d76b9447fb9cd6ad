"""Fast, exact kernel ridge regression."""

from importlib import import_module
from types import ModuleType

from cykrr import datasets, linalg, metrics
from cykrr._data.power import Power
from cykrr._data.warp import Warp
from cykrr._estimators.classifier import KRRClassifierCV
from cykrr._estimators.cv import KRRModelCV
from cykrr._estimators.loading import load
from cykrr._estimators.model import KRRModel
from cykrr._runtime.info import __version__, build_info
from cykrr.errors import KRRFitError, LinAlgError, NotFittedError, ShapeMismatchError
from cykrr.kernels import (
    RBF,
    AdditiveChi2,
    Chi2,
    Cosine,
    Kernel,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    Sigmoid,
    Tanimoto,
)

__all__ = [
    "RBF",
    "AdditiveChi2",
    "Chi2",
    "Cosine",
    "KRRClassifierCV",
    "KRRFitError",
    "KRRModel",
    "KRRModelCV",
    "Kernel",
    "Laplacian",
    "LinAlgError",
    "Linear",
    "Matern",
    "NotFittedError",
    "Polynomial",
    "Power",
    "ShapeMismatchError",
    "Sigmoid",
    "Tanimoto",
    "Warp",
    "__version__",
    "build_info",
    "datasets",
    "linalg",
    "load",
    "metrics",
]


def __getattr__(name: str) -> ModuleType:
    """`cykrr.plot` and `cykrr.sklearn` load on first use, because their libraries are slow to."""
    if name in ("plot", "sklearn"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
