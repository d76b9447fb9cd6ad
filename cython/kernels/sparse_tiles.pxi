# Tiles from sparse rows. With alone(x) = Σ_j term(x_j, 0), any sum of terms is
#
#     alone(x) + alone(z) + Σ [term(x_j, z_j) - term(x_j, 0) - term(0, z_j)]
#
# over only the features that both rows have, which Z's columns list. As with GEMM, a distance
# that has cancelled to under a quarter of alone(x) + alone(z) is recomputed directly.

cimport cython


@cython.final
cdef class Compressed:
    """The three arrays of a CSR or CSC matrix, with sorted indices and no duplicates."""

    cdef const double[::1] values
    cdef const Py_ssize_t[::1] indices, starts

    def __cinit__(self, values, indices, starts):
        self.values, self.indices, self.starts = values, indices, starts

    cdef inline Py_ssize_t seek(self, Py_ssize_t line, Py_ssize_t index) noexcept nogil:
        """The position of the first entry of a line whose index is at least `index`."""
        cdef Py_ssize_t low = self.starts[line], high = self.starts[line + 1], middle
        while low < high:
            middle = (low + high) // 2
            if self.indices[middle] < index:
                low = middle + 1
            else:
                high = middle
        return low


@cython.final
cdef class SparseRows:
    """CSR rows, with alone(x) for each, which is written to `alone`."""

    cdef Compressed csr
    cdef double[::1] alone
    cdef Py_ssize_t count

    def __cinit__(self, Formula formula, Compressed csr, double[::1] alone):
        cdef Py_ssize_t i, p
        cdef double weight
        self.csr = csr
        self.count = csr.starts.shape[0] - 1
        self.alone = alone
        for i in range(self.count):
            self.alone[i] = 0
            for p in range(csr.starts[i], csr.starts[i + 1]):
                weight = formula.weight_of(csr.indices[p])
                self.alone[i] += weight * term_value[double](formula.term, csr.values[p], 0)


cdef double merged_sum(
    Formula formula, Compressed X, Py_ssize_t i, Compressed Z, Py_ssize_t k
) noexcept nogil:
    """The sum of terms between two rows, feature by feature."""
    cdef Py_ssize_t p = X.starts[i], x_end = X.starts[i + 1]
    cdef Py_ssize_t q = Z.starts[k], z_end = Z.starts[k + 1]
    cdef bint in_x, in_z
    cdef double total = 0
    while p < x_end or q < z_end:
        in_x = p < x_end and (q == z_end or X.indices[p] <= Z.indices[q])
        in_z = q < z_end and (p == x_end or Z.indices[q] <= X.indices[p])
        total += formula.weight_of(X.indices[p] if in_x else Z.indices[q]) * term_value[double](
            formula.term, X.values[p] if in_x else 0, Z.values[q] if in_z else 0
        )
        p += in_x
        q += in_z
    return total


@cython.final
cdef class SparseTiles(Tiles):
    """Tiles of K(X, Z). `columns` is Z in CSC form."""

    cdef Formula formula
    cdef SparseRows X, Z
    cdef Compressed columns

    def __cinit__(self, Formula formula, SparseRows X, SparseRows Z, Compressed columns):
        self.formula = formula
        self.X, self.Z = X, Z
        self.columns = columns
        self.rows, self.cols = X.count, Z.count
        self.height, self.area = 4, 4 * SMALL_TILE  # wide, to spread the cost of each seek

    cdef void sum_row(
        self, Py_ssize_t row, Py_ssize_t col, double* sums, Py_ssize_t count
    ) noexcept nogil:
        cdef Term term = self.formula.term
        cdef Py_ssize_t j, p, q, feature, end
        cdef double x, z, weight, alone = self.X.alone[row]
        for j in range(count):
            sums[j] = alone + self.Z.alone[col + j]
        for p in range(self.X.csr.starts[row], self.X.csr.starts[row + 1]):
            feature, x = self.X.csr.indices[p], self.X.csr.values[p]
            weight = self.formula.weight_of(feature)
            q, end = self.columns.seek(feature, col), self.columns.starts[feature + 1]
            while q < end and self.columns.indices[q] < col + count:
                z = self.columns.values[q]
                sums[self.columns.indices[q] - col] += weight * (
                    term_value[double](term, x, z)
                    - term_value[double](term, x, 0)
                    - term_value[double](term, 0, z)
                )
                q += 1
        if term != PRODUCT:
            for j in range(count):
                if not sums[j] > 0.25 * (alone + self.Z.alone[col + j]):
                    sums[j] = merged_sum(self.formula, self.X.csr, row, self.Z.csr, col + j)

    cdef void fill(self, Py_ssize_t row, Py_ssize_t col, Matrix tile) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(tile.rows):
            self.sum_row(row + i, col, entry(tile, i, 0), tile.cols)
            self.formula.finish(entry(tile, i, 0), tile.cols, self.formula.slope)
