"""Combinations that have no meaning. The table in docs/api.md lists the same ones."""

from cykrr._data.validation import Data
from cykrr._methods.state import State
from cykrr.kernels import DistanceKernel, Function, HistogramKernel, Kernel, Precomputed

KEPT_NUMBERS = 1_000_000  # a Nyström model keeps its rows if X and y hold no more: 8 MB

_NO_FEATURES = "it has no features, only kernel values"

# What is asked for: the kinds of kernel that cannot give it, and why.
_REFUSED: dict[str, dict[type[Kernel], str]] = {
    "standardize": {
        Precomputed: _NO_FEATURES,
        HistogramKernel: "centring would make features negative",
    },
    "predict_gradient": {Precomputed: _NO_FEATURES, Function: "its derivative is unknown"},
    "predict_std": {Precomputed: "k(x, x) of a new row is unknown"},
    "predict_interval": {Precomputed: "k(x, x) of a new row is unknown"},
    "save": {Function: "a model file holds no code. Use pickle instead"},
    "per_feature": {},
    "n_centers": {Precomputed: "the whole matrix is already computed"},
}
_NEEDS_DEFINITE = ("predict_std", "predict_interval", "n_centers")


def check(feature: str, kernel: Kernel, *, sparse: bool = False) -> None:
    """Raise `ValueError` if this kernel, on dense or `sparse` rows, cannot give the feature."""
    reasons = [why for kind, why in _REFUSED[feature].items() if isinstance(kernel, kind)]
    if feature in _NEEDS_DEFINITE and not kernel.definite:
        reasons.append("it is not positive definite")
    if feature == "standardize" and sparse and not isinstance(kernel, DistanceKernel):
        reasons.append("centring would make the sparse X dense. Scale it yourself")
    if feature == "per_feature" and not isinstance(kernel, DistanceKernel):
        reasons.append("only rbf, laplacian and matern take a scale for each feature")
    if reasons:
        raise ValueError(f"{feature} does not work with the {kernel.name} kernel: {reasons[0]}.")


def training_rows(state: State) -> Data:
    """The rows that were fitted, which leave-one-out, deviations and intervals all need."""
    if state.training is None:
        return state.data
    if state.training.rows is None:
        raise ValueError(
            "loo_predict, predict_std and predict_interval need the training rows, which a model "
            f"with n_centers keeps only if X and y hold at most {KEPT_NUMBERS:,} numbers and are "
            "not on Dask. Fit a sample of the rows, or measure the errors on held-out ones."
        )
    return state.training.rows
