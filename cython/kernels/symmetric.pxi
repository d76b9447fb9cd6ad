# Products with a symmetric matrix, which visit each pair of rows once and use it both ways.
# The arithmetic is in the precision of the tiles; panels are added up in float64.

from cython.parallel cimport prange
from libc.string cimport memset

cdef enum:
    MANY_TARGETS = 48  # for each thread: then making every tile itself beats merging its sums
    MOST_SUMS = 1024  # columns of partial sums, over all threads


cdef inline void multiply_both_ways(Place at, Matrix V, Matrix out) noexcept nogil:
    multiply_tile(
        at.tile, below(V, at.col), below(out, at.row), below(V, at.row), below(out, at.col)
    )


cdef void take_magnitudes(Matrix tile) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double* values
    for i in range(tile.rows):
        values = entry(tile, i, 0)
        for j in range(tile.cols):
            values[j] = abs(values[j])


cdef void multiply_copy(
    Tiles tiles, Place at, Py_ssize_t first, Matrix V, Py_ssize_t signed_cols, Matrix out
) noexcept nogil:
    """`multiply_pairs`, for a tile that must be changed: it meets the diagonal, or |K| is due."""
    cdef Py_ssize_t i, left, skip = max(0, first - at.col)
    tiles.fill(at.row, at.col, at.tile)
    at.tile = cols_of(at.tile, skip, at.tile.cols)
    at.col += skip - first
    for i in range(max(0, at.col - at.row), at.tile.rows):
        left = min(at.row + i - at.col + 1, at.tile.cols)  # entries up to the diagonal
        memset(address(at.tile, i, 0), 0, left * item_size(at.tile))
    multiply_both_ways(at, cols_of(V, 0, signed_cols), cols_of(out, 0, signed_cols))
    if signed_cols < V.cols:
        take_magnitudes(at.tile)
        multiply_both_ways(at, cols_of(V, signed_cols, V.cols), cols_of(out, signed_cols, V.cols))


cdef void multiply_pairs(
    Tiles tiles, Place at, Py_ssize_t first, Matrix V, Py_ssize_t signed_cols, Matrix out
) noexcept nogil:
    """Add the products of a tile's entries right of the diagonal. V and `out` start at `first`."""
    cdef Py_ssize_t diagonal = first + at.row - at.col  # where it meets the tile's first row
    cdef Py_ssize_t start = max(0, diagonal) // STRIP * STRIP
    cdef Py_ssize_t clear = round_up(max(0, diagonal + at.tile.rows), STRIP)
    if signed_cols < V.cols:
        clear = at.tile.cols
    cdef Place changed = columns_of(at, start, clear)
    cdef Place unchanged = columns_of(at, clear, at.tile.cols)
    if changed.tile.cols:
        multiply_copy(tiles, changed, first, V, signed_cols, out)
    if unchanged.tile.cols:
        unchanged.tile = tiles.read(unchanged.row, unchanged.col, unchanged.tile)
        unchanged.col -= first
        multiply_both_ways(unchanged, V, out)


cdef inline Place columns_of(Place at, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """The place of some of a tile's columns, in the same memory."""
    at.col += start
    at.tile.cols = max(0, min(stop, at.tile.cols) - start)
    at.tile.row_step = round_up(at.tile.cols, STRIP)
    return at


cdef void multiply_run(
    Tiles tiles, Grid grid, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first,
    Matrix V, Py_ssize_t signed_cols, Matrix out, double* memory,
) noexcept nogil:
    cdef unsigned mode = flush_subnormals(tiles.single)
    cdef Py_ssize_t index
    for index in range(start, stop):
        multiply_pairs(tiles, locate(grid, index, memory), first, V, signed_cols, out)
    set_float_mode(mode)


def add_symmetric_product(
    Tiles tiles, Py_ssize_t first, V, Py_ssize_t signed_cols, double[::1, :] out, int threads,
    int summing,
):
    """Add a panel's share of K V to `out`, leaving out the diagonal.

    V is column-major, in the precision of the tiles. In float64, its columns from `signed_cols` on
    are multiplied by |K| instead. Summing a panel at a time keeps the rounding error small enough
    to verify a solution. At most `summing` threads keep partial sums, each of V's size.
    """
    cdef Matrix v = below(matrix_of(V, tiles.single), first)
    cdef Matrix result = below(as_matrix[double](out), first)
    cdef int part, parts = min(summing, max(1, MOST_SUMS // v.cols))
    cdef bint by_targets = v.cols >= MANY_TARGETS * parts and not tiles.single
    cdef Grid grid = make_grid(tiles, first, v.cols, 1 if by_targets else parts)
    parts = min(threads, v.cols // MANY_TARGETS) if by_targets else min(parts, grid.count)
    cdef Scratch memory = Scratch(parts, grid.room), sums
    cdef Py_ssize_t cols = ceil_div(v.cols, parts)
    if by_targets:
        for part in prange(parts, nogil=True, num_threads=parts, schedule="static"):
            multiply_run(
                tiles, grid, 0, grid.count, first, cols_of(v, part * cols, cols),
                max(0, signed_cols - part * cols), cols_of(result, part * cols, cols),
                memory.part(part),
            )
        return
    sums = Scratch(parts, v.rows * v.cols)
    for part in prange(parts, nogil=True, num_threads=parts, schedule="static"):
        multiply_run(
            tiles, grid, grid.count * part // parts, grid.count * (part + 1) // parts, first,
            v, signed_cols, zeros_like(v, sums.part(part)), memory.part(part),
        )
    add_parts(sums, parts, result, tiles.single)
