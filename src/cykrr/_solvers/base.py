"""What all solvers take and return."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Reals
from cykrr.errors import LinAlgError


@dataclass(frozen=True)
class FitReport:
    """How a fit was solved.

    `iterations` is 0 for a direct solver. `rank` is that of the low-rank factor, or None if there
    was none. `abandoned` names each solver that was tried first, and why it was given up.
    """

    solver: str
    iterations: int
    rank: int | None
    backward_error: float
    abandoned: tuple[str, ...] = ()

    @classmethod
    def worst(cls, reports: Sequence[Self]) -> Self:
        """One report for several solves."""
        return cls(
            max(reports, key=lambda report: report.backward_error).solver,
            max(report.iterations for report in reports),
            max((report.rank for report in reports if report.rank is not None), default=None),
            max(report.backward_error for report in reports),
            tuple(dict.fromkeys(reason for report in reports for reason in report.abandoned)),
        )


class Targets(NamedTuple):
    """Right-hand sides, with the scale against which each one's rounding errors are judged."""

    values: Array  # (n, t), Fortran order
    spread: Array


@dataclass
class Solution:
    coef: Array
    report: FitReport


class Unsolved(Exception):
    """This solver cannot reach the answer. The message says why; another solver may succeed."""


class Indefinite(Unsolved):
    """The matrix is not positive definite, at least in the precision that was tried."""


def singular(finding: str) -> LinAlgError:
    """The error that a user sees for a singular system."""
    return LinAlgError(
        f"{finding}. The likely causes are duplicate rows, an alpha that is too small, and "
        "unscaled or collinear features under a polynomial or linear kernel. Raise alpha, remove "
        "duplicates, or pass standardize=True."
    )


class Factor(ABC):
    """A factored matrix A."""

    name: str  # of the solver that makes it
    size: int

    @abstractmethod
    def solve_in_place(self, B: Reals, run: Run) -> None:
        """B = A⁻¹ B, for a Fortran-ordered B."""

    def solve(self, B: Array, run: Run) -> Array:
        """A⁻¹ B."""
        X = np.array(B, order="F")
        for part in run.batches(X.shape[1], 2 * self.size**2, 0, "solving"):
            self.solve_in_place(X[:, part], run)
        return X

    def extended(self, system: System, run: Run) -> Factor | None:
        """The factor of a system that appends rows to this one's, or None if it must be remade."""
        return None

    def quadratic(self, B: Array, run: Run) -> Array:
        """bᵀ A⁻¹ b, for each column b of a Fortran-ordered B, which may be overwritten."""
        values: Array = np.einsum("ij,ij->j", B, self.solve(B, run))
        return values

    def inverse_block(self, rows: Index, run: Run) -> Array:
        """A⁻¹[rows, rows]."""
        block = np.empty((len(rows), len(rows)))
        for part in run.batches(len(rows), 0, 16 * self.size, "solving"):
            units = np.zeros((self.size, part.stop - part.start), order="F")
            units[rows[part], np.arange(units.shape[1])] = 1
            block[:, part] = self.solve(units, run)[rows]
        return block

    def inverse_diagonal(self, run: Run) -> Array:
        diagonal = np.empty(self.size)
        for part in run.batches(self.size, 2 * self.size**2, 16 * self.size, "leave-one-out"):
            units = np.eye(self.size, part.stop - part.start, -part.start, order="F")
            diagonal[part] = self.quadratic(units, run)
        return diagonal


def elimination_steps(n: int, width: int, run: Run) -> list[tuple[int, int, int]]:
    """The schedule of a blocked factorisation: (factored panel, first target, end of targets).

    The first step has no panel to apply, and each is short enough for Ctrl-C.
    """
    count, steps = -(-n // width), [(-1, 0, 1)]
    for done in range(count - 1):
        most = max(run.batch_size(2 * width**2 * (n - done * width)), 4 * run.threads())
        steps += [(done, start, min(start + most, count)) for start in range(done + 1, count, most)]
    return steps
