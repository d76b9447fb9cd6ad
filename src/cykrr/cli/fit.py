"""`cykrr fit`: a table in; a tuned model, a report and perhaps a picture out."""

from argparse import Namespace
from importlib import import_module

import numpy as np

from cykrr import KRRModelCV
from cykrr._fitted.storage import save
from cykrr.cli.output import check_destination
from cykrr.cli.report import SCORE_HEADINGS, count, print_table, scores
from cykrr.cli.training import Rows, Training, read_test, read_training

DEFAULT_KERNELS = ["rbf", "laplacian"]
# Beyond this, leave-one-out takes far longer than the fit: not worth it for given settings.
MAX_ROWS_TO_SCORE_ALL = 10_000


def run(args: Namespace) -> None:
    check_destination(args.output, [args.table, args.test, args.plot])
    if args.plot:
        check_destination(args.plot, [args.table, args.test])
        picture = import_module("cykrr.cli.picture")  # before the fit, in case it is missing
    training = read_training(args)
    test = read_test(args, training) if args.test else None
    _print_data(args, training, test)
    model = _fit(args, training)
    _print_settings(args, model, training)
    _print_scores(args, model, training, test)
    save(model._saved()._replace(attachment=training.schema.to_json()), args.output, True)
    print(f"\nSaved the model to {args.output}")
    if args.plot:
        picture.draw(args.plot, model, training, test)
        print(f"Saved the picture to {args.plot}")


def _fit(args: Namespace, training: Training) -> KRRModelCV:
    n, split = len(training.y), None
    if n > MAX_ROWS_TO_SCORE_ALL and None not in (args.gamma, args.alpha) and not args.group:
        rows = np.random.default_rng(0).permutation(n)
        split = [(np.sort(rows[n // 10 :]), np.sort(rows[: n // 10]))]
    model = KRRModelCV(
        args.kernel or DEFAULT_KERNELS,
        gammas=None if args.gamma is None else [args.gamma],
        alphas=None if args.alpha is None else [args.alpha],
        cv=split,
        per_feature=args.per_feature,
        fit_intercept=args.intercept,
        standardize=args.standardize,
        n_centers=args.n_centers,
    )
    return model.fit(training.X, training.y, groups=training.groups)


def _print_data(args: Namespace, training: Training, test: Rows | None) -> None:
    print(f"{args.table}: {training.summary}")
    roles = [[str(j), training.header.names[j], role] for j, role in enumerate(training.roles)]
    print_table(roles, "><<")
    if test:
        print(f"{args.test}: {test.summary}")


def _print_settings(args: Namespace, model: KRRModelCV, training: Training) -> None:
    def origin(given: object) -> str:
        return "tuned" if given is None else "given"

    rows = [["kernel", f"{type(model.kernel_).__name__.lower()} ({origin(args.kernel)})"]]
    if np.ndim(model.gamma_):
        pairs = zip(training.schema.labels, model.gamma_, strict=True)
        rows += [[f"gamma of {label}", f"{gamma:.6g} (tuned)"] for label, gamma in pairs]
    elif model.gamma_ is not None:
        rows += [["gamma", f"{model.gamma_:.6g} ({origin(args.gamma)})"]]
    rows += [
        ["alpha", f"{model.alpha_:.6g} ({origin(args.alpha)})"],
        ["standardize", "yes" if args.standardize else "no"],
        ["intercept", "yes" if args.intercept else "no"],
        ["fit", "exact" if args.n_centers is None else count(model.X_fit_.shape[0], "centre")],
    ]
    print("\nSettings")
    print_table(rows, "<<")


def _print_scores(
    args: Namespace, model: KRRModelCV, training: Training, test: Rows | None
) -> None:
    held_out = ~np.isnan(model.cv_predictions_)
    y, mean = training.y[held_out], training.y.mean()
    rows = [
        SCORE_HEADINGS,
        scores("train", training.y, model.predict(training.X)),
        scores("validation", y, model.cv_predictions_[held_out]),
        scores("baseline (the mean)", y, np.full_like(y, mean)),
    ]
    if test:
        rows.append(scores("test", test.y, model.predict(test.X)))
        rows.append(scores("test baseline", test.y, np.full_like(test.y, mean)))
    method = f"by leaving one {'group' if args.group else 'row'} out"
    method = method if held_out.all() else f"on {count(len(y), 'held-out row')}"
    print(f"\nScores, with validation {method}")
    print_table(rows, "<>>")
