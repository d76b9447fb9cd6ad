# A tile is a small block of a kernel matrix, made in cache and used at once. Each subclass of
# Tiles is one way to make them; the drivers in products.pxi work with any.

cimport cython
from libc.string cimport memcpy

cdef enum:
    SMALL_TILE = 2048  # float64 entries: a third of L1, beside the strips that it is made from
    LARGE_SIDE = 192  # a square tile that stays in L2, and is large enough for GEMM's packing
    LARGE_WIDTH = 512  # the most for a tile that has left L1
    WORTH_SHARING = 64  # rows for each thread


cdef Matrix matrix_of(array, bint single) except *:
    """A view of a float32 or float64 array, which the caller keeps alive."""
    return as_matrix[float](array) if single else as_matrix[double](array)


cdef inline Py_ssize_t item_size(Matrix A) noexcept nogil:
    return sizeof(float) if A.single else sizeof(double)


cdef inline void* address(Matrix A, Py_ssize_t row, Py_ssize_t col) noexcept nogil:
    """`entry`, in either precision."""
    return <char*>A.data + (row * A.row_step + col * A.col_step) * item_size(A)


cdef inline Matrix next_layer(Matrix tile) noexcept nogil:
    """A tile of the same shape, in the scratch memory that follows this one."""
    tile.data = <double*>tile.data + tile.rows * tile.row_step
    return tile


cdef class Tiles:
    """A source of tiles of the matrix K(X, Z)."""

    cdef readonly Py_ssize_t rows, cols
    cdef readonly bint single  # whether the tiles are float32
    cdef Py_ssize_t height, area  # the tile that this source makes fastest
    cdef Py_ssize_t layers  # tiles' worth of memory that making one takes

    def __cinit__(self, *_):
        self.layers = 1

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

    def __cinit__(self, values, Py_ssize_t first):
        self.values = values
        self.first = first
        self.single = values.itemsize == sizeof(float)
        self.stored = matrix_of(values, self.single)
        if self.stored.col_step != 1:
            raise ValueError("stored rows must be contiguous")
        self.rows, self.cols = self.stored.rows, first + self.stored.cols
        self.height, self.area = 8, 8 * SMALL_TILE  # long runs suit the prefetcher

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef Py_ssize_t i, skip = min(max(0, self.first - col), tile.cols)
        for i in range(tile.rows):
            memcpy(
                address(tile, i, skip),
                address(self.stored, row + i, col + skip - self.first),
                (tile.cols - skip) * item_size(tile),
            )

    cdef Matrix read(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        if col < self.first:
            return Tiles.read(self, row, col, tile)
        return block(self.stored, row, col - self.first, tile.rows, tile.cols)


@cython.final
cdef class GatheredTiles(Tiles):
    """Tiles of values[rows][:, cols]."""

    cdef const double[:, ::1] values
    cdef const Py_ssize_t[::1] row_index, col_index

    def __cinit__(self, values, rows, cols):
        self.values, self.row_index, self.col_index = values, rows, cols
        self.rows, self.cols = len(rows), len(cols)
        self.height, self.area = 8, 8 * SMALL_TILE

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef Py_ssize_t i, j
        for i in range(tile.rows):
            for j in range(tile.cols):
                entry(tile, i, j)[0] = self.values[self.row_index[row + i], self.col_index[col + j]]


cdef struct Grid:
    # Tiles that cover rows 0:rows and columns first:cols, numbered down each column of tiles.
    # Their widths differ by at most one strip, so that threads finish together.
    Py_ssize_t rows, cols, first, height, width, strips, down, across, count
    Py_ssize_t room  # doubles of scratch memory that making a tile takes
    bint single


cdef struct Place:
    Py_ssize_t row, col
    Matrix tile


cdef Grid make_grid(
    Tiles tiles, Py_ssize_t first, Py_ssize_t targets, int threads, bint whole_columns=False
) noexcept:
    """Cover the columns from `first` on with equal tiles, as many for each thread.

    With `whole_columns`, each thread has as many columns of tiles.
    """
    cdef Py_ssize_t height = tiles.height, area = tiles.area
    if targets > FEW_COLUMNS and area < LARGE_SIDE * LARGE_SIDE:  # each tile meets a GEMM
        height, area = LARGE_SIDE, LARGE_SIDE * LARGE_SIDE

    cdef Py_ssize_t down = ceil_div(tiles.rows, height) or 1
    if 1 < down < 4 * threads and tiles.rows >= WORTH_SHARING * threads:
        down = round_up(down, threads)
    height = ceil_div(tiles.rows, down) or 1
    down = ceil_div(tiles.rows, height)

    first -= first % STRIP
    cdef Py_ssize_t strips = ceil_div(tiles.cols - first, STRIP)
    cdef Py_ssize_t widest = SMALL_TILE if area <= 8 * SMALL_TILE else LARGE_WIDTH
    cdef Py_ssize_t across = ceil_div(strips, ceil_div(min(area // height, widest), STRIP))
    across = round_up(across, threads if whole_columns else ceil_div(threads, down or 1))
    across = min(strips, across)
    cdef Py_ssize_t width = ceil_div(strips, across or 1) * STRIP

    return Grid(
        rows=tiles.rows, cols=tiles.cols, first=first, height=height, width=width, strips=strips,
        down=down, across=across, count=down * across, room=height * width * tiles.layers,
        single=tiles.single,
    )


cdef inline Place locate(Grid grid, Py_ssize_t index, double* memory) noexcept nogil:
    cdef Py_ssize_t row = index % grid.down * grid.height, across = index // grid.down
    cdef Py_ssize_t col = grid.first + across * grid.strips // grid.across * STRIP
    cdef Py_ssize_t end = grid.first + (across + 1) * grid.strips // grid.across * STRIP
    cdef Matrix tile = row_major(
        memory, min(grid.height, grid.rows - row), min(end, grid.cols) - col
    )
    tile.single = grid.single
    return Place(row, col, tile)
