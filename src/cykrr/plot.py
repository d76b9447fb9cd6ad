"""Pictures of a search and of predictions. Needs the `plot` extra."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cykrr._data.validation import as_table
from cykrr._estimators.base import Regressor
from cykrr._estimators.cv import KRRModelCV
from cykrr._types import Array

try:
    from matplotlib import colors, pyplot
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("cykrr.plot needs matplotlib: install the `plot` extra") from error

__all__ = ["effects", "error_surface", "predicted_vs_actual"]

WORST_SHOWN = 10  # times the least error: one wild candidate must not use up the colours
MOST_EFFECTS = 30  # rows of a plot whose labels can still be read
_STAR: dict[str, Any] = {"marker": "*", "ms": 16, "mfc": "crimson", "mec": "white", "ls": ""}


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _label(kernel: Any) -> str:
    return kernel if isinstance(kernel, str) else getattr(kernel, "__name__", repr(kernel))


def _log_axis(set_scale: Any, values: Array) -> Array:
    """Make the axis logarithmic, with a linear stretch if it holds 0. Returns cell edges."""
    values = np.unique(values)
    positive = values[values > 0] if values.any() else np.ones(1)
    logs = np.log(positive)
    margins = np.diff(logs)[[0, -1]] / 2 if len(logs) > 1 else (0.5, 0.5)
    middles = (logs[1:] + logs[:-1]) / 2
    edges: Array = np.exp([logs[0] - margins[0], *middles, logs[-1] + margins[1]])
    if values[0] > 0:
        set_scale("log")
        return edges
    set_scale("symlog", linthresh=edges[0], linscale=0.45)
    return np.append(-edges[0], edges)[: len(values) + 1]


def _draw_surface(ax: Axes, gammas: Array, alphas: Array, errors: Array, name: str) -> None:
    """A column of cells for each gamma, since each may have been tried with its own alphas."""
    least = max(np.nanmin(errors), np.finfo(float).tiny)
    most = np.clip(np.nanmax(errors), 1.001 * least, WORST_SHOWN * least)
    norm = colors.PowerNorm(0.5, least, most)
    columns = _log_axis(ax.set_xscale, gammas)
    for index, gamma in enumerate(np.unique(gammas)):
        here = gammas == gamma
        values, first = np.unique(alphas[here], return_index=True)
        rows, cells = _log_axis(ax.set_yscale, values), errors[here][first, None]
        mesh = ax.pcolormesh(columns[index : index + 2], rows, cells, norm=norm, cmap="viridis_r")
    extend = "max" if np.nanmax(errors) > most else "neither"
    ax.figure.colorbar(mesh, ax=ax, label=name, extend=extend)
    ax.set(xlabel="gamma", ylabel="alpha")


def error_surface(model_cv: KRRModelCV, ax: Axes | None = None) -> Axes:
    """Draw the held-out error of the winning kernel over gamma and alpha, with the choice marked.

    A kernel that has one gamma, none, or one for each feature gets a curve along alpha.

    Parameters
    ----------
    model_cv : KRRModelCV
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(model_cv, KRRModelCV):
        raise TypeError(f"error_surface needs a fitted KRRModelCV, not {type(model_cv).__name__}")
    found, ax = model_cv._found, _axes(ax)
    table, n_rows = model_cv._surface()
    name = f"held-out {found.options.metric.upper()}"
    gammas = np.array([np.mean(gamma) for gamma in table["gamma"]])
    alphas, errors = table["alpha"], table[found.options.metric]
    chosen = (
        np.mean(model_cv.gamma_ if np.isfinite(gammas).all() else 0),
        np.median(model_cv.alpha_),
    )
    best = np.lexsort([abs(alphas - chosen[1]), abs(np.nan_to_num(gammas) - chosen[0])])[0]
    label = f"alpha {alphas[best]:.3g}: {errors[best]:.4g}"
    if len(np.unique(gammas)) > 1:
        _draw_surface(ax, gammas, alphas, errors, name)
        ax.plot(gammas[best], alphas[best], label=f"gamma {gammas[best]:.3g}, {label}", **_STAR)
    else:
        order = np.argsort(alphas)
        ax.plot(alphas[order], errors[order], marker=".")
        ax.plot(alphas[best], errors[best], label=label, **_STAR)
        _log_axis(ax.set_xscale, alphas)
        ax.set(xlabel="alpha", ylabel=name)
    title = f"Kernel: {_label(found.candidate.given)}"
    if n_rows < model_cv._state.n_rows:
        title += f", on a sample of {n_rows:,} rows"
    ax.set_title(title, parse_math=False, usetex=False)
    ax.legend(loc="upper left")
    return ax


def predicted_vs_actual(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    interval: tuple[ArrayLike, ArrayLike] | None = None,
    ax: Axes | None = None,
    target: str | None = None,
) -> Axes:
    """Draw predictions against the truth. Rows with NaN are left out.

    Parameters
    ----------
    y_true, y_pred : array-like
    interval : (low, high), optional
        What `predict_interval` returns, drawn as bars.
    ax : matplotlib.axes.Axes, optional
        Where to draw; a new figure by default.
    target : str, optional
        The name on the axes; by default, that of a series `y_true`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    given = {"y_true": y_true, "y_pred": y_pred}
    if interval is not None:
        if len(interval) != 2:
            raise ValueError("interval must be the pair (low, high) that predict_interval returns")
        given |= {"low": interval[0], "high": interval[1]}
    arrays = {name: np.asarray(as_table(values, name), float) for name, values in given.items()}
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} has {array.shape}" for name, array in arrays.items())
        raise ValueError(f"the shapes must be the same, but {shapes}")
    values = np.array([array.ravel() for array in arrays.values()])
    true, predicted, *bounds = values[:, np.isfinite(values).all(axis=0)]
    if not len(true):
        raise ValueError("there are no finite values to draw")

    ax, crowd = _axes(ax), min(1, (150 / len(true)) ** 0.5)
    dense = len(true) > 5000  # a vector file would be huge
    if bounds:
        label = f"interval, covering {np.mean((bounds[0] <= true) & (true <= bounds[1])):.0%}"
        ax.vlines(true, *bounds, color="0.75", lw=max(crowd, 0.3), label=label, rasterized=dense)
    label = f"RMSE {np.sqrt(np.mean((true - predicted) ** 2)):.4g}"
    size, opacity = max(20 * crowd, 2), max(crowd, 0.3)
    ax.scatter(true, predicted, size, alpha=opacity, lw=0, zorder=3, label=label, rasterized=dense)
    ax.axline((true[0], true[0]), slope=1, color="black", lw=0.8, zorder=4)
    target = target or getattr(y_true, "name", None)
    for set_label, text in ((ax.set_xlabel, "actual"), (ax.set_ylabel, "predicted")):
        set_label(text if target is None else f"{text} {target}", parse_math=False, usetex=False)
    ax.legend(loc="upper left")
    return ax


def effects(model: Regressor, ax: Axes | None = None) -> Axes:
    """Draw the mean effects of the most important columns, with 95% intervals.

    Parameters
    ----------
    model : KRRModel or KRRModelCV
        A fitted model. Each of its targets gets a colour.
    ax : matplotlib.axes.Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table, ax = model.effects(), _axes(ax)
    effect, error, importance = (
        table[name].reshape(len(table["feature"]), -1)
        for name in ("effect", "std_error", "importance")
    )
    shares = importance / np.where(importance.any(axis=0), importance.max(axis=0), 1)
    shown = np.argsort(-shares.mean(axis=1), kind="stable")[:MOST_EFFECTS]
    rows, targets = np.arange(len(shown)), effect.shape[1]
    for target in range(targets):
        heights = rows + 0.6 * ((target + 0.5) / targets - 0.5)
        reach = 1.96 * error[shown, target]
        ax.errorbar(effect[shown, target], heights, xerr=reach, fmt="o", label=f"target {target}")
    ax.axvline(0, color="black", lw=0.8)
    names = [str(name) for name in table["feature"][shown]]
    ax.set_yticks(rows, names, parse_math=False, usetex=False)
    ax.set(xlabel="mean effect, with its 95% interval", ylim=(len(shown) - 0.5, -0.5))
    if targets > 1:
        ax.legend()
    return ax
