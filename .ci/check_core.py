"""Check a build's threaded, blocked code against NumPy, at each SIMD level that the CPU runs.

It needs only the compiled modules, NumPy and SciPy, so it also runs where the package does not.
"""

from importlib import import_module

import numpy as np
from numpy.testing import assert_allclose

from cykrr import _platform

ROWS, WIDTH, THREADS = 700, 64, 3  # many panels and tiles, and the last of each is ragged
GAMMA, ALPHA = 0.1, 0.5
STEPS = [(-1, 0, 1)] + [(done, done + 1, -(-ROWS // WIDTH)) for done in range(ROWS // WIDTH)]


def gram(core, X):
    formula = core.Formula(core.Term.SQUARED_DIFFERENCE, core.Profile.DECAY, GAMMA, None)
    K = np.empty((ROWS, ROWS))
    core.write_block(core.DirectTiles(formula, X, core.Strips(X)), K, THREADS)
    return K


def solve_by_lu(core, A, B):
    A, B, pivots = A.copy("F"), B.copy("F"), np.empty(ROWS, np.int32)
    for step in STEPS:
        core.lu_eliminate(A, pivots, WIDTH, *step, False, THREADS)
    core.lu_finish(A, pivots, WIDTH, THREADS)
    core.lu_substitute(A, pivots, B, THREADS)
    return B


def solve_by_cholesky(core, A, B):
    panels = core.Panels([A[j:, j : j + WIDTH].copy("F") for j in range(0, ROWS, WIDTH)])
    assert all(panels.eliminate(*step, THREADS) for step in STEPS)
    B = B.copy("F")
    panels.solve(B, False, THREADS)
    panels.solve(B, True, THREADS)
    return B


rng = np.random.default_rng(0)
X, B, general = (rng.normal(size=(ROWS, columns)) for columns in (7, 50, ROWS))
K = np.exp(-GAMMA * np.square(X[:, None] - X).sum(axis=2))
definite = K + ALPHA * np.eye(ROWS)

assert _platform.has_openmp()
for level in _platform.simd_levels():
    core = import_module(f"cykrr._core_{level}")
    assert_allclose(gram(core, X), K, rtol=1e-13)
    assert_allclose(solve_by_lu(core, general, B), np.linalg.solve(general, B), atol=1e-8)
    assert_allclose(solve_by_cholesky(core, definite, B), np.linalg.solve(definite, B), atol=1e-11)
    print(f"{level}: the Gram matrix, LU and Cholesky agree with NumPy on {THREADS} threads")
