"""The compiled core: one source, built once per instruction set.

Python decides and this module computes. A `def` function is a driver: it takes typed memoryviews,
scalars and a thread count, and owns a `prange` loop. A `noexcept nogil` worker handles one block
with plain loops, which the C compiler vectorises, or with single-threaded BLAS. Partial sums are
merged in a fixed order, so the same input and thread count give the same bits.

Callers check shapes. No driver runs for long: the loops over panels and batches are Python's, so
that Ctrl-C gets through.
"""

include "linalg/parts.pxi"
include "kernels/parts.pxi"
include "neighbourhoods/parts.pxi"
include "tuning/parts.pxi"
