# Products with a symmetric matrix, which visit each pair of rows once and use it both ways.
# The arithmetic is in the precision of the tiles; panels are added up in float64.

from cython.parallel cimport prange
from libc.string cimport memset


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


cdef struct Panel:
    void* tiles
    Grid grid
    Py_ssize_t first


cdef void multiply_share(
    Panel panel, int part, int parts, Matrix V, Py_ssize_t signed_cols, Matrix recent, Matrix total,
    double* memory,
) noexcept nogil:
    """Add to `total` the products of one part of a panel's tiles, by way of `recent`."""
    cdef unsigned mode = flush_subnormals(V.single)
    cdef Py_ssize_t index, count = panel.grid.count
    cdef Py_ssize_t above = total.rows - (V.rows - panel.first)
    for index in range(count * part // parts, count * (part + 1) // parts):
        multiply_pairs(
            <Tiles>panel.tiles, locate(panel.grid, index, memory), panel.first,
            below(V, panel.first), signed_cols, below(recent, above),
        )
    carry(below(recent, above), below(total, above))
    set_float_mode(mode)


def add_symmetric_product(
    list sources, Py_ssize_t first, V, Py_ssize_t signed_cols, double[::1, :] out, int threads
):
    """Add to `out` the share of K V of the panels from `first` on, leaving out the diagonal.

    V is column-major, in the precision of the tiles. In float64, its columns from `signed_cols` on
    are multiplied by |K| instead. Summing a panel at a time keeps the rounding error small enough
    to verify a solution. Each thread keeps two partial sums of V's size.
    """
    cdef Matrix v = matrix_of(V, sources[0].single), total, recent
    cdef Matrix result = below(as_matrix[double](out), first)
    cdef Py_ssize_t part, index, count = len(sources), room = 0, size = result.rows * result.cols
    cdef Scratch table = Scratch(1, count * ceil_div(sizeof(Panel), sizeof(double)))
    cdef Panel* panels = <Panel*>table.part(0)
    for index, tiles in enumerate(sources):
        panels[index] = Panel(<void*>tiles, make_grid(tiles, first, v.cols, threads), first)
        first, room = first + tiles.rows, max(room, panels[index].grid.room)
    cdef Scratch memory = Scratch(threads, room)
    cdef Scratch sums = Scratch(threads, size), recents = Scratch(threads, size)
    for part in prange(threads, nogil=True, num_threads=threads, schedule="static"):
        total = zeros(sums.part(part), result.rows, v.cols)
        recent = zeros_like(rows_of(v, 0, result.rows), recents.part(part))
        for index in range(count):  # the parts take turns at the diagonal, which is less work
            multiply_share(
                panels[index], (part + index) % threads, threads, v, signed_cols, recent, total,
                memory.part(part),
            )
    add_parts(sums, threads, result)
