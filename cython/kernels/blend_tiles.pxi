# A smooth kernel plus a Laplacian on the same features, in one pass: each difference is taken once,
# and joins a sum of squares and a sum of magnitudes.

cimport cython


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
    cdef real* values = <real*>tile.data
    cdef real* magnitudes = values + tile.rows * tile.row_step
    cdef const double* smooth = tiles.formula.weight
    cdef const double* rough = tiles.rough.weight
    cdef real weight = tiles.weight, rough_weight = tiles.rough_weight, scale = tiles.rough.scale
    cdef Py_ssize_t strip, i, at
    X.single = real is float  # as a constant, it simplifies every address
    for strip in range(ceil_div(tile.cols, STRIP)):
        for i in range(X.rows):
            at = i * tile.row_step + strip * STRIP
            if smooth == NULL:  # as a constant, it removes the multiplication
                add_both_terms(NULL, rough, below(X, i), strips, values + at, magnitudes + at)
            else:
                add_both_terms(smooth, rough, below(X, i), strips, values + at, magnitudes + at)
        strips += STRIP * X.cols
    finish_sums(tiles.formula, values, tile.rows * tile.row_step, False)
    for i in range(tile.rows * tile.row_step):
        values[i] = weight * values[i] + rough_weight * exp_negative[real](scale * magnitudes[i])


@cython.final
cdef class BlendTiles(DirectTiles):
    """weight · formula + rough_weight · rough, for squared differences and a Laplacian."""

    cdef Formula rough
    cdef double weight, rough_weight

    def __cinit__(self, formula, X, Z, Formula rough, double weight, double rough_weight):
        self.rough, self.weight, self.rough_weight = rough, weight, rough_weight
        self.layers = 2
        self.area //= 2

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef double* strips = self.Z.memory.part(col // STRIP)
        if self.single:
            fill_blend(self, rows_of(self.X, row, tile.rows), <float*>strips, tile)
        else:
            fill_blend(self, rows_of(self.X, row, tile.rows), strips, tile)
