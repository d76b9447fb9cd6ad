"""What the caller asks of a search, checked, with the meaning of each "auto"."""

from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from cykrr._data.validation import as_floats, as_table
from cykrr._methods.state import Settings
from cykrr._types import Array, Input
from cykrr.kernels import Matern

# What "auto" tries, each with a factor on its error when it is ranked. At equal held-out error, the
# smooth kernels were this much worse on new rows of real tables.
KERNELS = {"laplacian": 1, Matern(0.5): 1, Matern(1.5): 1.02, "rbf": 1.04, "linear": 1}
SCORINGS = ("rmse", "mae", "r2")


def _read_grid(values: Input, name: str) -> Array | None:
    if values is None:
        return None
    grid = np.atleast_1d(as_floats(as_table(values, name), name))
    if grid.ndim > 1 or not grid.size or grid.min() < 0:
        raise ValueError(
            f"{name} must be a list of numbers that are at least 0, or None for an automatic "
            f"search, not {values!r}"
        )
    return grid


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _read_switch(value: Any, name: str, auto: bool | None) -> bool | None:
    if _is_auto(value):
        return auto
    if value not in (True, False):
        raise TypeError(f"{name} must be 'auto', True or False, not {value!r}")
    return bool(value)


class SearchOptions(NamedTuple):
    """None stands for a choice that is left to the search."""

    kernels: list[Any]
    handicaps: list[float]  # one for each kernel
    gammas: Array | None
    alphas: Array | None
    cv: Any
    scoring: str
    pct_close: float
    per_feature: bool | None
    alpha_per_target: bool
    standardize: bool | None
    settings: Settings  # each candidate has a scaling of its own, so `standardize` is off

    @property
    def has_grid(self) -> bool:
        return self.gammas is not None or self.alphas is not None

    @classmethod
    def read(cls, params: dict[str, Any]) -> Self:
        """From the parameters of `KRRModelCV`."""
        gammas = _read_grid(params["gammas"], "gammas")
        alphas = _read_grid(params["alphas"], "alphas")
        has_grid = gammas is not None or alphas is not None  # whose numbers have units
        undecided = False if has_grid else None

        intercept = _read_switch(params["fit_intercept"], "fit_intercept", not has_grid)
        settings = Settings(bool(intercept), False, params["solver"], params["n_centers"])
        settings.check()

        kernel = params["kernel"]
        kernels = list(kernel) if isinstance(kernel, list | tuple) else [kernel]
        handicaps = [1.0] * len(kernels)
        if _is_auto(kernel):
            kernels = ["rbf"] if has_grid else list(KERNELS)
            if settings.n_centers is not None and not has_grid:
                kernels.remove("linear")
            handicaps = [KERNELS[each] for each in kernels]
        if not kernels:
            raise ValueError("kernel is an empty list. Name at least one, such as 'rbf'.")

        scoring, pct_close = params["scoring"], params["pct_close"]
        if scoring not in SCORINGS:
            raise ValueError(f"scoring must be one of {SCORINGS}, not {scoring!r}")
        if not (isinstance(pct_close, Real) and float(pct_close) >= 0):
            raise ValueError(
                f"pct_close must be at least 0, such as 0.1 for 10%, not {pct_close!r}"
            )
        per_target = params["alpha_per_target"]
        if per_target not in (True, False):
            raise TypeError(f"alpha_per_target must be True or False, not {per_target!r}")
        return cls(
            kernels,
            handicaps,
            gammas,
            alphas,
            params["cv"],
            scoring,
            float(pct_close),
            _read_switch(params["per_feature"], "per_feature", undecided),
            bool(per_target),
            _read_switch(params["standardize"], "standardize", undecided),
            settings,
        )
