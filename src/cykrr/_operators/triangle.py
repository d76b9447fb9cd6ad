"""Triangle-only storage: a symmetric matrix's lower half as block columns, or "panels"."""

from functools import lru_cache

import numpy as np

from cykrr._types import Precision, Reals

ALIGNMENT = 16  # entries: a cache line of float32


def panel_width(n: int) -> int:
    """Wide panels make GEMM efficient; narrow ones keep the serial work and the waste small."""
    for rows, width in ((128, 128), (700, 64), (1500, 96), (5000, 192), (8000, 256)):
        if n <= rows:
            return width
    return 384


@lru_cache(maxsize=16)
def panel_columns(n: int) -> tuple[slice, ...]:
    width = panel_width(n)
    return tuple(slice(first, min(first + width, n)) for first in range(0, n, width))


def triangle_entries(n: int) -> int:
    """An upper bound on the entries that `empty_triangle` allocates."""
    return n * (n + min(n, panel_width(n)) + 4 * ALIGNMENT) // 2


def empty_triangle(n: int, dtype: Precision) -> list[Reals]:
    """Column-major panels, each from its diagonal block down, in one allocation."""
    columns = panel_columns(n)
    if len(columns) == 1:
        return [np.empty((n, n), dtype, "F")]
    memory = np.empty(triangle_entries(n), dtype)
    start = -memory.ctypes.data // memory.itemsize % ALIGNMENT
    panels = []
    for part in columns:
        rows, width = n - part.start, part.stop - part.start
        # An odd number of cache lines per column spreads a row over all the cache's sets.
        step = (-(-rows // ALIGNMENT) | 1) * ALIGNMENT
        panels.append(memory[start : start + width * step].reshape(width, step).T[:rows])
        start += width * step
    return panels
