# Drivers for least squares with a tall matrix. Those for K(X, Z) make each tile once, and store no
# more than a stripe: one row of tiles.

from cython.parallel cimport prange, threadid


cdef inline void scale_rows(real* values, Matrix R, const double* factors) noexcept nogil:
    cdef Py_ssize_t i, j
    for j in range(R.cols):
        for i in range(R.rows):
            values[j * R.col_step + i] *= factors[i]


cdef void residual_stripe(
    Tiles tiles, Grid grid, Py_ssize_t down, const double* weight, Matrix V, Matrix R, Matrix out,
    double* memory,
) noexcept nogil:
    cdef Py_ssize_t across, first = down * grid.height
    cdef Py_ssize_t tile_size = grid.height * grid.width * item_size(R) // sizeof(double)
    cdef Place at
    R = rows_of(R, first, grid.height)
    for across in range(grid.across):
        at = locate(grid, across * grid.down + down, memory + across * tile_size)
        tiles.fill(at.row, at.col, at.tile)
        multiply_tile(at.tile, below(V, at.col), R, nothing(), nothing())
    if R.single:
        scale_rows(<float*>R.data, R, weight + first)
    else:
        scale_rows(<double*>R.data, R, weight + first)
    for across in range(grid.across):
        at = locate(grid, across * grid.down + down, memory + across * tile_size)
        multiply_tile(at.tile, nothing(), nothing(), R, below(out, at.col))


def add_residual_product(
    Tiles tiles, const double[::1] weights, V, R, double[::1, :] out, int threads
):
    """R = W (R + K V), and then out += Kᵀ R, where W = diag(weights).

    V and R are column-major, in the precision of the tiles. The sums are compensated, because an
    ill-conditioned solve magnifies their errors.
    """
    cdef Matrix v = matrix_of(V, tiles.single), r = matrix_of(R, tiles.single), partial, total
    cdef Grid grid = make_grid(tiles, 0, v.cols, 1)
    cdef int part, parts = min(threads, grid.down)
    cdef Py_ssize_t down, size = v.rows * v.cols
    cdef Scratch stripes = Scratch(parts, grid.across * grid.height * grid.width + grid.room)
    cdef Scratch sums = Scratch(parts, size), recent = Scratch(parts, size)
    cdef unsigned mode
    for part in prange(parts, nogil=True, num_threads=parts, schedule="static"):
        mode = flush_subnormals(tiles.single)
        total, partial = zeros(sums.part(part), v.rows, v.cols), zeros_like(v, recent.part(part))
        for down in range(grid.down * part // parts, grid.down * (part + 1) // parts):
            residual_stripe(tiles, grid, down, &weights[0], v, r, partial, stripes.part(part))
            carry(partial, total)
        set_float_mode(mode)
    add_parts(sums, parts, as_matrix[double](out))


cdef void scatter_tile(Place at, Compressed S, real[:, ::1] out) noexcept nogil:
    cdef Py_ssize_t i, j, p
    cdef real factor
    cdef const real* values
    cdef real* target
    for i in range(at.tile.rows):
        values = <real*>address(at.tile, i, 0)
        for p in range(S.starts[at.row + i], S.starts[at.row + i + 1]):
            factor = S.values[p]
            target = &out[S.indices[p], at.col]
            for j in range(at.tile.cols):
                target[j] += factor * values[j]


def add_sparse_product(Compressed S, Tiles tiles, real[:, ::1] out, int threads):
    """out += S K(X, Z), for S in CSC form. Threads share the rows of Z."""
    if tiles.single != (sizeof(real) == sizeof(float)):
        raise TypeError("out must be in the precision of the tiles")
    cdef Grid grid = make_grid(tiles, 0, 0, threads, whole_columns=True)
    cdef Scratch memory = Scratch(threads, grid.room)
    cdef Py_ssize_t across, index
    cdef unsigned mode
    cdef Place at
    # Static, to keep threads far apart: on neighbouring columns they fetch each other's lines.
    for across in prange(grid.across, nogil=True, num_threads=threads, schedule="static"):
        mode = flush_subnormals(tiles.single)
        for index in range(across * grid.down, (across + 1) * grid.down):
            at = locate(grid, index, memory.part(threadid()))
            at.tile = tiles.read(at.row, at.col, at.tile)
            scatter_tile(at, S, out)
        set_float_mode(mode)


def add_gram(const double[:, :] X, double[:, :] G, int threads):
    """G += Xᵀ X, on the lower triangle. Threads share the rows of X, and each has a copy of G."""
    cdef Matrix x = as_matrix[double](X)
    cdef Scratch sums = Scratch(threads, x.cols * x.cols)
    cdef Py_ssize_t part, rows = ceil_div(x.rows, threads)
    for part in prange(threads, nogil=True, num_threads=threads, schedule="static"):
        syrk(1, transposed(rows_of(x, part * rows, rows)), zeros(sums.part(part), x.cols, x.cols))
    add_parts(sums, threads, as_matrix[double](G))
