"""The scores in the report of `cykrr fit`, each beside that of a model that knows nothing."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cykrr import KRRClassifierCV, KRRModel, KRRModelCV, metrics
from cykrr._data.frames import count
from cykrr._types import Array
from cykrr.cli.order import REPORT_CUTS, apparent_order, forward_folds
from cykrr.cli.report import SCORE_HEADINGS, figure, print_table, scores, shown
from cykrr.cli.training import Examples, Training

Tuned = KRRModelCV | KRRClassifierCV
LEAST_PROBABILITY = 1e-15  # keeps the log loss finite for a class that training never saw


class Scored(NamedTuple):
    label: str
    actual: NDArray[Any]  # (rows, targets)
    predicted: Array  # (rows, targets), or the probabilities (rows, classes)


def predictions(model: KRRModel | Tuned, X: Any) -> Array:
    found = model.predict_proba(X) if isinstance(model, KRRClassifierCV) else model.predict(X)
    return np.reshape(found, (X.shape[0], -1))


def held_out(model: Tuned, training: Training) -> Scored:
    predicted = np.reshape(model.cv_predictions_, (len(training.y), -1))
    rows = ~np.isnan(predicted[:, 0])
    return Scored("validation", training.y[rows], predicted[rows])


def _without_optimism(part: Scored, expected: Array) -> Scored:
    """Held-out errors, raised to the RMSE that allows for scales learnt from the same rows."""
    errors = part.predicted - part.actual
    found = np.array(list(map(metrics.rmse, part.actual.T, part.predicted.T, strict=True)))
    ratios = np.divide(expected, found, out=np.ones_like(found), where=found > 0)
    return part._replace(predicted=part.actual + ratios * errors)


def print_scores(args: Namespace, model: Tuned, training: Training, test: Examples | None) -> None:
    classes = model.classes_ if isinstance(model, KRRClassifierCV) else None

    def baseline(label: str, actual: NDArray[Any], known: NDArray[Any] = training.y) -> Scored:
        mean = np.mean(known if classes is None else known == classes, axis=0)
        return Scored(label, actual, np.tile(mean, (len(actual), 1)))

    validation = held_out(model, training)
    if isinstance(model, KRRModelCV):
        validation = _without_optimism(validation, model.target_errors_)
    parts = [
        Scored("train", training.y, predictions(model, training.X)),
        validation,
        baseline(f"baseline (the {'mean' if classes is None else 'majority'})", validation.actual),
    ]
    order = None if args.time else apparent_order(training)
    folds = forward_folds(order[0], REPORT_CUTS) if order else []
    for early, late in folds:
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

    method = _method(args, len(validation.actual), len(training.y))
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
        return KRRModel(**chosen).fit(X, y)
    alpha = chosen.pop("alpha")
    return KRRClassifierCV(**chosen, alphas=[alpha]).fit(X, y[:, 0])


def _method(args: Namespace, n_held_out: int, n_rows: int) -> str:
    if args.time:
        return f"on {count(n_held_out, 'later row')}, each predicted from earlier ones"
    if n_held_out == n_rows:
        return f"by leaving one {'group' if args.group else 'row'} out"
    return f"on {count(n_held_out, 'held-out row')}" + (", in whole groups" if args.group else "")


def _errors(part: Scored, target: int) -> list[str]:
    actual, predicted = part.actual[:, target], part.predicted[:, target]
    return [*scores(part.label, actual, predicted), f"{metrics.r2(actual, predicted):z.4f}"]


def _losses(part: Scored, classes: NDArray[Any]) -> list[str]:
    accuracy = np.mean(classes[part.predicted.argmax(axis=1)] == part.actual[:, 0])
    of_actual = np.sum(part.predicted * (part.actual == classes), axis=1)
    log_loss = -np.log(np.maximum(of_actual, LEAST_PROBABILITY)).mean()
    return [part.label, f"{accuracy:.4f}", figure(log_loss)]
