# B + alpha I = L Lᵀ for many alphas, where B is the block tridiagonal of band.pxi and L is stored
# as B is. Arrays with an axis of alphas hold one column-major matrix for each.

cimport cython
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, NAN, fabs, sqrt

cdef enum:
    SHIFT_COLUMNS = 128  # right-hand sides, for one task
    WINDOW = 8  # blocks of L⁻¹ Uᵀ that are squared at once


cdef inline Matrix layer(const double[:, :, ::1] stack, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t rows = stack.shape[2]
    return Matrix(<void*>&stack[index, 0, 0], rows, stack.shape[1], 1, rows, False)


cdef inline Matrix band_panel(Matrix L, Py_ssize_t first) noexcept nogil:
    """The block column that starts at this column."""
    return block(L, 0, first, L.cols - first, L.rows // 2)


cdef bint factor_shifted(Matrix B, double alpha, Matrix L) noexcept nogil:
    cdef Py_ssize_t j, k, b = L.rows // 2
    cdef Matrix panel
    copy_block(B, L)
    for j in range(L.cols):
        entry(L, j % b, j)[0] += alpha
    for k in range(ceil_div(L.cols, b)):
        panel = band_panel(L, k * b)
        if k:
            syrk(-1, below(band_panel(L, (k - 1) * b), b), rows_of(panel, 0, panel.cols))
        if not factor_block(rows_of(panel, 0, panel.cols)):
            return False
        finish_panel(panel, 1)
    return True


cdef void solve_shifted(Matrix L, Matrix X) noexcept nogil:
    """X = (L Lᵀ)⁻¹ X."""
    cdef Py_ssize_t k, b = L.rows // 2, count = ceil_div(L.cols, b)
    cdef Matrix panel, top
    for k in range(count):
        panel, top = band_panel(L, k * b), rows_of(X, k * b, b)
        trsm(rows_of(panel, 0, top.rows), top, LOWER)
        gemm(-1, below(panel, b), top, 1, rows_of(X, (k + 1) * b, b))
    for k in range(count - 1, -1, -1):
        panel, top = band_panel(L, k * b), rows_of(X, k * b, b)
        gemm(-1, transposed(below(panel, b)), rows_of(X, (k + 1) * b, b), 1, top)
        trsm(transposed(rows_of(panel, 0, top.rows)), top, UPPER)


cdef double inverse_size(Matrix L, double* x) noexcept nogil:
    """An estimate of |(L Lᵀ)⁻¹|, from its effect on a fixed vector without a pattern."""
    cdef Py_ssize_t i
    cdef unsigned state = 1
    for i in range(L.cols):
        state = 1664525 * state + 1013904223
        x[i] = (state >> 16 & 0xFFFF) / 16384.0 - 2
    solve_shifted(L, Matrix(x, L.cols, 1, 1, L.cols, False))
    return fabs(x[largest_index(x, L.cols)])


def solve_shifts(
    const double[::1, :] band,
    const double[::1] alphas,
    const double[::1, :] right,
    double[:, :, ::1] factors,
    double[:, :, ::1] solved,
    double[::1] sizes,
    int threads,
):
    """Write each alpha's factor, its solution for `right`, and the size of its inverse.

    If B + alpha I is not positive definite, its size is infinite and the rest is undefined.
    """
    cdef Matrix B = as_matrix[double](band), G = as_matrix[double](right), X
    cdef Scratch memory = Scratch(threads, B.cols)
    cdef Py_ssize_t a, task, first, parts = ceil_div(G.cols, SHIFT_COLUMNS)
    for a in prange(alphas.shape[0], nogil=True, num_threads=threads, schedule="dynamic"):
        sizes[a] = INFINITY
        if factor_shifted(B, alphas[a], layer(factors, a)):
            sizes[a] = inverse_size(layer(factors, a), memory.part(threadid()))
    for task in prange(parts * sizes.shape[0], nogil=True, num_threads=threads, schedule="dynamic"):
        first = task % parts * SHIFT_COLUMNS
        X = cols_of(layer(solved, task // parts), first, SHIFT_COLUMNS)
        copy_block(cols_of(G, first, SHIFT_COLUMNS), X)
        solve_shifted(layer(factors, task // parts), X)


@cython.final
cdef class HoldOut:
    """Solves P_gg r = c_g for each fold g and each alpha.

    P = U (B + alpha I)⁻¹ Uᵀ - q qᵀ, or for a `hat` matrix, I - U (B + alpha I)⁻¹ Uᵀ - q qᵀ. Fold g
    is rows[starts[g]:starts[g + 1]], and r follows `rows`. A pivot of `least` or less gives NaN.
    """

    cdef Matrix U
    cdef const Py_ssize_t[::1] rows, starts
    cdef const double[:, :, ::1] factors, c
    cdef const double[:, ::1] q
    cdef double[:, :, ::1] r
    cdef bint hat
    cdef double least

    def __cinit__(
        self, const double[::1, :] U, rows, starts, factors, c, q, r, bint hat, double least
    ):
        self.U, self.rows, self.starts = as_matrix[double](U), rows, starts
        self.factors, self.c, self.q, self.r, self.hat, self.least = factors, c, q, r, hat, least

    cdef void accumulate(self, Matrix Z, Py_ssize_t fold, Py_ssize_t end, Matrix P) noexcept nogil:
        """Add ±Z Zᵀ to the diagonal blocks of P or, if P is one column, to the diagonal."""
        cdef Py_ssize_t i, j, size, at = 0
        cdef double sign = -1 if self.hat else 1
        cdef double* total = entry(P, 0, 0)
        cdef double* z
        if P.cols == 1:
            for j in range(Z.cols):
                z = entry(Z, 0, j)
                for i in range(Z.rows):
                    total[i] += sign * z[i] * z[i]
            return
        for i in range(fold, end):
            size = self.starts[i + 1] - self.starts[i]
            syrk(sign, rows_of(Z, at, size), block(P, at, at, size, size))
            at += size

    cdef void write_blocks(
        self, Py_ssize_t a, Py_ssize_t fold, Py_ssize_t end, Matrix Z, Matrix P
    ) noexcept nogil:
        """P for these folds. Z = U L⁻ᵀ is made a block at a time, in a window that wraps around."""
        cdef Matrix L = layer(self.factors, a), now, before
        cdef Py_ssize_t i, j, k, first, at, b = L.rows // 2
        cdef const Py_ssize_t* rows = &self.rows[self.starts[fold]]
        cdef const double* q = &self.q[a, 0]
        cdef double* column
        cdef double* z
        for i in range(P.rows):
            if P.cols == 1:  # only the diagonal
                entry(P, i, 0)[0] = self.hat - q[rows[i]] * q[rows[i]]
                continue
            column = entry(P, 0, i)
            for j in range(i, P.rows):
                column[j] = -q[rows[i]] * q[rows[j]]
            column[i] += self.hat
        for k in range(ceil_div(L.cols, b)):
            first, at = k * b, k * b % Z.cols
            now = cols_of(Z, at, min(b, L.cols - first))
            for j in range(now.cols):
                column, z = entry(self.U, 0, first + j), entry(now, 0, j)
                for i in range(now.rows):
                    z[i] = column[rows[i]]
            if k:
                gemm(-1, before, transposed(below(band_panel(L, first - b), b)), 1, now)
            trsm(block(L, 0, first, now.cols, now.cols), transposed(now), LOWER)
            if at + b == Z.cols or first + b >= L.cols:
                self.accumulate(cols_of(Z, 0, at + now.cols), fold, end, P)
            before = now

    cdef void solve_rows(self, Py_ssize_t a, Py_ssize_t first, Matrix diagonal) noexcept nogil:
        """Folds of one row each, from `first` on. `diagonal` is overwritten."""
        cdef Py_ssize_t i, target
        cdef double* pivots = entry(diagonal, 0, 0)
        for i in range(diagonal.rows):
            pivots[i] = 1 / pivots[i] if pivots[i] > self.least else NAN
        for target in range(self.r.shape[1]):
            for i in range(diagonal.rows):
                self.r[a, target, first + i] = pivots[i] * self.c[a, target, self.rows[first + i]]

    cdef void solve_fold(self, Py_ssize_t a, Py_ssize_t first, Matrix P) noexcept nogil:
        """The fold that starts at `first`. Its block P is overwritten."""
        cdef Py_ssize_t i, target
        cdef Matrix R = rows_of(layer(self.r, a), first, P.rows)
        cdef bint sound = potrf(P)
        for i in range(P.rows):
            sound = sound and entry(P, i, i)[0] > sqrt(self.least)
        for target in range(R.cols):
            for i in range(P.rows):
                entry(R, i, target)[0] = self.c[a, target, self.rows[first + i]] if sound else NAN
        trsm(P, R, LOWER)
        trsm(transposed(P), R, UPPER)

    cdef void solve_bundle(
        self, Py_ssize_t a, Py_ssize_t fold, Py_ssize_t end, double* memory
    ) noexcept nogil:
        cdef Py_ssize_t g, at, size, first = self.starts[fold], count = self.starts[end] - first
        cdef Py_ssize_t step = round_up(count, 8) | 8, b = self.factors.shape[2] // 2
        cdef bint singles = count == end - fold
        cdef Matrix Z = Matrix(memory, count, (2 if singles else WINDOW) * b, 1, step, False)
        cdef Matrix P = Matrix(memory + step * Z.cols, count, 1 if singles else count, 1, step, 0)
        self.write_blocks(a, fold, end, Z, P)
        if singles:
            self.solve_rows(a, first, P)
            return
        for g in range(fold, end):
            at = self.starts[g] - first
            size = self.starts[g + 1] - self.starts[g]
            self.solve_fold(a, self.starts[g], block(P, at, at, size, size))

    def solve(self, const Py_ssize_t[::1] bounds, Py_ssize_t start, Py_ssize_t stop, int threads):
        """Do tasks start:stop. Each is one alpha, for the folds between two of the `bounds`."""
        cdef Py_ssize_t task, index, most = 0, count = self.c.shape[0]
        cdef unsigned mode
        for index in range(start // count, ceil_div(stop, count)):
            most = max(most, self.starts[bounds[index + 1]] - self.starts[bounds[index]])
        cdef Scratch memory = Scratch(
            threads, (most + 16) * (most + WINDOW * self.factors.shape[2] // 2)
        )
        for task in prange(start, stop, nogil=True, num_threads=threads, schedule="dynamic"):
            mode, index = flush_subnormals(True), task // count
            self.solve_bundle(
                task % count, bounds[index], bounds[index + 1], memory.part(threadid())
            )
            set_float_mode(mode)
