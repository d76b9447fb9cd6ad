"""The exact fit when each target has its own weights in a sum of kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from cykrr import _solvers as solvers
from cykrr._data.problem import Problem
from cykrr._data.validation import Data
from cykrr._methods.dual import Dual, active_targets, by_solver, exact_state, solve_each_alpha
from cykrr._methods.functions import Function, KernelSum, SumByTarget
from cykrr._methods.posterior import Posterior
from cykrr._methods.state import FeatureSpace, Settings, State, alpha_groups
from cykrr._operators.basis import Basis, PrecomputedBasis
from cykrr._operators.gram import Gram
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._solvers.base import Targets
from cykrr._types import Array, Index
from cykrr.kernels import PerTargetSum

SPARE_MATRICES = 4  # beside those of the parts: their sum, and room for any solver


def weighted_sum(matrices: Array, weights: Array, run: Run) -> Array:
    """Σ weight · matrix, over the first axis of a contiguous stack."""
    flat = matrices.reshape(len(matrices), -1)
    return matmul(flat.T, weights[:, None], run).reshape(matrices.shape[1:])


def _kernel(space: FeatureSpace) -> PerTargetSum:
    return cast(PerTargetSum, space.kernel)


def for_repeated_targets(space: FeatureSpace, count: int) -> FeatureSpace:
    """The space of any model, for a y that holds this many copies of its targets side by side."""
    if not space.kernel._is_per_target:
        return space
    return replace(space, kernel=space.kernel._with(weights=_kernel(space).weights * count))


def _sharing_weights(space: FeatureSpace) -> list[Index]:
    """The targets that have each distinct row of weights."""
    groups: dict[tuple[float, ...], list[int]] = {}
    for target, weights in enumerate(_kernel(space).weights):
        groups.setdefault(weights, []).append(target)
    return [np.array(targets) for targets in groups.values()]


def _part_spaces(space: FeatureSpace) -> list[FeatureSpace]:
    return [replace(space, kernel=part._as_sum()) for part in _kernel(space).parts]


def _bases(space: FeatureSpace, data: Data, groups: list[Index], run: Run) -> Iterator[Basis]:
    """Each group's kernel on the active rows. The parts are computed once, if there is room."""
    kernel, n = _kernel(space), data.n_active
    sums = [kernel[targets[0]] for targets in groups]
    if len(sums) == 1 or not run.fits(8 * n * n * (len(kernel.parts) + SPARE_MATRICES)):
        yield from (replace(space, kernel=each).basis(data.X, data.active) for each in sums)
        return
    matrices = np.empty((len(kernel.parts), n, n))
    for matrix, part in zip(matrices, _part_spaces(space), strict=True):
        matrix[:] = part.basis(data.X, data.active).square(run)
    for each in sums:
        yield PrecomputedBasis(weighted_sum(matrices, np.array(each.weights), run))


@dataclass(frozen=True)
class Banded(Dual):
    """One `Dual` fit for each group of targets that share their weights."""

    def fit(
        self, space: FeatureSpace, problem: Problem, alphas: Array, settings: Settings, run: Run
    ) -> State:
        data, kernel = problem.data, _kernel(space)
        if len(kernel.weights) != len(alphas):
            raise ValueError(
                f"the kernel has weights for {len(kernel.weights)} targets, but y has {len(alphas)}"
            )
        solvers.check_size(data.n_active, settings.solver, run)
        values, spread = active_targets(data)
        groups = _sharing_weights(space)
        bases = _bases(space, data, groups, run)
        dual, intercept, reports = np.empty_like(values), np.empty(len(alphas)), []
        for targets in run.track(groups, "weights"):
            dual[:, targets], intercept[targets], report = solve_each_alpha(
                Gram(next(bases), kernel.definite),
                data.ridge,
                Targets(np.asfortranarray(values[:, targets]), spread[targets]),
                alphas[targets],
                by_solver(settings.solver, run),
                run,
                fit_intercept=settings.fit_intercept,
            )
            reports.append(report)
        solved = dual, intercept, solvers.FitReport.worst(reports)
        return exact_state(self, space, problem, alphas, settings, solved)

    def extend(self, state: State, problem: Problem, settings: Settings, run: Run) -> State:
        return self.fit(state.space, problem, state.alphas, settings, run)

    def function(self, state: State) -> Function:
        """One product for each part, with the targets that give it any weight."""
        rows, dual, used = state.require_expansion()
        columns = np.transpose(_kernel(state.space).weights)
        terms = []
        for part, weights in zip(_part_spaces(state.space), columns, strict=True):
            if len(targets := np.flatnonzero(weights)):
                weighted = np.asfortranarray(dual[:, targets][used] * weights[targets])
                terms.append((targets, KernelSum(part.basis(rows, used), weighted)))
        return SumByTarget(terms, len(state.alphas))

    def groups(self, state: State) -> Iterator[tuple[float, Index | slice]]:
        for targets in _sharing_weights(state.space):
            for alpha, some in alpha_groups(state.alphas[targets]):
                yield alpha, targets[some]

    def for_group(self, state: State, targets: Index | slice) -> State:
        first = np.arange(len(state.alphas))[targets][0]
        space = replace(state.space, kernel=_kernel(state.space)[first])
        return replace(state, method=Dual(), space=space)

    def posterior(self, state: State, alpha: float, targets: Index | slice, run: Run) -> Posterior:
        return super().posterior(self.for_group(state, targets), alpha, targets, run)
