# Two distance kernels on the same features, in one pass: each difference is taken once. It joins a
# sum of squares and, for a Laplacian, a sum of magnitudes. Two smooth kernels share the one sum.

cimport cython
from libc.string cimport memcpy


cdef inline void add_both_terms(
    const double* smooth, const double* rough, Matrix row, const real* strip, real* squares_out,
    real* magnitudes_out,
) noexcept nogil:
    """Both weighted sums between a row and a strip. Weights that are NULL are 1."""
    cdef real squares[STRIP]
    cdef real magnitudes[STRIP]
    cdef const real* x = <real*>row.data
    cdef real a = 1 if smooth == NULL else smooth[0], b = 1 if rough == NULL else rough[0], gap
    cdef Py_ssize_t j, lane
    for lane in range(STRIP):
        gap = strip[lane] - x[0]
        squares[lane], magnitudes[lane] = a * (gap * gap), b * abs(gap)
    for j in range(1, row.cols):
        a, b = 1 if smooth == NULL else smooth[j], 1 if rough == NULL else rough[j]
        for lane in range(STRIP):
            gap = strip[j * STRIP + lane] - x[j]
            squares[lane] += a * (gap * gap)
            magnitudes[lane] += b * abs(gap)
    for lane in range(STRIP):
        squares_out[lane] = squares[lane]
    for lane in range(STRIP):
        magnitudes_out[lane] = magnitudes[lane]


cdef void fill_blend(BlendTiles tiles, Matrix X, const real* strips, Matrix tile) noexcept nogil:
    cdef Matrix second = next_layer(tile)
    cdef real* sums = <real*>tile.data
    cdef real* others = <real*>second.data
    cdef Py_ssize_t strip, i, at, count = tile.rows * tile.row_step
    X.single = real is float  # as a constant, it simplifies every address
    if tiles.second.term == SQUARED_DIFFERENCE:
        write_sums(tiles.formula, X, strips, tile)
        memcpy(others, sums, count * sizeof(real))
    else:
        for strip in range(ceil_div(tile.cols, STRIP)):
            for i in range(X.rows):
                at = i * tile.row_step + strip * STRIP
                if tiles.formula.weight == tiles.second.weight == NULL:  # no multiplications
                    add_both_terms(NULL, NULL, below(X, i), strips, sums + at, others + at)
                else:
                    add_both_terms(
                        tiles.formula.weight, tiles.second.weight, below(X, i), strips, sums + at,
                        others + at,
                    )
            strips += STRIP * X.cols
    finish_sums(tiles.formula, sums, count, False)
    finish_sums(tiles.second, others, count, False)
    combine[real](False, tiles.weight, tile, tiles.second_weight, second)


@cython.final
cdef class BlendTiles(DirectTiles):
    """The weighted sum of two formulas. If both take squares, the first's feature weights serve."""

    cdef Formula second
    cdef double weight, second_weight

    def __cinit__(self, formula, X, Z, Formula second, weights):
        self.second, (self.weight, self.second_weight) = second, weights
        self.layers = 2
        self.area //= 2

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef double* strips = self.Z.memory.part(col // STRIP)
        if self.single:
            fill_blend(self, rows_of(self.X, row, tile.rows), <float*>strips, tile)
        else:
            fill_blend(self, rows_of(self.X, row, tile.rows), strips, tile)
