# A tile is a small block of a kernel matrix, made in cache and used at once. Each subclass of
# Tiles is one way to make them; the drivers in products.pxi work with any.

cdef enum:
    SMALL_TILE = 2048  # entries: a third of L1, beside the strips that it is made from
    LARGE_SIDE = 192  # a square tile that stays in L2, and is large enough for GEMM's packing


cdef class Tiles:
    """A source of tiles of the matrix K(X, Z)."""

    cdef readonly Py_ssize_t rows, cols
    cdef Py_ssize_t height, area  # the tile that this source makes fastest

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        """Write the block at (row, col) to a `row_major` tile. `col` is a multiple of STRIP."""

    cdef Matrix read(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        """The same block, not to be written to: `tile`, or a view of where it already is."""
        self.fill(row, col, tile)
        return tile


@cython.final
cdef class StoredTiles(Tiles):
    """Tiles copied from `values`, which holds the columns of K(X, Z) from `first` on."""

    cdef object values
    cdef Matrix stored
    cdef Py_ssize_t first

    def __cinit__(self, const double[:, :] values, Py_ssize_t first):
        self.values, self.stored, self.first = values, as_matrix[double](values), first
        if self.stored.col_step != 1:
            raise ValueError("stored rows must be contiguous")
        self.rows, self.cols = values.shape[0], first + values.shape[1]
        self.height, self.area = 8, 8 * SMALL_TILE  # long runs suit the prefetcher

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef Py_ssize_t i, skip = max(0, self.first - col)
        for i in range(tile.rows):
            memcpy(
                entry(tile, i, skip),
                entry(self.stored, row + i, col + skip - self.first),
                (tile.cols - skip) * sizeof(double),
            )

    cdef Matrix read(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        if col < self.first:
            return Tiles.read(self, row, col, tile)
        return block(self.stored, row, col - self.first, tile.rows, tile.cols)


cdef struct Grid:
    # Tiles that cover rows 0:rows and columns first:cols, numbered down each column of tiles.
    Py_ssize_t rows, cols, first, height, width, down, count


cdef struct Place:
    Py_ssize_t row, col
    Matrix tile


cdef Grid make_grid(Tiles tiles, Py_ssize_t first, Py_ssize_t targets, int threads) noexcept:
    """Cover the columns from `first` on with equal tiles, as many for each thread.

    Many targets mean a GEMM per tile, and so large tiles.
    """
    cdef Grid grid
    cdef bint large = targets > FEW_COLUMNS and tiles.area < LARGE_SIDE * LARGE_SIDE
    cdef Py_ssize_t area = LARGE_SIDE * LARGE_SIDE if large else tiles.area, across, span
    grid.rows, grid.cols, grid.first = tiles.rows, tiles.cols, first - first % STRIP
    grid.down = ceil_div(grid.rows, LARGE_SIDE if large else tiles.height)
    if 1 < grid.down < 4 * threads and grid.rows >= 64 * threads:
        grid.down = round_up(grid.down, threads)
    grid.height = ceil_div(grid.rows, grid.down)
    grid.down, span = ceil_div(grid.rows, grid.height), grid.cols - grid.first
    grid.width = min(area // grid.height, SMALL_TILE if area <= 8 * SMALL_TILE else 512)
    across = round_up(ceil_div(span, round_up(grid.width, STRIP)), ceil_div(threads, grid.down))
    grid.width = round_up(ceil_div(span, across), STRIP)
    grid.count = grid.down * ceil_div(span, grid.width)
    return grid


cdef inline Place locate(Grid grid, Py_ssize_t index, double* memory) noexcept nogil:
    cdef Py_ssize_t row = index % grid.down * grid.height
    cdef Py_ssize_t col = grid.first + index // grid.down * grid.width
    return Place(
        row,
        col,
        row_major(memory, min(grid.height, grid.rows - row), min(grid.width, grid.cols - col)),
    )
