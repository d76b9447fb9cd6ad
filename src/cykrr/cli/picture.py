"""The picture of `cykrr fit --plot`."""

from argparse import Namespace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cykrr import KRRClassifierCV, KRRModelCV
from cykrr._runtime.files import replacing
from cykrr.cli.report import shown
from cykrr.cli.scores import Scored, Tuned, held_out, predictions
from cykrr.cli.training import Examples, Training
from cykrr.plot import error_surface, predicted_vs_actual

TARGETS_DRAWN = 4
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def draw(args: Namespace, model: Tuned, training: Training, test: Examples | None) -> None:
    """Held-out predictions against actual values, and the error surface if there was a search."""
    scored = Scored("test rows", test.y, predictions(model, test.X)) if test else None
    scored = scored or held_out(model, training)
    names = list(map(shown, training.target_names[:TARGETS_DRAWN]))
    was_searched = args.alpha is None or (args.gamma is None and model.gamma_ is not None)
    has_surface = isinstance(model, KRRModelCV) and was_searched
    panels = len(names) + has_surface
    figure = Figure(figsize=(6 * panels, 5), layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    for j, name in enumerate(names):
        if isinstance(model, KRRClassifierCV):
            _draw_confusion(axes[j], scored, model.classes_, name)
        else:
            actual, predicted = scored.actual[:, j], scored.predicted[:, j]
            predicted_vs_actual(actual, predicted, ax=axes[j], target=name)
        axes[j].set_title(scored.label.capitalize())
    if isinstance(model, KRRModelCV) and has_surface:
        error_surface(model, ax=axes[-1])
    with replacing(args.plot) as file:
        figure.savefig(file, format=args.plot.suffix[1:].lower(), dpi=150)


def _draw_confusion(ax: Axes, scored: Scored, classes: NDArray[Any], target: str) -> None:
    """How many rows of each class were given each class."""
    chosen = np.eye(len(classes))[scored.predicted.argmax(axis=1)]
    image = ax.imshow(chosen.T @ (scored.actual == classes), cmap="Blues", origin="lower")
    ax.figure.colorbar(image, ax=ax, label="rows")
    labels = list(map(shown, classes))
    ax.set_xticks(range(len(classes)), labels, rotation=90, **PLAIN_TEXT)
    ax.set_yticks(range(len(classes)), labels, **PLAIN_TEXT)
    ax.set_xlabel(f"actual {target}", **PLAIN_TEXT)
    ax.set_ylabel(f"predicted {target}", **PLAIN_TEXT)
