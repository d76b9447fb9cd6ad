"""The picture of `cykrr fit --plot`."""

from pathlib import Path

from matplotlib.figure import Figure

from cykrr import KRRModelCV
from cykrr._runtime.files import replacing
from cykrr.cli.training import Rows
from cykrr.plot import error_surface, predicted_vs_actual


def draw(path: Path, model: KRRModelCV, training: Rows, test: Rows | None) -> None:
    """Held-out predictions against actual values, and the error surface if there was a search."""
    was_searched = len(model._found.surface["rmse"]) > 1
    figure = Figure(figsize=(12 if was_searched else 6, 5), layout="constrained")
    ax = figure.add_subplot(1, 1 + was_searched, 1)
    if test:
        predicted_vs_actual(test.y, model.predict(test.X), ax=ax)
    else:
        predicted_vs_actual(training.y, model.cv_predictions_, ax=ax)
    ax.set_title("Test rows" if test else "Validation")
    if was_searched:
        error_surface(model, ax=figure.add_subplot(1, 2, 2))
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
