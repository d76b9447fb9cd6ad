"""Exact solvers for A C = Y, one to a file, and the planner that picks among them."""

from cykrr._solvers.acceptance import solve_directly
from cykrr._solvers.base import Factor, FitReport, Solution, singular
from cykrr._solvers.planner import SOLVERS, check_size, factorize, solve

__all__ = [
    "SOLVERS",
    "Factor",
    "FitReport",
    "Solution",
    "check_size",
    "factorize",
    "singular",
    "solve",
    "solve_directly",
]
