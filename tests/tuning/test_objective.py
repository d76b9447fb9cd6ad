"""The loss that sets the parameters, against refits in NumPy and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cykrr import RBF, KRRModelCV, Laplacian, Linear, Matern, Polynomial
from cykrr._data.problem import read_problem
from cykrr._runtime.run import Run
from cykrr._tuning import SearchOptions
from cykrr._tuning.candidates import read_candidates
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.folds import read_plan
from cykrr._tuning.learning.blocks import DistinctRows
from cykrr._tuning.learning.objective import Goal, Objective, finish
from cykrr._tuning.learning.parameters import Parameters

KERNELS = [
    RBF(),
    Matern(0.5) + Laplacian(),
    Matern(2.5, columns=[0, 2]) * Linear(columns=[1]) + Laplacian(columns=[1, 2]),
    (RBF() + 2 * Linear()) * Matern(1.5, columns=[0]),
    Polynomial(),
]
N = 90


def make_objective(kernel, grouped, goal, run):
    """On two blocks, with a skewed feature and two rows that are equal."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, 3))
    X[1], X[:, 2] = X[0], np.exp(2 * X[:, 2])
    X[:, 2] = X[:, 2].clip(max=10)
    y = np.c_[np.sin(X[:, 0]), X[:, 1]] + 0.2 * rng.standard_normal((N, 2))
    problem = read_problem(X, y, rng.uniform(0.5, 2, N))
    options = SearchOptions.read(KRRModelCV(kernel).get_params())
    plan = read_plan(None, rng.integers(25, size=N) if grouped else None, None, None, problem)
    distinct = DistinctRows(CrossValidation(problem, plan, options.settings, run))
    parameters = Parameters(read_candidates(options, problem, run)[0], distinct, warps=True)
    blocks = [distinct.block(rows) for rows in np.split(np.arange(N), [70])]
    theta = parameters.starts()[0] + 0.3 * rng.standard_normal(parameters.size)
    return Objective(parameters, blocks, distinct.y, distinct.weights, goal), distinct, theta


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_its_residuals_are_those_of_refits_of_the_model_that_it_names(kernel, grouped):
    with Run() as run:
        objective, distinct, theta = make_objective(kernel, grouped, Goal(True, 2, 0.5), run)
        objective._prepare(np.float64)
        found = finish(objective.value(theta), run).residuals
    space, alpha = objective.parameters.model(theta)
    rows, starts = objective.blocks[0]
    K, y = space.kernel(space.warped(space.scaled(distinct.features(rows)))), distinct.y[rows]
    A = np.pad(
        K + np.diag(alpha / distinct.weight / distinct.weights[rows]), (0, 1), constant_values=1
    )
    A[-1, -1], right = 0, np.pad(y, ((0, 1), (0, 0)))
    for fold in np.split(np.arange(len(rows)), starts[1:-1]):
        rest = np.delete(np.arange(len(A)), fold)
        predicted = A[np.ix_(fold, rest)] @ np.linalg.solve(A[np.ix_(rest, rest)], right[rest])
        assert_allclose(found[fold], y[fold] - predicted, atol=1e-8)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("goal", [Goal(True, 2, 0.5), Goal(False, 1, 0.25)], ids=str)
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_its_gradient_in_both_precisions(kernel, goal, grouped):
    with Run() as run:
        objective, _, theta = make_objective(kernel, grouped, goal, run)

        def loss(at):
            return finish(objective.value(at), run).loss

        loss(theta)
        rough = finish(objective.slopes(), run)[0]
        objective._prepare(np.float64)
        slopes = [(loss(theta + h) - loss(theta - h)) / 2e-6 for h in 1e-6 * np.eye(len(theta))]
        loss(theta)
        gradient, curvature = finish(objective.slopes(), run)
    assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-5)
    assert_allclose(rough, slopes, rtol=0.01, atol=0.02)
    assert np.linalg.eigvalsh(curvature).min() > -1e-8
