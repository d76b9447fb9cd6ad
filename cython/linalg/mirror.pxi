# Each entry of a square matrix, beside its image across the diagonal.

from cython.parallel cimport prange
from libc.math cimport fabs

cdef enum:
    MIRROR_BLOCK = 32  # two such blocks fit in L1 together

cdef enum Mirroring:
    COPY
    EXCHANGE
    COMPARE


cdef double mirror_columns(Matrix A, Py_ssize_t first, Mirroring job) noexcept nogil:
    cdef Py_ssize_t i, j, top = first, last = min(first + MIRROR_BLOCK, A.cols)
    cdef double lower, worst = 0
    while top < A.rows:
        for i in range(top, min(top + MIRROR_BLOCK, A.rows)):
            for j in range(first, min(last, i)):
                lower = entry(A, i, j)[0]
                if job == COMPARE:
                    worst = max(worst, fabs(lower - entry(A, j, i)[0]))
                    continue
                if job == EXCHANGE:
                    entry(A, i, j)[0] = entry(A, j, i)[0]
                entry(A, j, i)[0] = lower
        top += MIRROR_BLOCK
    return worst


cdef mirror(Matrix A, Mirroring job, int threads):
    cdef Py_ssize_t index, blocks = ceil_div(A.cols, MIRROR_BLOCK)
    cdef Scratch worst = Scratch(blocks, 1)
    for index in prange(blocks, nogil=True, num_threads=threads, schedule="dynamic"):
        worst.part(index)[0] = mirror_columns(A, index * MIRROR_BLOCK, job)
    return max([worst.part(index)[0] for index in range(blocks)], default=0)


def reflect(double[::1, :] A, bint exchange, int threads):
    """Copy the lower triangle of A onto the upper; with `exchange`, transpose A."""
    mirror(as_matrix[double](A), EXCHANGE if exchange else COPY, threads)


def asymmetry(const double[:, ::1] K, int threads):
    """max |K - Kᵀ|."""
    return mirror(as_matrix[double](K), COMPARE, threads)
