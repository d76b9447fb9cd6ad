# The drivers that use tiles: store them, or multiply by them and store nothing.
#
# A "panel" source has X = Z[first:first + rows]. Its entries right of the diagonal are, by
# symmetry, one block column of the Gram matrix's lower triangle.

from cython.parallel cimport prange, threadid
from libc.string cimport memset

ctypedef fused tile_real:
    float
    double


cdef inline void copy_scaled(
    real* out, const tile_real* values, double factor, const double* scale, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t j
    if scale == NULL:
        for j in range(count):
            out[j] = <real>values[j]
    else:
        for j in range(count):
            out[j] = <real>(factor * values[j] * scale[j])


cdef inline void copy_row(real* out, Matrix row, double factor, const double* scale) noexcept nogil:
    """out = a row of a tile; times factor · scale, unless that is NULL."""
    if row.single:
        copy_scaled(out, <float*>row.data, factor, scale, row.cols)
    else:
        copy_scaled(out, <double*>row.data, factor, scale, row.cols)


def write_block(Tiles tiles, real[:, ::1] out, int threads):
    """out = K(X, Z)."""
    cdef Grid grid = make_grid(tiles, 0, 0, threads)
    cdef Scratch memory = Scratch(threads, grid.room)
    cdef Py_ssize_t index, i
    cdef Place at
    cdef Matrix tile
    for index in prange(grid.count, nogil=True, num_threads=threads, schedule="static"):
        at = locate(grid, index, memory.part(threadid()))
        tile = tiles.read(at.row, at.col, at.tile)
        for i in range(tile.rows):
            copy_row(&out[at.row + i, at.col], rows_of(tile, i, 1), 1, NULL)


cdef void write_tile(
    Tiles tiles, Place at, Py_ssize_t shift, Py_ssize_t first, const double* diagonal,
    const double* scale, Matrix panel,
) noexcept nogil:
    """Write what a tile has of a panel whose corner is the entry (first, first) of S A S.

    Row i of the tiles is row i + shift of A. S is diag(scale), or I for NULL.
    """
    cdef Py_ssize_t i, row, col, end = at.col + at.tile.cols
    cdef Matrix values, tile
    cdef const double* factors = NULL
    cdef double factor = 1
    cdef void* out
    if end <= at.row + shift:
        return
    tile = tiles.read(at.row, at.col, at.tile)
    for i in range(min(tile.rows, end - at.row - shift)):
        row = at.row + shift + i
        col = max(at.col, row)
        values, out = block(tile, i, col - at.col, 1, end), address(panel, col - first, row - first)
        if scale:
            factor, factors = scale[row], scale + col
        if panel.single:
            copy_row(<float*>out, values, factor, factors)
        else:
            copy_row(<double*>out, values, factor, factors)
        if col == row and panel.single:
            (<float*>out)[0] = diagonal[row] * (factor * factor)
        elif col == row:
            (<double*>out)[0] = diagonal[row] * (factor * factor)


def write_panel(
    Tiles tiles,
    real[:, :] panel,
    const double[::1] diagonal,
    const double[::1] scale,
    int threads,
):
    """Write a column-major panel of S A S, on and below the diagonal only.

    A is the Gram matrix with `diagonal` in place of its own; S is diag(scale), or I for None.
    """
    cdef Py_ssize_t index, first = tiles.cols - panel.shape[0]
    cdef Grid grid = make_grid(tiles, first, 0, threads)
    cdef Scratch memory = Scratch(threads, grid.room)
    cdef Matrix out = as_matrix[real](panel)
    cdef const double* factors = NULL if scale is None else <double*>&scale[0]
    for index in prange(grid.count, nogil=True, num_threads=threads, schedule="guided"):
        write_tile(
            tiles, locate(grid, index, memory.part(threadid())), first, first, &diagonal[0],
            factors, out,
        )


cdef inline Matrix zeros(double* memory, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    memset(memory, 0, rows * cols * sizeof(double))
    return Matrix(memory, rows, cols, 1, rows, False)


cdef inline Matrix zeros_like(Matrix A, double* memory) noexcept nogil:
    """Scratch memory as a column-major matrix of A's shape and precision."""
    memset(memory, 0, A.rows * A.cols * item_size(A))
    return Matrix(memory, A.rows, A.cols, 1, A.rows, A.single)


cdef inline void carry_column(real* small, double* total, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef double before
    for i in range(count):
        before = total[i]
        total[i] = before + small[i]
        small[i] -= total[i] - before


cdef void carry(Matrix small, Matrix total) noexcept nogil:
    """Move `small` into `total`, leaving in it what rounding would lose (Kahan's summation)."""
    cdef Py_ssize_t j
    for j in range(total.cols):
        if small.single:
            carry_column(<float*>address(small, 0, j), entry(total, 0, j), total.rows)
        else:
            carry_column(entry(small, 0, j), entry(total, 0, j), total.rows)


cdef void add_parts(Scratch sums, int parts, Matrix out) noexcept nogil:
    """Add each part's column-major sums to `out`, in a fixed order."""
    cdef Py_ssize_t part, i, j
    for j in prange(out.cols, num_threads=parts if out.cols > FEW_COLUMNS else 1):
        for part in range(parts):
            for i in range(out.rows):
                entry(out, i, j)[0] += sums.part(part)[j * out.rows + i]


cdef void multiply_tiles(
    Tiles tiles, Grid grid, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t step,
    Matrix V, Matrix out, double* memory,
) noexcept nogil:
    cdef Place at
    while start < stop:
        at = locate(grid, start, memory)
        at.tile = tiles.read(at.row, at.col, at.tile)
        multiply_tile(at.tile, below(V, at.col), below(out, at.row), nothing(), nothing())
        start += step


def add_product(Tiles tiles, const double[:, :] V, double[:, :] out, int threads):
    """out += K(X, Z) V. Threads share the rows of X or, when those are few, the rows of Z."""
    cdef Grid grid = make_grid(tiles, 0, V.shape[1], threads)
    cdef Scratch memory = Scratch(threads, grid.room), sums
    cdef Matrix v = as_matrix[double](V), result = as_matrix[double](out)
    cdef Py_ssize_t index, part
    if grid.down % threads == 0 or grid.down >= 8 * threads:
        for index in prange(grid.down, nogil=True, num_threads=threads, schedule="dynamic"):
            multiply_tiles(
                tiles, grid, index, grid.count, grid.down, v, result, memory.part(threadid())
            )
        return
    sums = Scratch(threads, result.rows * result.cols)
    for part in prange(threads, nogil=True, num_threads=threads, schedule="static"):
        multiply_tiles(
            tiles, grid, grid.count * part // threads, grid.count * (part + 1) // threads, 1,
            v, zeros(sums.part(part), result.rows, result.cols), memory.part(part),
        )
    add_parts(sums, threads, result)
