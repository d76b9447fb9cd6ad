"""What the caller asks of a search, checked, with the meaning of each "auto"."""

from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from cykrr._data.validation import as_floats, as_table
from cykrr._methods.state import Settings
from cykrr._types import Array, Input

SCORINGS = ("rmse", "mae", "r2")
EXTRAS = ("warp", "target_transform", "outliers")  # what a search can add to a plain model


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

    kernels: list[Any] | None
    gammas: Array | None
    alphas: Array | None
    cv: Any
    scoring: str
    pct_close: float
    per_feature: bool | None
    alpha_per_target: bool
    standardize: bool | None
    learns: frozenset[str]  # of the EXTRAS
    may_approximate: bool
    settings: Settings  # with the other EXTRAS. Each candidate has a scaling of its own

    @property
    def has_grid(self) -> bool:
        return self.gammas is not None or self.alphas is not None

    @property
    def metric(self) -> str:
        return "mae" if self.scoring == "mae" else "rmse"

    @classmethod
    def read(cls, params: dict[str, Any], *, has_gradients: bool = False) -> Self:
        """From the parameters of `KRRModelCV`."""
        gammas = _read_grid(params["gammas"], "gammas")
        alphas = _read_grid(params["alphas"], "alphas")
        has_grid = gammas is not None or alphas is not None  # whose numbers have units
        undecided = False if has_grid else None

        kernel = params["kernel"]
        kernels: list[Any] | None = list(kernel) if isinstance(kernel, list | tuple) else [kernel]
        if not kernels:
            raise ValueError("kernel is an empty list. Name at least one, such as 'rbf'.")
        if _is_auto(kernel):
            kernels = ["rbf"] if has_grid else None

        is_free = not (kernels or has_gradients)
        extras = {name: is_free if _is_auto(params[name]) else params[name] for name in EXTRAS}
        if has_gradients and (asked := [name for name in EXTRAS if extras[name] is True]):
            raise ValueError(f"{asked[0]}=True does not work with gradients. Leave it out.")
        given = {name: value for name, value in extras.items() if not isinstance(value, bool)}
        intercept = _read_switch(params["fit_intercept"], "fit_intercept", not has_grid)
        neighbours = None if _is_auto(params["n_neighbors"]) else params["n_neighbors"]
        given |= {"n_neighbors": neighbours, "gradient_alpha": params["gradient_alpha"]}
        settings = Settings(bool(intercept), False, params["solver"], params["n_centers"], **given)
        is_fixed = has_grid or has_gradients or settings.solver != "auto" or settings.n_centers
        settings.check()
        per_feature = _read_switch(params["per_feature"], "per_feature", undecided)
        if params["warp"] is True and per_feature is False:
            raise ValueError(
                "warp=True is learned with the features' scales: pass per_feature=True"
            )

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
            gammas,
            alphas,
            params["cv"],
            scoring,
            float(pct_close),
            per_feature,
            bool(per_target),
            _read_switch(params["standardize"], "standardize", undecided),
            frozenset(name for name, value in extras.items() if value is True),
            _is_auto(params["n_neighbors"]) and not is_fixed,
            settings,
        )
