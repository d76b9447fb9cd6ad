"""Every table, in the order in which they run: the most telling first. One file a topic."""

from dataclasses import replace

from ..spec import Contestant, Suite
from . import (
    chemistry,
    classification,
    cores,
    emulation,
    exact,
    interfaces,
    job,
    kernels,
    large,
    learning,
    nystroem,
    planner,
    real_tables,
    tuning,
    uncertainty,
)
from .common import SKLEARN

AVX2 = {
    "CYKRR_SIMD": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def at_avx2(suite: Suite, seconds: float, *left_out: Contestant) -> Suite:
    """The same rows with cykrr, OpenBLAS and NumPy held to AVX2. The page gets the summaries."""
    return replace(
        suite,
        name=f"{suite.name}-avx2",
        peers=[peer for peer in suite.peers if peer not in left_out],
        cases=[replace(case, headline=None, on_page=False) for case in suite.cases],
        seconds=seconds,
        environment=AVX2,
    )


SUITES = [
    job.JOB,
    job.SMALL,
    real_tables.TABLES,
    emulation.SIMULATORS,
    cores.BUSY,
    exact.SLOW,
    exact.SLOW_LARGE,
    job.LARGE,
    large.NEIGHBOURS,
    large.ANY_SIZE,
    chemistry.FORCES,
    chemistry.GRADIENTS,
    chemistry.FINGERPRINTS,
    chemistry.TANIMOTO,
    exact.FAST,
    exact.SIZES,
    exact.SHAPES,
    kernels.KERNELS,
    kernels.SUMS,
    tuning.GRID,
    tuning.PUBLISHED,
    tuning.MOLECULES,
    classification.CLASSES,
    uncertainty.HARD,
    uncertainty.SKEWED,
    uncertainty.ESTIMATES,
    uncertainty.EFFECTS,
    learning.ADD_ROWS,
    learning.ACTIVE,
    interfaces.ENCODING,
    interfaces.COMMAND_LINE,
    nystroem.NYSTROEM,
    tuning.BANDED,
    planner.PLANNER,
    at_avx2(exact.SLOW, 75, SKLEARN, exact.HIGP),
    real_tables.SMALLER,
    real_tables.LARGEST,
    real_tables.PINBALL,
    real_tables.SMALL_COVERAGE,
    exact.HUGE,
    uncertainty.STD,
    exact.LU,
    interfaces.START_UP,
    nystroem.MEMORY_MAPPED,
    nystroem.DASK,
    at_avx2(exact.SLOW_LARGE, 80),
    at_avx2(job.JOB, 55, job.SKLEARN_FIT, job.CATBOOST_FIT),
    at_avx2(nystroem.NYSTROEM, 25, nystroem.PIPELINE),
    at_avx2(exact.SHAPES, 30),
    at_avx2(planner.PLANNER, 260),
    at_avx2(job.LARGE, 100),
    at_avx2(exact.HUGE, 240),
    *cores.SCALING,
]
