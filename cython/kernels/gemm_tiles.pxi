# Tiles by GEMM, for many features: products directly, and squared distances as
#
#     |x - z|² = t - 2 x·z,   t = |x|² + |z|²,
#
# on centred rows. That cancels for close pairs, so a distance under t / 4 is recomputed from the
# original rows, which keeps every entry within about 8 ulp. exp(-scale d²) needs no repair while
# scale · t ≤ 2.

cimport cython

cdef enum:
    GEMM_SIDE = 256  # of a square tile that stays in L2 beside its operands


@cython.final
cdef class GemmRows:
    """Rows as given, and `moved`: centred, and scaled by the square roots of the weights."""

    cdef const double[:, ::1] given, moved
    cdef const double[::1] norms  # |moved|²

    def __cinit__(self, given, moved, norms):
        self.given = given
        self.moved = moved
        self.norms = norms


cdef double squared_distance(
    const double* weight, const double* x, const double* z, Py_ssize_t features
) noexcept nogil:
    cdef double total[STRIP]
    cdef double result = 0
    cdef Py_ssize_t j = 0, lane, lanes = STRIP // 4
    for lane in range(lanes):
        total[lane] = 0
    while j + lanes <= features:
        if weight == NULL:
            for lane in range(lanes):
                total[lane] += term_value(SQUARED_DIFFERENCE, x[j + lane], z[j + lane])
        else:
            for lane in range(lanes):
                total[lane] += (
                    weight[j + lane] * term_value(SQUARED_DIFFERENCE, x[j + lane], z[j + lane])
                )
        j += lanes
    for j in range(j, features):
        result += (1 if weight == NULL else weight[j]) * term_value(SQUARED_DIFFERENCE, x[j], z[j])
    for lane in range(lanes):
        result += total[lane]
    return result


@cython.final
cdef class GemmTiles(Tiles):
    """Tiles of K(X, Z), for a formula whose term is a product or a squared difference."""

    cdef Formula formula
    cdef GemmRows X, Z
    cdef Matrix x, z
    cdef double harmless  # the largest t whose cancellation does not show in the kernel value

    def __cinit__(self, Formula formula, GemmRows X, GemmRows Z):
        self.formula = formula
        self.X, self.Z = X, Z
        self.x, self.z = as_matrix[double](X.moved), as_matrix[double](Z.moved)
        self.rows, self.cols = self.x.rows, self.z.rows
        # With very many features, packing the operands costs more than leaving L2 does.
        self.height = GEMM_SIDE if self.x.cols < 2 * GEMM_SIDE else 2 * GEMM_SIDE
        self.area = self.height * self.height
        self.harmless = 2 / formula.scale if formula.profile == DECAY else 0

    cdef void to_distances(
        self, Py_ssize_t row, Py_ssize_t col, double* values, Py_ssize_t count
    ) noexcept nogil:
        """Turn the products of one row of X with `count` rows of Z into squared distances."""
        cdef const double* norms = &self.Z.norms[col]
        cdef double norm = self.X.norms[row], harmless = self.harmless, t, distance
        cdef Py_ssize_t j, doubts = 0
        cdef bint doubtful
        for j in range(count):
            t = norm + norms[j]
            distance = t - 2 * values[j]
            doubtful = (not distance > 0.25 * t) & ((not t <= harmless) | (distance < 1e-9 * t))
            values[j] = -1 if doubtful else distance
            doubts += doubtful
        for j in range(count if doubts else 0):
            if values[j] < 0:
                values[j] = squared_distance(
                    self.formula.weight, &self.X.given[row, 0], &self.Z.given[col + j, 0],
                    self.x.cols,
                )

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef Py_ssize_t i
        gemm(
            1, rows_of(self.x, row, tile.rows), transposed(rows_of(self.z, col, tile.cols)), 0, tile
        )
        for i in range(tile.rows):
            if self.formula.term == SQUARED_DIFFERENCE:
                self.to_distances(row + i, col, entry(tile, i, 0), tile.cols)
            self.formula.finish(entry(tile, i, 0), tile.cols, self.formula.slope)
