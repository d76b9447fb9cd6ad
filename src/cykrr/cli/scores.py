"""The scores in the report of `cykrr fit`, each beside that of a model that knows nothing."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cykrr import KRRClassifierCV, KRRModel, KRRModelCV, metrics
from cykrr._data.encoders import Dates
from cykrr._data.frames import count
from cykrr._types import Array, Index
from cykrr.cli.report import SCORE_HEADINGS, figure, print_table, scores, shown
from cykrr.cli.training import Examples, Training

Tuned = KRRModelCV | KRRClassifierCV
TIME_CUTS = (0.4, 0.6, 0.8)  # `--time` predicts each of the last three fifths from those before
FEWEST_ROWS = 50  # with fewer, neighbours are alike by chance, and a fifth is too few to score


class Scored(NamedTuple):
    label: str
    actual: NDArray[Any]  # (rows, targets)
    predicted: Array  # (rows, targets), or the probabilities (rows, classes)


def predictions(model: KRRModel | Tuned, X: Any) -> Array:
    found = model.predict_proba(X) if isinstance(model, KRRClassifierCV) else model.predict(X)
    return np.reshape(found, (X.shape[0], -1))


def held_out(model: Tuned, training: Training) -> Scored:
    predicted = np.reshape(model.cv_predictions_, (len(training.y), -1))
    rows = np.setdiff1d(np.flatnonzero(~np.isnan(predicted[:, 0])), getattr(model, "outliers_", []))
    return Scored("validation", training.y[rows], predicted[rows])


def _without_optimism(part: Scored, expected: Array) -> Scored:
    """Held-out errors, raised to the RMSE that allows for scales learnt from the same rows."""
    errors = part.predicted - part.actual
    found = np.array(list(map(metrics.rmse, part.actual.T, part.predicted.T, strict=True)))
    ratios = np.divide(expected, found, out=np.ones_like(found), where=found > 0)
    return part._replace(predicted=part.actual + ratios * errors)


def forward_folds(times: Array, cuts: tuple[float, ...]) -> list[tuple[Index, Index]]:
    """Each stretch of time from one cut to the next, to be predicted from all that is earlier.

    This is forward chaining. Rows of one time stay together.
    """
    starts = np.unique(np.quantile(times, cuts, method="higher"))
    starts = starts[starts > times.min()]
    return [
        (np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < end)))
        for start, end in zip(starts, [*starts[1:], np.inf], strict=False)
    ]


def _apparent_order(training: Training) -> tuple[Array, str] | None:
    """The rows' times and what shows them: a date, or else a target that drifts down the table."""
    if len(training.y) < FEWEST_ROWS:
        return None
    columns = training.columns
    for encoder in columns.encoders or ():
        if isinstance(encoder, Dates) and encoder.calendar.has_date and not encoder.had_blanks:
            cells = training.frame.cells(encoder.position)
            return encoder.read(cells).values, f"by column {cells.label!r:.80}"
    if training.has_classes:
        return None
    y = training.y[:, 0] - training.y[:, 0].mean()
    if y[1:] @ y[:-1] > y @ y / 2:
        return np.arange(len(y), dtype=float), "as they stand, where neighbours are alike"
    return None


def print_scores(args: Namespace, model: Tuned, training: Training, test: Examples | None) -> None:
    classes = model.classes_ if isinstance(model, KRRClassifierCV) else None

    def baseline(label: str, actual: NDArray[Any], known: NDArray[Any] = training.y) -> Scored:
        mean = np.mean(known if classes is None else known == classes, axis=0)
        return Scored(label, actual, np.tile(mean, (len(actual), 1)))

    validation = held_out(model, training)
    if isinstance(model, KRRModelCV):
        validation = _without_optimism(validation, model.target_errors_)
    right = np.delete(np.arange(len(training.y)), getattr(model, "outliers_", []))
    parts = [
        Scored("train", training.y[right], predictions(model, training.X)[right]),
        validation,
        baseline(f"baseline (the {'mean' if classes is None else 'majority'})", validation.actual),
    ]
    order = None if args.time else _apparent_order(training)
    folds = forward_folds(order[0][right], TIME_CUTS[-1:]) if order else []
    for early, late in ((right[train], right[test]) for train, test in folds):
        if classes is not None and len(set(training.y[early, 0])) < len(classes):
            order = None  # the earlier rows cannot teach every class
            break
        X = training.X[:]
        earlier = _refit(model, X[early], training.y[early])
        parts.append(Scored("later rows", training.y[late], predictions(earlier, X[late])))
        parts.append(baseline("later baseline", training.y[late], training.y[early]))
    if test:
        parts.append(Scored("test", test.y, predictions(model, test.X)))
        parts.append(baseline("test baseline", test.y))

    method = _method(args, len(validation.actual), len(right))
    for target, name in enumerate(training.target_names):
        print(f"\nScores for {shown(name)}, with validation {method}")
        if classes is None:
            rows = [[*SCORE_HEADINGS, "R²"], *(_errors(part, target) for part in parts)]
        else:
            rows = [["", "accuracy", "log loss"], *(_losses(part, classes) for part in parts)]
        print_table(rows, "<" + ">" * (len(rows[0]) - 1))
    if order and folds:
        print(f"  Later rows are the last fifth {order[1]}, predicted from the rest.")
        print("  To tune for later rows, give --time.")


def _refit(model: Tuned, X: Array, y: NDArray[Any]) -> KRRModel | KRRClassifierCV:
    """A model with the chosen settings, fitted to other rows."""
    chosen = model.best_params_
    if isinstance(model, KRRModelCV):
        return KRRModel(**chosen | {"outliers": None}).fit(X, y)
    alpha = chosen.pop("alpha")
    return KRRClassifierCV(**chosen, alphas=[alpha]).fit(X, y[:, 0])


def _method(args: Namespace, n_held_out: int, n_rows: int) -> str:
    if args.time:
        return f"on {count(n_held_out, 'later row')}, each predicted from earlier ones"
    if n_held_out >= n_rows:
        return f"by leaving one {'group' if args.group else 'row'} out"
    return f"on {count(n_held_out, 'held-out row')}" + (", in whole groups" if args.group else "")


def _errors(part: Scored, target: int) -> list[str]:
    actual, predicted = part.actual[:, target], part.predicted[:, target]
    return [*scores(part.label, actual, predicted), f"{metrics.r2(actual, predicted):z.4f}"]


def _losses(part: Scored, classes: NDArray[Any]) -> list[str]:
    accuracy = np.mean(classes[part.predicted.argmax(axis=1)] == part.actual[:, 0])
    of_actual = np.sum(part.predicted * (part.actual == classes), axis=1)
    log_loss = -np.log(of_actual + np.finfo(float).eps).mean()  # a class may be new
    return [part.label, f"{accuracy:.4f}", figure(log_loss)]
