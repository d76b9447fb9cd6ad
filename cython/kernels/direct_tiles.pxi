# Tiles by direct differences, which lose nothing to cancellation. Z is packed in strips of STRIP
# rows, feature by feature, so one row of X meets a whole strip in vector registers.

cimport cython

cdef enum:
    FEATURE_BLOCK = 32  # features of a strip that stay in L1 while the rows of X pass


cdef void pack_strips(const real[:, ::1] Z, real* strips) noexcept nogil:
    cdef Py_ssize_t strip, j, lane, row
    for strip in range(ceil_div(Z.shape[0], STRIP)):
        for j in range(Z.shape[1]):
            for lane in range(STRIP):
                row = strip * STRIP + lane
                strips[lane] = Z[row, j] if row < Z.shape[0] else 0
            strips += STRIP


@cython.final
cdef class Strips:
    """A packed copy of the rows Z, in their precision. The last strip is padded with zeros."""

    cdef Scratch memory
    cdef Py_ssize_t rows, features
    cdef bint single

    def __cinit__(self, Z):
        self.rows, self.features = Z.shape
        self.single = Z.itemsize == sizeof(float)
        cdef Py_ssize_t strip_bytes = self.features * STRIP * Z.itemsize
        self.memory = Scratch(ceil_div(self.rows, STRIP), strip_bytes // sizeof(double))
        if self.single:
            pack_strips[float](Z, <float*>self.memory.part(0))
        else:
            pack_strips[double](Z, self.memory.part(0))


cdef inline void add_terms(
    Term term,
    const double* weight,
    Matrix X,
    bint paired,
    const real* strip,
    Py_ssize_t start,
    Py_ssize_t stop,
    Matrix out,
) noexcept nogil:
    """Sum the terms of features start:stop between a strip and each of X's one or two rows.

    Two rows share each load of the strip. The sums are added to `out`, unless start is 0.
    """
    cdef real upper[STRIP]
    cdef real lower[STRIP]
    cdef const real* x = <real*>X.data
    cdef const real* y = x + (X.rows - 1) * X.row_step
    cdef real* upper_out = <real*>out.data
    cdef real* lower_out = upper_out + (X.rows - 1) * out.row_step
    cdef real w = 1 if weight == NULL else weight[start]
    cdef Py_ssize_t j, lane
    # Starting from the first term, not from zeros, lets the sums stay in registers throughout.
    for lane in range(STRIP):
        upper[lane] = w * term_value(term, strip[start * STRIP + lane], x[start])
        lower[lane] = w * term_value(term, strip[start * STRIP + lane], y[start])
    for j in range(start + 1, stop):
        w = 1 if weight == NULL else weight[j]
        for lane in range(STRIP):
            upper[lane] += w * term_value(term, strip[j * STRIP + lane], x[j])
            lower[lane] += w * term_value(term, strip[j * STRIP + lane], y[j])
    if start:
        for lane in range(STRIP):
            upper[lane] += upper_out[lane]
            lower[lane] += lower_out[lane]
    for lane in range(STRIP):
        upper_out[lane] = upper[lane]
    if paired:  # as a constant, it removes the second row's work
        for lane in range(STRIP):
            lower_out[lane] = lower[lane]


cdef inline void sum_terms(
    Term term, const double* weight, Matrix X, const real* strip, Matrix out
) noexcept nogil:
    cdef Py_ssize_t pair, start = 0, stop
    cdef Matrix x
    while start < X.cols:
        stop = min(start + FEATURE_BLOCK, X.cols)
        for pair in range(ceil_div(X.rows, 2)):
            x = rows_of(X, 2 * pair, 2)
            if x.rows == 1:
                add_terms(term, weight, x, False, strip, start, stop, below(out, 2 * pair))
            elif weight == NULL:  # as a constant, it removes the multiplication
                add_terms(term, NULL, x, True, strip, start, stop, below(out, 2 * pair))
            else:
                add_terms(term, weight, x, True, strip, start, stop, below(out, 2 * pair))
        start = stop


cdef void strip_sums(Formula formula, Matrix X, const real* strip, Matrix out) noexcept nogil:
    """out[i, lane] = the weighted sum of terms between row i of X and a lane of the strip."""
    X.single = out.single = real is float  # as a constant, it simplifies every address
    # A constant first argument gives each term a vector loop of its own.
    if formula.term == SQUARED_DIFFERENCE:
        sum_terms(SQUARED_DIFFERENCE, formula.weight, X, strip, out)
    elif formula.term == ABSOLUTE_DIFFERENCE:
        sum_terms(ABSOLUTE_DIFFERENCE, formula.weight, X, strip, out)
    elif formula.term == PRODUCT:
        sum_terms(PRODUCT, formula.weight, X, strip, out)
    elif formula.term == CHI_SQUARED:
        sum_terms(CHI_SQUARED, formula.weight, X, strip, out)
    else:
        sum_terms(formula.term, formula.weight, X, strip, out)


cdef void write_sums(Formula formula, Matrix X, const real* strips, Matrix tile) noexcept nogil:
    cdef Py_ssize_t strip
    for strip in range(ceil_div(tile.cols, STRIP)):
        strip_sums(formula, X, strips + strip * STRIP * X.cols, cols_of(tile, strip * STRIP, STRIP))


cdef class DirectTiles(Tiles):
    """Tiles of K(X, Z)."""

    cdef Formula formula
    cdef object values
    cdef Matrix X
    cdef Strips Z

    def __cinit__(self, Formula formula, X, Strips Z, *_):
        self.formula = formula
        self.values = X
        self.X = matrix_of(X, Z.single)
        self.Z = Z
        if self.X.col_step != 1 or self.X.cols != Z.features:
            raise ValueError("X must have contiguous rows, as wide as those of Z")
        self.single = Z.single
        self.rows, self.cols = self.X.rows, Z.rows
        if Z.features <= FEATURE_BLOCK:
            self.height, self.area = 16, SMALL_TILE
        else:  # strips come from far away, so use each for more rows
            self.height, self.area = 64, 4 * SMALL_TILE
        if self.single:
            self.area *= 2

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef double* strips = self.Z.memory.part(col // STRIP)
        if self.single:
            write_sums(self.formula, rows_of(self.X, row, tile.rows), <float*>strips, tile)
            finish_sums(self.formula, <float*>tile.data, tile.rows * tile.row_step, False)
        else:
            write_sums(self.formula, rows_of(self.X, row, tile.rows), strips, tile)
            self.formula.finish(<double*>tile.data, tile.rows * tile.row_step, self.formula.slope)


cdef inline void write_slopes(
    Term term, double x, const double* z, const double* slopes, double* out, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t lane
    for lane in range(count):
        out[lane] = slopes[lane] * term_slope(term, x, z[lane])


@cython.final
cdef class GradientTiles(Tiles):
    """Tiles whose row j · m + i is slopes[i], times the derivatives of the terms by X[i, j].

    The m queries vary fastest, so they share each feature of Z while it is in cache.
    """

    cdef Term term
    cdef const double[:, ::1] X
    cdef const double[:, :] slopes  # with contiguous rows
    cdef Strips Z

    def __cinit__(self, Term term, X, Strips Z, slopes):
        self.term = term
        self.X = X
        self.Z = Z
        self.slopes = slopes
        self.rows, self.cols = X.size, Z.rows
        self.height, self.area = 16, 2 * SMALL_TILE

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef Py_ssize_t i, query, feature, strip, start
        for i in range(tile.rows):
            feature, query = (row + i) // self.X.shape[0], (row + i) % self.X.shape[0]
            for strip in range(ceil_div(tile.cols, STRIP)):
                start = strip * STRIP
                write_slopes(
                    self.term,
                    self.X[query, feature],
                    self.Z.memory.part(col // STRIP + strip) + feature * STRIP,
                    &self.slopes[query, col + start],
                    entry(tile, i, start),
                    min(STRIP, tile.cols - start),
                )
