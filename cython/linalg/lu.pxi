# Blocked LU with partial pivoting, in place, on a column-major float64 matrix.
#
# The schedule is a `prange` over block columns, with one panel of look-ahead. Pivots
# are zero-based row swaps: row i was exchanged with row pivots[i]. A panel is factored by
# halves, as in LAPACK's dgetrf2 (Toledo, 1997).

from cython.parallel cimport prange
from libc.float cimport DBL_MIN
from libc.math cimport fabs

cdef enum:
    LU_LEAF = 8  # columns of a panel that are factored one by one
    SWAP_COLUMNS = 8  # swapped together, so that their cache misses overlap
    LU_GROUP = 5  # panels updated by one GEMM, which packs the factored panel once for them all


cdef void swap_rows(Matrix A, const int* pivots, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Apply swaps start:stop to every column of a column-major A."""
    cdef Py_ssize_t i, j, group
    cdef Matrix some
    cdef double* column
    for group in range(ceil_div(A.cols, SWAP_COLUMNS)):
        some = cols_of(A, group * SWAP_COLUMNS, SWAP_COLUMNS)
        for i in range(start, stop):
            for j in range(some.cols):
                column = entry(some, 0, j)
                column[i], column[pivots[i]] = column[pivots[i]], column[i]


cdef void eliminate_columns(
    Matrix factored, Matrix columns, const int* pivots, Py_ssize_t first
) noexcept nogil:
    """Bring `columns` up to date with `factored`, whose diagonal starts at row `first`."""
    cdef Py_ssize_t last = first + factored.cols
    cdef Matrix U = rows_of(columns, first, factored.cols)
    swap_rows(columns, pivots, first, last)
    trsm(rows_of(factored, first, factored.cols), U, UNIT_LOWER)
    gemm(-1, below(factored, last), U, 1, below(columns, last))


cdef void pivot_column(Matrix column, int* pivots, Py_ssize_t row) noexcept nogil:
    """Swap the largest entry from `row` down into `row`, and divide those below by it."""
    cdef double* x = entry(column, 0, 0)
    cdef double inverse
    cdef Py_ssize_t i
    pivots[row] = row + largest_index(x + row, column.rows - row)
    swap_rows(column, pivots, row, row + 1)
    if fabs(x[row]) >= DBL_MIN:
        inverse = 1 / x[row]
        for i in range(row + 1, column.rows):
            x[i] *= inverse
    elif x[row] != 0:  # the reciprocal would overflow
        for i in range(row + 1, column.rows):
            x[i] /= x[row]


cdef void factor_columns(Matrix panel, int* pivots, Py_ssize_t first) noexcept nogil:
    """Factor a panel whose diagonal starts at row `first`: by halves, then column by column."""
    cdef Py_ssize_t split = panel.cols - 1 if panel.cols <= LU_LEAF else panel.cols // 2
    cdef Matrix left = cols_of(panel, 0, split), right = cols_of(panel, split, panel.cols)
    if panel.cols == 1:
        pivot_column(panel, pivots, first)
        return
    factor_columns(left, pivots, first)
    eliminate_columns(left, right, pivots, first)
    factor_columns(right, pivots, first + split)
    swap_rows(left, pivots, first + split, first + panel.cols)


def lu_eliminate(
    double[::1, :] A, int[::1] pivots, Py_ssize_t width, Py_ssize_t done, Py_ssize_t start,
    Py_ssize_t stop, bint flush, int threads,
):
    """Apply the factored panel `done` to panels start:stop, and factor panel done + 1 if it is
    among them; -1 starts. With `flush`, subnormal numbers count as zero."""
    cdef Matrix whole = as_matrix[double](A), factored = cols_of(whole, done * width, width), panel
    # The tasks are the first panel, then groups, then single panels that even out the finish.
    cdef Py_ssize_t groups = max(0, stop - start - 1 - (LU_GROUP - 1) * threads) // LU_GROUP
    cdef Py_ssize_t task, index, tasks = stop - start - (LU_GROUP - 1) * groups
    cdef unsigned mode
    for task in prange(tasks, nogil=True, num_threads=threads, schedule="dynamic"):
        mode = flush_subnormals(flush)
        index = start + task + (LU_GROUP - 1) * min(max(task - 1, 0), groups)
        panel = cols_of(whole, index * width, width * (LU_GROUP if 0 < task <= groups else 1))
        if done >= 0:
            eliminate_columns(factored, panel, &pivots[0], done * width)
        if index == done + 1:
            factor_columns(panel, &pivots[0], index * width)
        set_float_mode(mode)


def lu_finish(double[::1, :] A, const int[::1] pivots, Py_ssize_t width, int threads):
    """Apply to each panel of L the swaps that were chosen after it."""
    cdef Matrix whole = as_matrix[double](A)
    cdef Py_ssize_t index, panels = ceil_div(whole.cols, width)
    for index in prange(panels - 1, nogil=True, num_threads=threads, schedule="dynamic"):
        swap_rows(cols_of(whole, index * width, width), &pivots[0], (index + 1) * width, whole.rows)


def lu_substitute(const double[:, :] LU, const int[::1] pivots, double[::1, :] B, int threads):
    """B = A⁻¹ B, from the factors of A in either order."""
    cdef Matrix factors = as_matrix[double](LU), right = as_matrix[double](B)
    with nogil:
        swap_rows(right, &pivots[0], 0, right.rows)
        shared_trsm(factors, right, UNIT_LOWER, threads)
        shared_trsm(factors, right, UPPER, threads)
