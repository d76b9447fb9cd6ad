"""`cykrr fit`: a table in; a tuned model, a report and perhaps a picture out."""

import io
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from dataclasses import asdict
from functools import partial
from itertools import groupby, islice
from typing import Any, BinaryIO

import numpy as np

from cykrr import KRRClassifierCV, KRRModelCV, Power
from cykrr._data.frames import count
from cykrr._fitted import storage
from cykrr._runtime.files import replacing
from cykrr._types import Index
from cykrr.cli.formats import STANDARD_STREAM
from cykrr.cli.output import check_destination
from cykrr.cli.report import MAX_LINES, figure, print_table, shown
from cykrr.cli.scores import TIME_CUTS, Tuned, forward_folds, print_scores
from cykrr.cli.training import Examples, Training, read_test, read_training
lazy from cykrr.cli import picture

# A given gamma or alpha has units, so the library leaves these to its caller.
WITH_GIVEN_SETTINGS = {"kernel": ["rbf", "laplacian"], "standardize": True, "fit_intercept": True}
# Beyond this, leave-one-out takes far longer than the fit: not worth it for given settings.
MAX_ROWS_TO_SCORE_ALL = 10_000
EFFECTS_SHOWN = 10
MAX_FEATURES_FOR_EFFECTS = 120


def run(args: Namespace) -> None:
    if args.output != STANDARD_STREAM:
        check_destination(args.output, [args.table, args.test, args.plot])
        _run(args, partial(replacing, args.output))
        return
    model = io.BytesIO()
    with redirect_stdout(sys.stderr):
        _run(args, lambda: nullcontext(model))
    sys.stdout.buffer.write(model.getbuffer())


def _run(args: Namespace, output: Callable[[], AbstractContextManager[BinaryIO]]) -> None:
    if args.plot:
        check_destination(args.plot, [args.table, args.test])
        draw = picture.draw  # imports matplotlib before the fit, in case it is missing
    training = read_training(args)
    test = read_test(args, training) if args.test else None
    _print_data(args, training, test)
    model = _fit(args, training)
    with output() as file:
        storage.write(model._saved()._replace(attachment=asdict(training.schema)), file)
    _print_settings(args, model, training)
    print_scores(args, model, training, test)
    if isinstance(model, KRRModelCV):
        _print_effects(model, training)
    print(f"\nSaved the model to {args.output}")
    if args.plot:
        draw(args, model, training, test)
        print(f"Saved the picture to {args.plot}")


def _fit(args: Namespace, training: Training) -> Tuned:
    given = {
        "kernel": args.kernel,
        "gammas": None if args.gamma is None else [args.gamma],
        "alphas": None if args.alpha is None else [args.alpha],
        "cv": _folds(args, training),
        "per_feature": args.per_feature,
        "fit_intercept": args.intercept,
        "standardize": args.standardize,
        "n_centers": args.n_centers,
        "n_neighbors": args.neighbors,
    }
    params: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if "gammas" in params or "alphas" in params:
        params = WITH_GIVEN_SETTINGS | params
    model = KRRClassifierCV(**params) if training.has_classes else KRRModelCV(**params)
    if isinstance(model, KRRModelCV) and args.outliers is not None:
        model.outliers = args.outliers
    y = training.y[:, 0] if training.y.shape[1] == 1 else training.y
    X: Any = training.frame
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*outliers_ lists them")  # the report has their lines
        return model.fit(X, y, groups=training.groups)


def _folds(args: Namespace, training: Training) -> list[tuple[Index, Index]] | None:
    """The rows to hold out, where the library's own choice would not do."""
    if training.times is not None:
        if folds := forward_folds(training.times, TIME_CUTS):
            return folds
        raise ValueError("nearly all rows have the same --time, so there are no later rows")
    n = len(training.y)
    if n > MAX_ROWS_TO_SCORE_ALL and None not in (args.gamma, args.alpha) and not args.group:
        rows = np.random.default_rng(0).permutation(n)
        return [(np.sort(rows[n // 10 :]), np.sort(rows[: n // 10]))]
    return None


def _print_data(args: Namespace, training: Training, test: Examples | None) -> None:
    print(f"{args.table}: {training.summary}")
    names = training.rows.header.names
    roles = [[str(j), shown(names[j]), role] for j, role in enumerate(training.roles)]
    if len(roles) > MAX_LINES:  # the unusual roles matter most
        roles.sort(key=lambda row: row[2].startswith(("feature", "not among")))
    print_table(roles, "><<", "column")
    if test:
        print(f"{args.test}: {test.summary}")
        print_table([[note] for note in test.tally.notes()], "<", "column")
    sys.stdout.flush()


def _print_settings(args: Namespace, model: Tuned, training: Training) -> None:
    def origin(given: object) -> str:
        return "tuned" if given is None else "given"

    chosen = model.best_params_
    kinds = (
        type(part).__name__.lower() for part in getattr(model.kernel_, "parts", [model.kernel_])
    )
    rows = [["kernel", f"{' + '.join(kinds)} ({origin(args.kernel)})"]]
    if np.ndim(model.gamma_):
        rows += [["gamma", "one for each feature (tuned)"]]
    elif model.gamma_ is not None:
        rows += [["gamma", f"{model.gamma_:.6g} ({origin(args.gamma)})"]]
    nouns = {"n_centers": "centre", "n_neighbors": "neighbour"}
    counts = [count(chosen[name], noun) for name, noun in nouns.items() if name in chosen]
    rows += [
        ["alpha", f"{model.alpha_:.6g} ({origin(args.alpha)})"],
        ["standardize", "yes" if chosen["standardize"] else "no"],
        ["intercept", "yes" if chosen["fit_intercept"] else "no"],
        ["fit", f"up to {' and '.join(counts)}" if counts else "exact"],
    ]
    if warp := chosen.get("warp"):
        rows += [["warped", ", ".join(training.columns.features[j].name for j in warp.columns)]]
    if power := chosen.get("target_transform"):
        rows += [["fitted to", _powers(power, training.target_names)]]
    if wrong := training.rows.lines[list(chosen.get("outliers") or ())].tolist():
        places = f"{training.rows.noun}{'s' * (len(wrong) > 1)} {', '.join(map(str, wrong))}"
        rows += [["outliers", f"{len(wrong):,} left out (--no-outliers keeps them): {places}"]]
    if args.per_feature:
        pairs = zip(training.columns.features, model.gamma_, strict=True)
        rows += [[f"gamma of {feature.name}", f"{gamma:.6g} (tuned)"] for feature, gamma in pairs]
    print("\nSettings")
    print_table(rows, "<<", "feature")


def _powers(power: Power, targets: list[str]) -> str:
    terms = []
    for name, exponent, shift in np.broadcast(targets, power.exponent, power.shift):
        base = f"({name} {'+-'[int(shift < 0)]} {abs(shift):.4g})" if shift else name
        terms.append(
            name if exponent == 1 else f"{base}^{exponent:g}" if exponent else f"log {base}"
        )
    return f"{', '.join(terms)}; predictions are in the table's units"


def _print_effects(model: KRRModelCV, training: Training) -> None:
    if (n_features := training.X.shape[1]) > MAX_FEATURES_FOR_EFFECTS:
        print(f"\nEffects of {n_features:,} features would be slow; see effects() in Python.")
        return
    try:
        effects = model.effects()
    except (ValueError, MemoryError) as cause:
        print(f"\nEffects are left out: {cause}")
        return
    names = effects["feature"]
    effect, error, importance = (
        effects[key].reshape(len(names), -1) for key in ("effect", "std_error", "importance")
    )
    for j, target in enumerate(training.target_names):
        ranked = np.lexsort((-np.abs(effect[:, j]), -importance[:, j]))
        ranked = ranked[(effect[ranked, j] != 0) | (error[ranked, j] != 0)]  # not the baselines
        by_column = groupby(ranked, importance[:, j].item)  # which its categories share
        leading = [i for _, same in by_column for i in islice(same, EFFECTS_SHOWN // 3)]
        rows = [
            [str(names[i]), *(figure(values[i, j]) for values in (effect, error, importance))]
            for i in leading[:EFFECTS_SHOWN]
        ]
        print(f"\nEffects on {shown(target)}, per unit or against the commonest category")
        print_table([["", "effect", "standard error", "importance"], *rows], "<>>>")
