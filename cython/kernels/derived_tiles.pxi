# Tiles made from other tiles: sums and products of kernels, and float32 from float64.
# The second operand lives in the tile's next layer, so no part is ever stored.

cimport cython


cdef inline void combine(
    bint multiply, real weight, Matrix tile, real other_weight, Matrix other
) noexcept nogil:
    """tile = weight tile + other_weight other, or tile *= other."""
    cdef Py_ssize_t i, j
    cdef real* values
    cdef const real* others
    for i in range(tile.rows):
        values, others = <real*>address(tile, i, 0), <real*>address(other, i, 0)
        if multiply:
            for j in range(tile.cols):
                values[j] *= others[j]
        else:
            for j in range(tile.cols):
                values[j] = weight * values[j] + other_weight * others[j]


cdef class DerivedTiles(Tiles):
    """Tiles that start from those of `source`, and are shaped like them."""

    cdef Tiles source

    def __cinit__(self, Tiles source, *_):
        self.source = source
        self.rows, self.cols = source.rows, source.cols
        self.height, self.area = source.height, source.area
        self.single = source.single
        self.layers = source.layers


@cython.final
cdef class CombinedTiles(DerivedTiles):
    """weight · source + other_weight · other or, with `multiply`, their product entry by entry."""

    cdef Tiles other
    cdef double weight, other_weight
    cdef bint multiply

    def __cinit__(self, Tiles source, weight, Tiles other, other_weight, multiply):
        if (other.rows, other.cols, other.single) != (self.rows, self.cols, self.single):
            raise ValueError("tiles must agree in shape and precision to be combined")
        self.weight, self.other, self.other_weight = weight, other, other_weight
        self.multiply = multiply
        self.layers = max(source.layers, 1 + other.layers)
        if other.area > source.area:  # small tiles would starve a GEMM
            self.height, self.area = other.height, other.area

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef Matrix other = tile
        self.source.fill(row, col, tile)
        if self.other is not self.source:
            other = self.other.read(row, col, next_layer(tile))
        if tile.single:
            combine[float](self.multiply, self.weight, tile, self.other_weight, other)
        else:
            combine[double](self.multiply, self.weight, tile, self.other_weight, other)


@cython.final
cdef class RoundedTiles(DerivedTiles):
    """The tiles of a float64 source, rounded to float32.

    Given float32 tiles of the same matrix as `quick`, only the rows marked `is_far` are made so.
    """

    cdef Tiles quick
    cdef const unsigned char[::1] is_far

    def __cinit__(self, Tiles source, Tiles quick=None, const unsigned char[::1] is_far=None):
        self.quick = quick
        self.is_far = is_far
        self.single = True
        self.layers = 1 + source.layers
        if quick is not None:
            self.height, self.area = quick.height, quick.area

    cdef void round_into(
        self, Py_ssize_t row, Py_ssize_t col, Matrix out, Matrix spare
    ) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef float* rounded
        spare.single = False
        cdef Matrix exact = self.source.read(row, col, rows_of(spare, 0, out.rows))
        for i in range(out.rows):
            rounded = <float*>address(out, i, 0)
            for j in range(out.cols):
                rounded[j] = <float>entry(exact, i, 0)[j]

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef Py_ssize_t i
        if self.quick is None:
            self.round_into(row, col, tile, next_layer(tile))
            return
        self.quick.fill(row, col, tile)
        for i in range(tile.rows):
            if self.is_far[row + i]:
                self.round_into(row + i, col, rows_of(tile, i, 1), next_layer(tile))
