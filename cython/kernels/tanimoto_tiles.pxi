# Tanimoto's kernel is no profile of one sum, so it is made from tiles of dot products.

cimport cython


cdef struct Count:
    short feature, value


@cython.final
cdef class CountTiles(Tiles):
    """Dot products of rows of integers, all of which must fit in a short, as fingerprints' do.

    Each non-zero of X meets a whole strip of Z, which is (strips, features, STRIP).
    """

    cdef Scratch counts
    cdef const Py_ssize_t[::1] starts
    cdef const short[:, :, ::1] Z

    def __cinit__(self, const short[:, ::1] X, starts, Z, Py_ssize_t cols):
        """`starts` has the number of non-zeros before each row of X, and in all."""
        self.counts = Scratch(1, 1 + starts[X.shape[0]] * sizeof(Count) // sizeof(double))
        cdef Count* count = <Count*>self.counts.part(0)
        cdef Py_ssize_t i, j
        for i in range(X.shape[0]):
            for j in range(X.shape[1]):
                count[0] = Count(j, X[i, j])
                count += X[i, j] != 0
        self.starts, self.Z, self.rows, self.cols = starts, Z, X.shape[0], cols
        self.height, self.area = LARGE_SIDE, LARGE_SIDE * LARGE_SIDE

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef Py_ssize_t strip, i, p, lane
        cdef const short* z
        cdef short sums[STRIP]
        cdef const Count* counts = <Count*>self.counts.part(0)
        for strip in range(ceil_div(tile.cols, STRIP)):
            for i in range(tile.rows):
                for lane in range(STRIP):
                    sums[lane] = 0
                for p in range(self.starts[row + i], self.starts[row + i + 1]):
                    z = &self.Z[col // STRIP + strip, counts[p].feature, 0]
                    for lane in range(STRIP):
                        sums[lane] += counts[p].value * z[lane]
                for lane in range(STRIP):
                    entry(tile, i, strip * STRIP)[lane] = sums[lane]


@cython.final
cdef class TanimotoTiles(DerivedTiles):
    """x·z / (|x|² + |z|² - x·z), from the dot products of `source` and the squared norms."""

    cdef const double[::1] x_norms, z_norms

    def __cinit__(self, Tiles source, x_norms, z_norms):
        self.x_norms, self.z_norms = x_norms, z_norms

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef const double* norms = &self.z_norms[col]
        cdef double* values
        cdef double norm, either
        self.source.fill(row, col, tile)
        for i in range(tile.rows):
            values, norm = entry(tile, i, 0), self.x_norms[row + i]
            for j in range(tile.cols):
                either = norm + norms[j] - values[j]
                values[j] = values[j] / either if either else 1
