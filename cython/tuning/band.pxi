# A = Q B Qᵀ, with B block tridiagonal, by Householder panels: all at GEMM's rate, unlike the
# reduction to a true tridiagonal. Then A + alpha I can be factored cheaply for any alpha.
#
# Step k takes the panel below diagonal block k to H R, with H = I - V T Vᵀ, and applies H to both
# sides of what remains. V stays in A. As in Cholesky, the thread that updates the next panel goes
# on to factor it. This is the first stage of Bischof, Lang and Sun, "A framework for symmetric band
# reduction" (2000).

cimport cython
from cython.parallel cimport prange, threadid
from libc.string cimport memcpy

cdef enum:
    BAND_COLUMNS = 96  # of A, for one task: a multiple of every panel width


cdef void copy_block(Matrix source, Matrix out) noexcept nogil:
    """Between column-major float64 matrices."""
    cdef Py_ssize_t j
    for j in range(source.cols):
        memcpy(entry(out, 0, j), entry(source, 0, j), source.rows * sizeof(double))


@cython.final
cdef class Reduction:
    """Reads the lower triangle of A, and the whole of its diagonal blocks of BAND_COLUMNS.

    `band` gets B as columns of two blocks, the diagonal one and the one below. All the arrays are
    column-major, and must outlive this object.
    """

    cdef Matrix A, band, T, work
    cdef Scratch memory
    cdef Py_ssize_t width
    cdef readonly Py_ssize_t steps

    def __cinit__(self, double[::1, :] A, double[::1, :] band):
        cdef Py_ssize_t n = A.shape[0], width = band.shape[0] // 2, step = round_up(n, 8) | 8
        self.A, self.band, self.width = as_matrix[double](A), as_matrix[double](band), width
        self.steps = max(0, ceil_div(n, width) - 2)
        self.memory = Scratch(2, 4 * width * step)
        self.work = Matrix(self.memory.part(0), n, 4 * width, 1, step, False)
        self.T = Matrix(self.memory.part(1), width, n, 1, width, False)
        self.factor(0)

    cdef inline Matrix reflectors(self, Py_ssize_t k) noexcept nogil:
        return block(self.A, (k + 1) * self.width, k * self.width, self.A.rows, self.width)

    cdef void factor(self, Py_ssize_t k) noexcept nogil:
        """Move block column k to `band`, and leave V in its place. The last two need no V."""
        cdef Py_ssize_t i, j, b = self.width
        cdef Matrix V = self.reflectors(k), T = cols_of(self.T, k * b, b)
        cdef Matrix out = cols_of(self.band, k * b, b)
        if k < self.steps:
            geqrt(V, T)
        copy_block(block(self.A, k * b, k * b, 2 * b, b), out)
        if k < self.steps:
            for j in range(b):
                for i in range(b):
                    if i > j:
                        entry(out, b + i, j)[0] = entry(T, i, j)[0] = 0
                    else:
                        entry(V, i, j)[0] = i == j
        elif V.rows:
            self.factor(k + 1)

    cdef inline Matrix columns(self, Py_ssize_t index, Py_ssize_t first) noexcept nogil:
        """Task `index`'s columns from `first` on, from their diagonal block down."""
        first = max(first, index * BAND_COLUMNS)
        return block(self.A, first, first, self.A.rows, (index + 1) * BAND_COLUMNS - first)

    cdef void multiply(self, Matrix columns, Matrix U, Matrix X) noexcept nogil:
        """The rows of X = A U that match these columns of the symmetric A."""
        cdef Py_ssize_t n = self.A.rows, row = U.rows - columns.rows
        cdef Matrix out = rows_of(X, row, columns.cols)
        gemm(1, transposed(columns), below(U, row), 0, out)
        gemm(1, block(self.A, n - columns.rows, n - U.rows, columns.cols, row),
             rows_of(U, 0, row), 1, out)

    cdef void update(self, Matrix columns, Matrix VWV) noexcept nogil:
        """Subtract these columns' part of V Wᵀ + W Vᵀ."""
        cdef Py_ssize_t b = self.width
        cdef Matrix F = below(VWV, VWV.rows - columns.rows)
        gemm(-1, cols_of(F, 0, 2 * b), transposed(block(F, 0, b, columns.cols, 2 * b)), 1, columns)

    def eliminate(self, Py_ssize_t k, int threads):
        """Step k. With U = V T and X = A U, Hᵀ A H = A - V Wᵀ - W Vᵀ for W = X - V Uᵀ X / 2."""
        cdef Py_ssize_t index, b = self.width, first = (k + 1) * b
        cdef Py_ssize_t start = first // BAND_COLUMNS, stop = ceil_div(self.A.rows, BAND_COLUMNS)
        cdef Matrix V = self.reflectors(k), work = rows_of(self.work, 0, V.rows)
        cdef Matrix W = cols_of(work, b, b), U = cols_of(work, 3 * b, b)
        cdef Matrix small = block(work, 0, 0, b, b)
        cdef unsigned mode, outer = flush_subnormals(True)
        with nogil:
            shared_gemm(1, V, cols_of(self.T, k * b, b), 0, U, threads)
            for index in prange(start, stop, num_threads=threads, schedule="dynamic"):
                mode = flush_subnormals(True)
                self.multiply(self.columns(index, first), U, W)
                set_float_mode(mode)
            gemm(1, transposed(U), W, 0, small)
            shared_gemm(-0.5, V, small, 1, W, threads)
            copy_block(V, cols_of(work, 0, b))
            copy_block(V, cols_of(work, 2 * b, b))
            for index in prange(start, stop, num_threads=threads, schedule="dynamic"):
                mode = flush_subnormals(True)
                self.update(self.columns(index, first), work)
                if index == start and k + 1 < self.steps:
                    self.factor(k + 1)
                set_float_mode(mode)
            if k + 1 == self.steps:
                self.factor(k + 1)
        set_float_mode(outer)

    cdef void rotate(self, Matrix Q, Py_ssize_t first, double* memory) noexcept nogil:
        """Multiply by Q the identity's columns from `first` on. H leaves the early ones alone."""
        cdef Py_ssize_t k, b = self.width
        cdef Matrix C, V, inner, scaled
        for k in range(min(self.steps, (first + Q.cols - 1) // b) - 1, -1, -1):
            V = self.reflectors(k)
            C = block(Q, (k + 1) * b, max(0, (k + 1) * b - first), Q.rows, Q.cols)
            inner = Matrix(memory, b, C.cols, 1, b, False)
            scaled = Matrix(memory + b * C.cols, b, C.cols, 1, b, False)
            gemm(1, transposed(V), C, 0, inner)
            gemm(1, cols_of(self.T, k * b, b), inner, 0, scaled)
            gemm(-1, V, scaled, 1, C)

    def write_basis(self, double[::1, :] Q, Py_ssize_t start, Py_ssize_t stop, int threads):
        """After the last step: overwrite columns start:stop of an identity with those of Q."""
        cdef Matrix whole = cols_of(as_matrix[double](Q), 0, stop)
        cdef Scratch memory = Scratch(threads, 2 * self.width * BAND_COLUMNS)
        cdef Py_ssize_t index, first, count = ceil_div(stop - start, BAND_COLUMNS)
        cdef unsigned mode
        for index in prange(count, nogil=True, num_threads=threads, schedule="dynamic"):
            mode, first = flush_subnormals(True), start + (count - 1 - index) * BAND_COLUMNS
            self.rotate(cols_of(whole, first, BAND_COLUMNS), first, memory.part(threadid()))
            set_float_mode(mode)
