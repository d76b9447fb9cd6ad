# One block's fit under one `Trial`, as a task that a single thread takes from start to end. So a
# step of the search is one parallel region, and no result depends on the number of threads.
#
# With A = K + diag(1 / weights), P is A⁻¹ less an intercept's term, and c = P y. A fold g has the
# held-out residuals r_g = P_gg⁻¹ c_g. A change D in A moves c by -P D c, and P by -P D P.

cimport cython
from cython.parallel cimport prange, threadid
from libc.math cimport NAN, log
from libc.string cimport memcpy, memset

cdef enum:
    INVERSE_PANEL = 96  # columns of a symmetric product that are made at a time


cdef void invert_lower(Matrix L, real* first) noexcept nogil:
    """L = L⁻¹, by halves, at twice the speed of LAPACK's own routine. It starts at `first`."""
    cdef Py_ssize_t i, j, half = round_up(L.rows // 2, LEAF // 2)
    cdef int n = L.rows, step = leading(L), info
    cdef Matrix corner = block(L, 0, 0, half, half), side = block(L, half, 0, n, half)
    cdef Matrix rest = block(L, half, half, n, n)
    if n <= LEAF:
        if real is float:
            lapack.strtri("L", "N", &n, first, &step, &info)
        else:
            lapack.dtrtri("L", "N", &n, first, &step, &info)
        return
    trsm(transposed(corner), transposed(side), UPPER)
    trsm(rest, side, LOWER)
    for j in range(half):
        for i in range(half, n):
            first[j * step + i] = -first[j * step + i]
    invert_lower(corner, first)
    invert_lower(rest, <real*>rest.data)


cdef double invert(Matrix A, real* first) noexcept nogil:
    """A = A⁻¹, from its lower triangle. Returns log det A, or NaN if A is not positive definite."""
    cdef int n = A.rows, step = leading(A), info
    cdef Py_ssize_t i, j
    cdef double total = 0
    if not factor_block(A):
        return NAN
    for i in range(n):
        total += 2 * log(first[i * step + i])
    invert_lower(A, first)
    if real is float:
        lapack.slauum("L", &n, first, &step, &info)
    else:
        lapack.dlauum("L", &n, first, &step, &info)
    for j in range(n):
        for i in range(j):
            first[j * step + i] = first[i * step + j]
    return total


cdef inline Matrix columns_at(
    real* first, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t step
) noexcept nogil:
    return Matrix(first, rows, cols, 1, step, real is float)


@cython.final
cdef class BlockFit:
    """It works in `arrays`, a `_tuning.learning.objective.Arrays`, and leaves its results there."""

    cdef object arrays
    cdef Trial trial
    cdef Sample sample
    cdef const double[:, ::1] columns
    cdef const double[::1] weights, stiffness
    cdef const Py_ssize_t[::1] starts
    cdef Matrix y, P, folds, c, residuals, mix, pulls, curvature, moments
    cdef bint intercept, wants_slopes
    cdef double by_determinant, by_fit, by_information
    cdef readonly double log_determinant

    def __cinit__(self, columns, Py_ssize_t features, weights, starts, bint intercept, arrays):
        cdef bint single = arrays.y.itemsize == sizeof(float)
        if len(weights) < 2:  # whose matrices would have no stride
            raise ValueError("a block needs at least 2 rows")
        self.arrays, self.columns, self.weights, self.starts = arrays, columns, weights, starts
        self.intercept = intercept
        self.y, self.c = matrix_of(arrays.y, single), matrix_of(arrays.c, single)
        self.P, self.folds = matrix_of(arrays.P, single), matrix_of(arrays.folds, single)
        self.residuals = matrix_of(arrays.residuals, single)
        self.mix, self.pulls = matrix_of(arrays.mix, single), matrix_of(arrays.pulls, single)
        self.curvature = matrix_of(arrays.curvature, single)
        self.moments = matrix_of(arrays.moments, single)
        self.sample = Sample(
            matrix_of(arrays.rows, single), matrix_of(arrays.strips, single).data,
            matrix_of(arrays.stored, single).data, features, self.P.col_step,
        )

    def ask_fit(self, Trial trial):
        """Have the next run leave P, c, the residuals and `log_determinant`."""
        self.trial, self.wants_slopes = trial, False

    def ask_slopes(self, double by_determinant, double by_fit, double by_information, stiffness):
        """Have the next run leave the `moments` and `curvature` of a loss at the latest fit.

        Its derivatives are `by_determinant` by log det, `by_fit` by yᵀc, and `pulls` by the
        residuals. Its curvature has a multiple of the average information, and for each residual
        the square of its `stiffness`.
        """
        self.by_determinant, self.by_fit = by_determinant, by_fit
        self.by_information, self.stiffness = by_information, stiffness
        self.wants_slopes = True

    @property
    def flops(self):
        """Of the slopes, at the rate of a GEMM."""
        return self.P.rows**2 * (3 * self.P.rows + 30 * self.curvature.rows + 1000)

    @property
    def work_bytes(self):
        return self.work_size() * sizeof(double)

    cdef Py_ssize_t tile_size(self) noexcept nogil:
        return self.trial.count * FACTOR_TILES * TRIAL_TILE

    cdef Py_ssize_t work_size(self) noexcept nogil:
        """Numbers of scratch memory."""
        cdef Py_ssize_t n = self.sample.padded, p = self.curvature.rows
        return self.tile_size() + n * (2 * n + 3 * p + 2 * self.y.cols + 1) + 2 * p * STRIP


cdef void hold_out(BlockFit fit, Matrix V, Matrix out, const real* inverses) noexcept nogil:
    """out_g = P_gg⁻¹ V_g for each fold g, which turns coefficients into held-out residuals."""
    cdef Py_ssize_t fold, first, size, j
    for fold in range(fit.starts.shape[0] - 1):
        first, size = fit.starts[fold], fit.starts[fold + 1] - fit.starts[fold]
        if size > 1:
            gemm(1, columns_at(<real*>inverses, size, size, size), rows_of(V, first, size), 0,
                 rows_of(out, first, size))
        else:  # a call of BLAS would take longer than the product
            for j in range(V.cols):
                (<real*>out.data)[j * out.col_step + first] = (
                    inverses[0] * (<real*>V.data)[j * V.col_step + first]
                )
        inverses += size * size


cdef double fit_block(BlockFit fit, real* work) noexcept nogil:
    """Returns the log determinant of the restricted likelihood, or NaN if rounding swamps it."""
    cdef Py_ssize_t i, fold, first, size, n = fit.P.rows, step = fit.P.col_step
    cdef real* P = <real*>fit.P.data
    cdef real* inverses = <real*>fit.folds.data
    cdef Matrix ones = columns_at(work, n, 1, n), u = columns_at(work + n, n, 1, n)
    cdef double log_determinant, total = 0
    place_rows(fit.trial, fit.columns, fit.sample, <real*>fit.sample.strips)
    write_matrix(fit.trial, fit.sample, P, work)
    for i in range(n):
        P[i * step + i] += 1 / fit.weights[i]
        work[i] = 1
    log_determinant = invert(fit.P, P)
    if fit.intercept:
        gemm(1, fit.P, ones, 0, u)
        for i in range(n):
            total += work[n + i]
        gemm(-1 / total, u, transposed(u), 1, fit.P)
        log_determinant += log(total)
    for fold in range(fit.starts.shape[0] - 1):
        first, size = fit.starts[fold], fit.starts[fold + 1] - fit.starts[fold]
        for i in range(size):
            memcpy(inverses + i * size, P + (first + i) * step + first, size * sizeof(real))
        if size == 1 and inverses[0] > 0:
            inverses[0] = 1 / inverses[0]
        else:  # for its NaN alone
            log_determinant += 0 * invert(columns_at(inverses, size, size, size), inverses)
        inverses += size * size
    gemm(1, fit.P, fit.y, 0, fit.c)
    hold_out(fit, fit.c, fit.residuals, <real*>fit.folds.data)
    return log_determinant


cdef void write_sensitivity(BlockFit fit, Matrix W, real* work) noexcept nogil:
    """W, such that a change D in A moves the loss by the sum of D ∘ W.

    With a_g = P_gg⁻¹ pulls_g, and B the blocks a_g r_gᵀ along a diagonal, that is
    by_determinant P + P B P - (P a + by_fit c) cᵀ.
    """
    cdef Py_ssize_t n = W.rows, step = W.col_step, t = fit.y.cols, fold, first, size, i, j, panel
    cdef real* P = <real*>fit.P.data
    cdef Matrix a = columns_at(work, n, t, n), Pa = columns_at(work + n * t, n, t, n), B, own, side
    cdef Matrix PB = columns_at(work + 2 * n * t, n, n, step), r = fit.residuals
    cdef real factor
    hold_out(fit, fit.pulls, a, <real*>fit.folds.data)
    for fold in range(fit.starts.shape[0] - 1):
        first, size = fit.starts[fold], fit.starts[fold + 1] - fit.starts[fold]
        if size > 1:  # D is symmetric, so B may as well be
            B = block(W, 0, 0, size, size)
            gemm(0.5, rows_of(a, first, size), transposed(rows_of(r, first, size)), 0, B)
            gemm(0.5, rows_of(r, first, size), transposed(rows_of(a, first, size)), 1, B)
            gemm(1, cols_of(fit.P, first, size), B, 0, cols_of(PB, first, size))
        else:
            factor = 0
            for j in range(t):
                factor += work[j * n + first] * (<real*>r.data)[j * n + first]
            for i in range(n):
                (<real*>PB.data)[first * step + i] = factor * P[first * step + i]
    factor = fit.by_determinant
    for i in range(n * step):
        (<real*>W.data)[i] = factor * P[i]
    for panel in range(ceil_div(n, INVERSE_PANEL)):  # one triangle counts for both
        first = panel * INVERSE_PANEL
        side, own = cols_of(fit.P, first, INVERSE_PANEL), cols_of(W, first, INVERSE_PANEL)
        gemm(1, rows_of(PB, first, own.cols), side, 1, rows_of(own, first, own.cols))
        gemm(2, below(PB, first + own.cols), side, 1, below(own, first + own.cols))
    memcpy(Pa.data, fit.c.data, n * t * sizeof(real))
    gemm(1, fit.P, a, fit.by_fit, Pa)
    gemm(-1, Pa, transposed(fit.c), 1, W)


cdef void find_slopes(BlockFit fit, real* work) noexcept nogil:
    """The columns of `moments` get the gradient, Vᵀc and Jᵀr. V holds D c for each parameter, and
    J the moves of the stiffened residuals r, all for one `mix` of the targets."""
    cdef Py_ssize_t n = fit.P.rows, step = fit.P.col_step, p = fit.curvature.rows
    cdef Py_ssize_t strip, tile, j, i
    cdef real* traces = work + fit.tile_size()
    cdef real* products = traces + p * STRIP
    cdef real* vector = products + p * STRIP
    cdef real* changes = vector + step
    cdef real* solved = changes + p * step
    cdef real* moves = solved + p * step
    cdef real* sensitivity = moves + p * step
    cdef real* gradient = <real*>fit.moments.data
    cdef Matrix mixed = columns_at(vector, n, 1, step), V = columns_at(changes, n, p, step)
    cdef Matrix PV = columns_at(solved, n, p, step), J = columns_at(moves, n, p, step)
    write_sensitivity(fit, columns_at(sensitivity, n, n, step), sensitivity + n * step)
    gemm(1, fit.c, fit.mix, 0, mixed)
    memset(gradient, 0, p * sizeof(real))
    for strip in range(ceil_div(n, STRIP)):
        memset(traces, 0, 2 * p * STRIP * sizeof(real))
        for tile in range(ceil_div(n, TRIAL_ROWS)):
            add_tile_changes(fit.trial, fit.sample, tile * TRIAL_ROWS, strip * STRIP, sensitivity,
                             vector, work, traces, products)
        for j in range(p):
            memcpy(changes + j * step + strip * STRIP, products + j * STRIP, STRIP * sizeof(real))
            for i in range(min(<Py_ssize_t>STRIP, n - strip * STRIP)):
                gradient[j] += traces[j * STRIP + i]
    gemm(1, transposed(V), mixed, 0, cols_of(fit.moments, 1, 1))
    gemm(1, fit.P, V, 0, PV)
    gemm(fit.by_information, transposed(V), PV, 0, fit.curvature)
    hold_out(fit, PV, J, <real*>fit.folds.data)
    for j in range(p):
        for i in range(n):
            moves[j * step + i] *= fit.stiffness[i]
    gemm(1, fit.residuals, fit.mix, 0, mixed)
    for i in range(n):
        vector[i] *= fit.stiffness[i]
    gemm(1, transposed(J), mixed, 0, cols_of(fit.moments, 2, 1))
    gemm(1, transposed(J), J, 1, fit.curvature)


cdef void run_fit(BlockFit fit, double* work) noexcept nogil:
    cdef unsigned mode = flush_subnormals(True)
    memset(work, 0, fit.tile_size() * sizeof(double))
    if fit.wants_slopes and fit.P.single:
        find_slopes(fit, <float*>work)
    elif fit.wants_slopes:
        find_slopes(fit, work)
    elif fit.P.single:
        fit.log_determinant = fit_block(fit, <float*>work)
    else:
        fit.log_determinant = fit_block(fit, work)
    set_float_mode(mode)


def run_fits(list fits, int threads):
    """Do what each `BlockFit` was last asked."""
    cdef Py_ssize_t index, count = len(fits), size = 0
    cdef Scratch pointers = Scratch(1, count), work
    cdef void** tasks = <void**>pointers.part(0)
    cdef BlockFit fit
    for index, fit in enumerate(fits):
        tasks[index], size = <void*>fit, max(size, fit.work_size())
    work = Scratch(threads, size)
    for index in prange(count, nogil=True, num_threads=threads, schedule="dynamic"):
        run_fit(<BlockFit>tasks[index], work.part(threadid()))
