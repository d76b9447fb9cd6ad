"""Loads the build of the compiled core that suits this CPU."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

import scipy

from cykrr import _platform

__all__ = ["LEVEL", "LEVELS", "core"]

# LLVM's OpenMP ends the process when it starts beside a second copy of itself, such as the one in
# scikit-learn's or PyTorch's wheel for macOS. scikit-learn and threadpoolctl allow it likewise.
os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "True")

LEVELS = [level for level in _platform.simd_levels() if find_spec(f"cykrr._core_{level}")]
LEVEL = os.environ.get("CYKRR_SIMD", "").strip().lower() or LEVELS[-1]
if LEVEL not in LEVELS:
    raise ImportError(
        f"CYKRR_SIMD={LEVEL} is not available on this CPU. Unset it, or choose from {LEVELS}."
    )

if scipy.show_config(mode="dicts")["Build Dependencies"]["blas"].get("cython blas ilp64"):
    raise ImportError(
        "cykrr calls BLAS with 32-bit integers, but this SciPy was built for 64-bit ones (ILP64). "
        "Install SciPy from PyPI or conda-forge."
    )

if TYPE_CHECKING:
    from cykrr import _core_baseline as core
else:
    core = import_module(f"cykrr._core_{LEVEL}")
