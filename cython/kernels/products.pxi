# The drivers that use tiles: store them, or multiply by them and store nothing.
#
# A "panel" source has X = Z[first:first + rows]. Its entries right of the diagonal are, by
# symmetry, one block column of the Gram matrix's lower triangle.

from cython.parallel cimport threadid
from libc.string cimport memset

cdef enum:
    MANY_TARGETS = 48  # for each thread: then making every tile itself beats merging its sums
    MOST_SUMS = 1024  # columns of partial sums, over all threads


cdef inline void copy_scaled(
    real* out, const double* values, double factor, const double* scale, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t j
    if scale == NULL:
        for j in range(count):
            out[j] = <real>values[j]
    else:
        for j in range(count):
            out[j] = <real>(factor * values[j] * scale[j])


def write_block(Tiles tiles, real[:, ::1] out, int threads):
    """out = K(X, Z)."""
    cdef Grid grid = make_grid(tiles, 0, 0, threads)
    cdef Scratch memory = Scratch(threads, grid.height * grid.width)
    cdef Py_ssize_t index, i
    cdef Place at
    cdef Matrix tile
    for index in prange(grid.count, nogil=True, num_threads=threads, schedule="static"):
        at = locate(grid, index, memory.part(threadid()))
        tile = tiles.read(at.row, at.col, at.tile)
        for i in range(tile.rows):
            copy_scaled(&out[at.row + i, at.col], entry(tile, i, 0), 1, NULL, tile.cols)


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
    cdef Py_ssize_t first = tiles.cols - panel.shape[0], index, i, row, col
    cdef Grid grid = make_grid(tiles, first, 0, threads)
    cdef Scratch memory = Scratch(threads, grid.height * grid.width)
    cdef const double* s = NULL
    cdef Place at
    cdef Matrix tile
    if scale is not None:
        s = &scale[0]
    for index in prange(grid.count, nogil=True, num_threads=threads, schedule="guided"):
        at = locate(grid, index, memory.part(threadid()))
        if at.col + at.tile.cols <= first + at.row + 1:
            continue
        tile = tiles.read(at.row, at.col, at.tile)
        for i in range(at.tile.rows):
            row = first + at.row + i
            col = max(at.col, row + 1)
            if col < at.col + at.tile.cols:
                copy_scaled(
                    &panel[col - first, row - first],
                    entry(tile, i, col - at.col),
                    s[row] if s else 1,
                    s + col if s else NULL,
                    at.col + at.tile.cols - col,
                )
    for row in range(first, first + tiles.rows):
        panel[row - first, row - first] = <real>(diagonal[row] * (s[row] * s[row] if s else 1))


cdef inline Matrix zeros(double* memory, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    memset(memory, 0, rows * cols * sizeof(double))
    return Matrix(memory, rows, cols, 1, rows, False)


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
        gemm(1, at.tile, rows_of(V, at.col, at.tile.cols), 1, rows_of(out, at.row, at.tile.rows))
        start += step


def add_product(Tiles tiles, const double[:, :] V, double[:, :] out, int threads):
    """out += K(X, Z) V. Threads share the rows of X or, when those are few, the rows of Z."""
    cdef Grid grid = make_grid(tiles, 0, V.shape[1], threads)
    cdef Scratch memory = Scratch(threads, grid.height * grid.width), sums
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


cdef inline void multiply_both_ways(Place at, Matrix V, Matrix out) noexcept nogil:
    cdef Matrix K = at.tile
    gemm(1, K, rows_of(V, at.col, K.cols), 1, rows_of(out, at.row, K.rows))
    gemm(1, transposed(K), rows_of(V, at.row, K.rows), 1, rows_of(out, at.col, K.cols))


cdef void multiply_pairs(
    Tiles tiles, Place at, Py_ssize_t first, Matrix V, Py_ssize_t plain, Matrix out
) noexcept nogil:
    """Add the products of one tile of a panel. V and `out` start at row `first`."""
    cdef Py_ssize_t i, j, skip = max(0, first - at.col)
    cdef double* values
    if at.col + at.tile.cols <= first + at.row + 1:
        return
    if plain >= V.cols and at.col >= first + at.row + at.tile.rows:  # nothing to overwrite
        at.tile, at.col = tiles.read(at.row, at.col, at.tile), at.col - first
        multiply_both_ways(at, V, out)
        return
    tiles.fill(at.row, at.col, at.tile)
    at.col, at.tile = at.col + skip - first, cols_of(at.tile, skip, at.tile.cols)
    for i in range(max(0, at.col - at.row), at.tile.rows):
        memset(entry(at.tile, i, 0), 0, min(at.row + i - at.col + 1, at.tile.cols) * sizeof(double))
    multiply_both_ways(at, cols_of(V, 0, plain), cols_of(out, 0, plain))
    if plain < V.cols:
        for i in range(at.tile.rows):
            values = entry(at.tile, i, 0)
            for j in range(at.tile.cols):
                values[j] = fabs(values[j])
        multiply_both_ways(at, cols_of(V, plain, V.cols), cols_of(out, plain, V.cols))


def add_symmetric_product(
    Tiles tiles, Py_ssize_t first, const double[::1, :] V, Py_ssize_t plain, double[::1, :] out,
    int threads,
):
    """Add a panel's share of K V to `out`, visiting each pair once and leaving out the diagonal.

    Columns of V from `plain` on are multiplied by |K| instead. Summing a panel at a time keeps
    the rounding error small enough to verify a solution.
    """
    cdef int part, parts = min(threads, max(1, MOST_SUMS // V.shape[1]))
    cdef bint by_targets = V.shape[1] >= MANY_TARGETS * parts
    cdef Grid grid = make_grid(tiles, first, V.shape[1], 1 if by_targets else parts)
    parts = min(threads, V.shape[1] // MANY_TARGETS) if by_targets else min(parts, grid.count)
    cdef Matrix v = below(as_matrix[double](V), first), partial
    cdef Matrix result = below(as_matrix[double](out), first)
    cdef Scratch memory = Scratch(parts, grid.height * grid.width), sums
    cdef Py_ssize_t index, col, cols = ceil_div(v.cols, parts)
    if by_targets:
        for part in prange(parts, nogil=True, num_threads=parts, schedule="static"):
            col = part * cols
            for index in range(grid.count):
                multiply_pairs(
                    tiles, locate(grid, index, memory.part(part)), first,
                    cols_of(v, col, cols), max(0, plain - col), cols_of(result, col, cols),
                )
        return
    sums = Scratch(parts, v.rows * v.cols)
    for part in prange(parts, nogil=True, num_threads=parts, schedule="static"):
        partial = zeros(sums.part(part), v.rows, v.cols)
        for index in range(grid.count * part // parts, grid.count * (part + 1) // parts):
            multiply_pairs(tiles, locate(grid, index, memory.part(part)), first, v, plain, partial)
    add_parts(sums, parts, result)
