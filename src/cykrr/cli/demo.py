"""`cykrr demo`: the embedded example, fitted by LU."""

import warnings
from argparse import Namespace
from itertools import product

import numpy as np

import cykrr
from cykrr.cli.report import SCORE_HEADINGS, print_table, scores
from cykrr.datasets import load_demo

GAMMA, ALPHA = 0.1, 0.001
GAMMAS = [0.1, 0.2, 0.3, 0.5, 1.0, 1.5, 2.0]
ALPHAS = [0.0, 0.0001, 0.001, 0.01, 0.05, 0.1, 0.5]
QUERY = [0.5, -0.5, 0.5, -0.5, 0.5]
ROWS_SHOWN = 4


def run(args: Namespace) -> None:
    X, y, X_test, _ = load_demo()
    print(f"Kernel ridge regression on {len(X)} training rows and {len(X_test)} test rows\n")
    print("First training rows")
    headings = [*(f"x{j}" for j in range(X.shape[1])), "y"]
    rows = [[f"{value:.4f}" for value in row] for row in np.column_stack([X, y])[:ROWS_SHOWN]]
    print_table([headings, *rows], ">" * len(headings))
    if args.grid:
        _show_grid()
    else:
        _show_fit()


def _show_fit() -> None:
    X, y, X_test, y_test = load_demo()
    model = cykrr.KRRModel(gamma=GAMMA, alpha=ALPHA, solver="lu").fit(X, y)
    print(f"\nRBF kernel, gamma {GAMMA:g}, alpha {ALPHA:g}, solved by LU")
    train = scores("train", y, model.predict(X))
    test = scores("test", y_test, model.predict(X_test))
    print_table([SCORE_HEADINGS, train, test], "<>>")
    print(f"\nPrediction for x = {QUERY}: {model.predict(QUERY):.4f}")


def _show_grid() -> None:
    X, y, X_test, y_test = load_demo()
    rows = [["gamma", "alpha", "train RMSE", "test RMSE", "train accuracy", "test accuracy"]]
    test_errors = {}
    for gamma, alpha in product(GAMMAS, ALPHAS):
        model = cykrr.KRRModel(gamma=gamma, alpha=alpha, solver="lu").fit(X, y)
        parts = (y, model.predict(X)), (y_test, model.predict(X_test))
        errors = [cykrr.metrics.rmse(*part) for part in parts]
        accuracies = [cykrr.metrics.accuracy(*part) for part in parts]
        rows.append([f"{gamma:.1f}", *(f"{value:.4f}" for value in (alpha, *errors, *accuracies))])
        test_errors[gamma, alpha] = errors[1]
    print("\nRBF kernel, solved by LU; accuracy is the share of rows within 10%")
    print_table(rows, ">" * 6)

    (gamma, alpha), error = min(test_errors.items(), key=lambda item: item[1])
    print(f"\nBest by test RMSE: gamma {gamma:g}, alpha {alpha:g} (RMSE {error:.4f})")
    with warnings.catch_warnings():  # the grid is the example's, not the user's to extend
        warnings.filterwarnings("ignore", ".*on the edge of the grid")
        search = cykrr.KRRModelCV(gammas=GAMMAS, alphas=ALPHAS).fit(X, y)
    print(
        f"Best by leave-one-out: gamma {search.gamma_:g}, alpha {search.alpha_:g}"
        f" (mean squared error {search.best_error_**2:.6g})"
    )
