# What tuning minimises: the errors of candidates, and the likelihood's slope along each scale.

cdef enum:
    PAIRS = 256  # pairs of rows whose terms are held at once


cdef void measure_row(
    const double* residuals, const double* y, const double* shares, Py_ssize_t count,
    double pct_close, double* out, Py_ssize_t step,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double size, shrink, squares = 0, total = 0, close = 0, whole = 0
    for i in range(count):
        size = fabs(residuals[i])
        total += shares[i] * size
        close += shares[i] * (size < fabs(y[i] * pct_close))
        whole += shares[i]
    shrink = whole / total if total > whole * DBL_MIN else 1  # so that no square overflows
    for i in range(count):
        size = shrink * residuals[i]
        squares += shares[i] * size * size
    out[0], out[step], out[2 * step] = sqrt(squares / whole) / shrink, total / whole, close / whole


def measure_errors(
    const double[:, :, ::1] residuals,
    const double[:, ::1] y,
    const double[::1] weights,
    double pct_close,
    double[:, :, ::1] out,
    int threads,
):
    """From (alphas, targets, rows) to (3, alphas, targets): the weighted RMSE, MAE and accuracy."""
    cdef Py_ssize_t index, a, j, count = residuals.shape[0] * y.shape[0]
    for index in prange(count, nogil=True, num_threads=threads, schedule="static"):
        a, j = index // y.shape[0], index % y.shape[0]
        measure_row(
            &residuals[a, j, 0], &y[j, 0], &weights[0], y.shape[1], pct_close, &out[0, a, j], count
        )


cdef inline void write_terms(
    Term term, double x, const double* z, double weight, double* terms, double* sums, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        terms[i] = weight * term_value(term, x, z[i])
        sums[i] += terms[i]


cdef void add_scale_slopes(
    Formula formula, Matrix X, Matrix x, const double* factors, Matrix out, double* memory
) noexcept nogil:
    """out_f += Σ_i factors_i ∂k(X_i, x) / ∂ log weight_f, for up to PAIRS rows."""
    cdef Py_ssize_t i, f
    cdef Matrix sums = zeros(memory, X.rows, 1)
    cdef Matrix terms = Matrix(memory + PAIRS, X.rows, X.cols, 1, PAIRS, False)
    for f in range(X.cols):
        # A constant first argument gives each term a vector loop of its own.
        if formula.term == SQUARED_DIFFERENCE:
            write_terms(SQUARED_DIFFERENCE, entry(x, 0, f)[0], entry(X, 0, f),
                        formula.weight_of(f), entry(terms, 0, f), memory, X.rows)
        else:
            write_terms(ABSOLUTE_DIFFERENCE, entry(x, 0, f)[0], entry(X, 0, f),
                        formula.weight_of(f), entry(terms, 0, f), memory, X.rows)
    formula.finish(memory, X.rows, True)
    for i in range(X.rows):
        memory[i] *= factors[i]
    gemv(1, transposed(terms), sums, 1, out)


def scale_slopes(
    Formula formula, const double[::1, :] X, const double[::1, :] panel, double[::1, :] out,
    int threads,
):
    """out[f, j] += Σ_{i > j} M_ij ∂k(X_i, X_j) / ∂ log weight_f, for a distance kernel.

    `panel` is a block column of M, from its diagonal block down to the last row of X.
    """
    cdef Matrix rows = below(as_matrix[double](X), X.shape[0] - panel.shape[0])
    cdef Matrix result = as_matrix[double](out)
    cdef Scratch memory = Scratch(threads, PAIRS * (rows.cols + 1))
    cdef Py_ssize_t i, j, part
    for j in prange(panel.shape[1], nogil=True, num_threads=threads, schedule="static"):
        for part in range(ceil_div(rows.rows - j - 1, PAIRS)):
            i = j + 1 + part * PAIRS
            add_scale_slopes(
                formula, rows_of(rows, i, PAIRS), rows_of(rows, j, 1), &panel[i, j],
                cols_of(result, j, 1), memory.part(threadid()),
            )
