"""What this installation is made of."""

from typing import TypedDict

from cykrr._runtime import blas, simd, threads

__version__ = "0.3.0"


class BuildInfo(TypedDict):
    """What `build_info` returns."""

    version: str
    simd: str
    openmp: bool
    threads: int
    blas: str


def build_info() -> BuildInfo:
    """Describe this installation, for a bug report or a benchmark.

    Returns
    -------
    dict
        version : str
            The version of cykrr.
        simd : {"baseline", "avx2", "avx512"}
            The instruction set in use: the CPU's best, unless ``CYKRR_SIMD`` names another.
        openmp : bool
            Whether the compiled core has threads. Without them, only BLAS runs on several cores.
        threads : int
            The threads that a large job takes when `n_threads` is None.
        blas : str
            The loaded BLAS libraries, with their versions and CPU kernels.

    Examples
    --------
    >>> import cykrr
    >>> list(cykrr.build_info())
    ['version', 'simd', 'openmp', 'threads', 'blas']
    """
    return {
        "version": __version__,
        "simd": simd.LEVEL,
        "openmp": threads.HAS_OPENMP,
        "threads": threads.thread_count(None),
        "blas": blas.describe(),
    }
