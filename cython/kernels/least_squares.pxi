# Drivers for least squares with a tall matrix. Those for K(X, Z) make each tile once, and store no
# more than a stripe: one row of tiles.

from cython.parallel cimport prange, threadid


cdef void residual_stripe(
    Tiles tiles, Grid grid, Py_ssize_t down, const double* weight, Matrix V, Matrix R, Matrix out,
    double* memory,
) noexcept nogil:
    cdef Py_ssize_t i, j, across, count = grid.count // grid.down, area = grid.room
    cdef Place at
    R, weight = rows_of(R, down * grid.height, grid.height), weight + down * grid.height
    for across in range(count):
        at = locate(grid, across * grid.down + down, memory + across * area)
        tiles.fill(at.row, at.col, at.tile)
        gemm(-1, at.tile, rows_of(V, at.col, at.tile.cols), 1, R)
    for j in range(R.cols):
        for i in range(R.rows):
            entry(R, i, j)[0] *= weight[i]
    for across in range(count):
        at = locate(grid, across * grid.down + down, memory + across * area)
        gemm(1, transposed(at.tile), R, 1, rows_of(out, at.col, at.tile.cols))


cdef inline void carry(double* small, double* total, Py_ssize_t count) noexcept nogil:
    """Move `small` into `total`, leaving in it what rounding would lose (Kahan's summation)."""
    cdef Py_ssize_t i
    cdef double before
    for i in range(count):
        before = total[i]
        total[i] = before + small[i]
        small[i] -= total[i] - before


def add_residual_product(
    Tiles tiles,
    const double[::1] weights,
    const double[::1, :] V,
    double[::1, :] R,
    double[::1, :] out,
    int threads,
):
    """R = W (R - K V), and then out += Kᵀ R, where W = diag(weights).

    The sums are compensated, because an ill-conditioned solve magnifies their errors.
    """
    cdef Grid grid = make_grid(tiles, 0, V.shape[1], 1)
    cdef int part, parts = min(threads, grid.down)
    cdef Scratch memory = Scratch(parts, grid.count // grid.down * grid.room)
    cdef Py_ssize_t down, size = V.shape[0] * V.shape[1]
    cdef Scratch sums = Scratch(parts, size), recent = Scratch(parts, size)
    cdef Matrix v = as_matrix[double](V), r = as_matrix[double](R), partial
    for part in prange(parts, nogil=True, num_threads=parts, schedule="static"):
        zeros(sums.part(part), v.rows, v.cols)
        partial = zeros(recent.part(part), v.rows, v.cols)
        for down in range(grid.down * part // parts, grid.down * (part + 1) // parts):
            residual_stripe(tiles, grid, down, &weights[0], v, r, partial, memory.part(part))
            carry(recent.part(part), sums.part(part), size)
    add_parts(sums, parts, as_matrix[double](out))


cdef void scatter_tile(Place at, Compressed S, Matrix out) noexcept nogil:
    cdef Py_ssize_t i, j, p
    cdef double factor
    cdef const double* values
    cdef double* target
    for i in range(at.tile.rows):
        values = entry(at.tile, i, 0)
        for p in range(S.starts[at.row + i], S.starts[at.row + i + 1]):
            factor, target = S.values[p], entry(out, S.indices[p], at.col)
            for j in range(at.tile.cols):
                target[j] += factor * values[j]


def add_sparse_product(Compressed S, Tiles tiles, double[:, ::1] out, int threads):
    """out += S K(X, Z), for S in CSC form. Threads share the rows of Z."""
    cdef Grid grid = make_grid(tiles, 0, 0, 1)
    grid.width = min(grid.width, round_up(ceil_div(grid.cols, threads), STRIP))
    cdef Scratch memory = Scratch(threads, grid.room)
    cdef Matrix result = as_matrix[double](out)
    cdef Py_ssize_t across, index
    cdef Place at
    # Static, to keep threads far apart: on neighbouring columns they fetch each other's lines.
    for across in prange(
        ceil_div(grid.cols, grid.width), nogil=True, num_threads=threads, schedule="static"
    ):
        for index in range(across * grid.down, (across + 1) * grid.down):
            at = locate(grid, index, memory.part(threadid()))
            at.tile = tiles.read(at.row, at.col, at.tile)
            scatter_tile(at, S, result)


def add_gram(const double[:, :] X, double[:, :] G, int threads):
    """G += Xᵀ X, on the lower triangle. Threads share the rows of X, and each has a copy of G."""
    cdef Matrix x = as_matrix[double](X)
    cdef Scratch sums = Scratch(threads, x.cols * x.cols)
    cdef Py_ssize_t part, rows = ceil_div(x.rows, threads)
    for part in prange(threads, nogil=True, num_threads=threads, schedule="static"):
        syrk(1, transposed(rows_of(x, part * rows, rows)), zeros(sums.part(part), x.cols, x.cols))
    add_parts(sums, threads, as_matrix[double](G))
