# A tiny system, solved and verified in a single call. At this size the arithmetic takes
# less time than the Python between the steps would.

from libc.math cimport fabs, sqrt
from libc.string cimport memcpy, memset


def solve_small(
    Tiles tiles,
    const double[::1] diagonal,
    const double[::1, :] Y,
    const double[::1] spread,
    double[::1, :] C,
):
    """C = A⁻¹ Y by Cholesky, where A is the Gram matrix with `diagonal` in place of its own.

    Returns the backward error and `cancellation_bound`, or None if A is not positive definite.
    """
    cdef Py_ssize_t n = Y.shape[0], t = Y.shape[1], i, j
    cdef Scratch memory = Scratch(max(4, tiles.layers), round_up(n, STRIP) * max(n, t))
    cdef Matrix A = row_major(memory.part(0), n, n), L = transposed(row_major(memory.part(1), n, n))
    cdef Matrix y = as_matrix[double](Y), c = as_matrix[double](C), r = zeros(memory.part(2), n, t)
    cdef double* scale = memory.part(3)
    cdef double* sums = memory.part(1)  # once L has been used
    cdef double error = 0, norm = 0

    tiles.fill(0, 0, A)
    for i in range(n):
        entry(A, i, i)[0] = diagonal[i]
        scale[i] = 1 / sqrt(diagonal[i])
    memcpy(L.data, A.data, n * A.row_step * sizeof(double))
    if not potrf(L):
        return None
    memcpy(c.data, y.data, n * t * sizeof(double))
    trsm(L, c, LOWER)
    trsm(transposed(L), c, UPPER)

    memcpy(r.data, y.data, n * t * sizeof(double))
    gemm(-1, A, c, 1, r)
    memset(sums, 0, n * sizeof(double))
    for i in range(n):  # by columns, which vectorises; they equal the rows
        for j in range(n):
            sums[j] += fabs(entry(A, i, j)[0]) * scale[i]
    for j in range(n):
        norm = max(norm, sums[j] * scale[j])
    for j in range(t):
        error = max(error, column_error(r, c, y, j, scale, norm))
    return error, largest_cancellation(c, &spread[0], scale, norm)


def row_product(Tiles tiles, const double[:, :] V):
    """K(x, Z) v, for one row and one column, without the cost of starting a parallel region."""
    cdef Grid grid = make_grid(tiles, 0, 1, 1)
    cdef Scratch memory = Scratch(1, grid.room)
    cdef double total
    multiply_tiles(
        tiles, grid, 0, grid.count, 1, as_matrix[double](V), zeros(&total, 1, 1), memory.part(0)
    )
    return total
