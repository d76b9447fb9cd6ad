"""What this installation is made of."""

from typing import Any

from . import _platform, _simd, _threads

__version__ = "0.1.0"


def build_info() -> dict[str, Any]:
    """The version, the SIMD level in use, OpenMP, the default thread count and the BLAS."""
    return {
        "version": __version__,
        "simd": _simd.LEVEL,
        "openmp": _platform.has_openmp(),
        "threads": _threads.thread_count(None),
        "blas": _threads.describe_blas(),
    }
