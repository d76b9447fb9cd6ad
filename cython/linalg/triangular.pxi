# Triangular solves, T X = B in place. Recursion turns nearly all the work into GEMM, and the
# small triangles that remain are solved across many right-hand sides at once. BLAS's own TRSM
# runs at a third of that speed on panel-shaped blocks.

from cython.parallel cimport prange

cdef enum Shape:
    LOWER
    UNIT_LOWER
    UPPER

cdef enum:
    LEAF = 32  # rows of a triangle that is solved without GEMM: a strip of them stays in L1


cdef void substitute_one(const real* t, real* b, Matrix T, Matrix B, bint unit) noexcept nogil:
    """Forward substitution on the single column at b. T and B supply sizes and steps."""
    cdef Py_ssize_t i, k
    cdef real x[LEAF]
    for i in range(T.rows):
        x[i] = b[i * B.row_step]
    for k in range(T.rows):
        if not unit:
            x[k] /= t[k * (T.row_step + T.col_step)]
        b[k * B.row_step] = x[k]
        for i in range(k + 1, T.rows):
            x[i] -= t[i * T.row_step + k * T.col_step] * x[k]


cdef void substitute_strip(
    const real* t, real* x, Py_ssize_t step, Matrix T, bint unit
) noexcept nogil:
    """Forward substitution on STRIP adjacent columns, one in each vector lane. Rows of x are `step`
    apart, and are taken in pairs that share each load."""
    cdef Py_ssize_t pair, i, j, k, lane
    cdef real upper[STRIP]
    cdef real lower[STRIP]
    cdef real a, b, link
    for pair in range(ceil_div(T.rows, 2)):
        i, j = 2 * pair, min(2 * pair + 1, T.rows - 1)
        for lane in range(STRIP):
            upper[lane], lower[lane] = x[i * step + lane], x[j * step + lane]
        for k in range(i):
            a, b = t[i * T.row_step + k * T.col_step], t[j * T.row_step + k * T.col_step]
            for lane in range(STRIP):
                upper[lane] -= a * x[k * step + lane]
                lower[lane] -= b * x[k * step + lane]
        a = 1 if unit else 1 / t[i * (T.row_step + T.col_step)]
        b = 1 if unit else 1 / t[j * (T.row_step + T.col_step)]
        link = t[j * T.row_step + i * T.col_step]
        for lane in range(STRIP):  # first, so that an odd last row ends with its own value
            x[j * step + lane] = (lower[lane] - link * (upper[lane] * a)) * b
        for lane in range(STRIP):
            x[i * step + lane] = upper[lane] * a


cdef void substitute_many(const real* t, real* b, Matrix T, Matrix B, bint unit) noexcept nogil:
    """Forward substitution on up to STRIP columns at b: in place if they make a strip."""
    cdef Py_ssize_t i, lane
    cdef real x[LEAF][STRIP]
    if B.cols == STRIP and B.col_step == 1:
        substitute_strip(t, b, B.row_step, T, unit)
        return
    for i in range(T.rows):
        for lane in range(B.cols):
            x[i][lane] = b[i * B.row_step + lane * B.col_step]
        for lane in range(B.cols, STRIP):
            x[i][lane] = 0
    substitute_strip(t, &x[0][0], STRIP, T, unit)
    for i in range(T.rows):
        for lane in range(B.cols):
            b[i * B.row_step + lane * B.col_step] = x[i][lane]


cdef void substitute(const real* t, real* b, Matrix T, Matrix B, Shape shape) noexcept nogil:
    cdef Py_ssize_t col = 0
    if shape == UPPER:  # read from the far corner, it is a lower triangle
        t += (T.rows - 1) * (T.row_step + T.col_step)
        b += (T.rows - 1) * B.row_step
        T.row_step, T.col_step, B.row_step = -T.row_step, -T.col_step, -B.row_step
    while col < B.cols:
        if B.cols - col <= FEW_COLUMNS:
            substitute_one(t, b + col * B.col_step, T, B, shape == UNIT_LOWER)
            col += 1
        else:
            substitute_many(t, b + col * B.col_step, T, cols_of(B, col, STRIP), shape == UNIT_LOWER)
            col += STRIP


cdef void trsm(Matrix T, Matrix B, Shape shape, int threads=1) noexcept nogil:
    """B = T⁻¹ B. Only the triangle that `shape` names is read. Threads share each GEMM."""
    cdef Py_ssize_t n = T.rows, half = round_up(n // 2, LEAF // 2)
    cdef Matrix top = rows_of(B, 0, half), bottom = below(B, half)
    if n <= LEAF and T.single:
        substitute(<float*>T.data, <float*>B.data, T, B, shape)
    elif n <= LEAF:
        substitute(<double*>T.data, <double*>B.data, T, B, shape)
    elif shape == UPPER:
        trsm(block(T, half, half, n, n), bottom, shape, threads)
        shared_gemm(-1, block(T, 0, half, half, n), bottom, 1, top, threads)
        trsm(block(T, 0, 0, half, half), top, shape, threads)
    else:
        trsm(block(T, 0, 0, half, half), top, shape, threads)
        shared_gemm(-1, block(T, half, 0, n, half), top, 1, bottom, threads)
        trsm(block(T, half, half, n, n), bottom, shape, threads)


cdef enum:
    TRSM_COLUMNS = 256  # right-hand sides taken through a panel's whole recursion while in L2


cdef void shared_trsm(Matrix T, Matrix B, Shape shape, int threads) noexcept nogil:
    """`trsm`, with the columns of B split between threads, which flush as the caller does."""
    cdef Py_ssize_t part, parts = round_up(ceil_div(B.cols, TRSM_COLUMNS), threads)
    cdef Py_ssize_t cols = share(B.cols, max(parts, 1))
    cdef bint flush = T.single or get_float_mode() & FLUSH_SUBNORMALS
    cdef unsigned mode
    if B.cols <= cols:
        trsm(T, B, shape, threads)
        return
    for part in prange(ceil_div(B.cols, cols), num_threads=threads, schedule="dynamic"):
        mode = flush_subnormals(flush)
        trsm(T, cols_of(B, part * cols, cols), shape)
        set_float_mode(mode)


def solve_triangle(const real[:, :] T, real[:, :] B, int threads, bint upper=False):
    """B = T⁻¹ B. Only the lower triangle of T is read, or the `upper`."""
    cdef Matrix triangle = as_matrix[real](T), right = as_matrix[real](B)
    with nogil:
        shared_trsm(triangle, right, UPPER if upper else LOWER, threads)
