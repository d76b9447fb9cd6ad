"""What this installation is made of."""

from typing import Any

from cykrr import _platform
from cykrr._runtime import simd, threads

__version__ = "0.1.0"


def build_info() -> dict[str, Any]:
    """The version, the SIMD level in use, OpenMP, the default thread count and the BLAS."""
    return {
        "version": __version__,
        "simd": simd.LEVEL,
        "openmp": _platform.has_openmp(),
        "threads": threads.thread_count(None),
        "blas": threads.describe_blas(),
    }
