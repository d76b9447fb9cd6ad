# Triangular solves, T X = B in place. Recursion turns nearly all the work into GEMM, and the
# small triangles that remain are solved across many right-hand sides at once. BLAS's own TRSM
# runs at a third of that speed on panel-shaped blocks.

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


cdef void substitute_many(const real* t, real* b, Matrix T, Matrix B, bint unit) noexcept nogil:
    """Forward substitution on up to STRIP columns at b, one in each vector lane."""
    cdef Py_ssize_t i, k, lane
    cdef real x[LEAF][STRIP]
    cdef real total[STRIP]
    cdef real factor
    for i in range(T.rows):
        for lane in range(B.cols):
            x[i][lane] = b[i * B.row_step + lane * B.col_step]
        for lane in range(B.cols, STRIP):
            x[i][lane] = 0
    for i in range(T.rows):
        for lane in range(STRIP):
            total[lane] = x[i][lane]
        for k in range(i):
            factor = t[i * T.row_step + k * T.col_step]
            for lane in range(STRIP):
                total[lane] -= factor * x[k][lane]
        factor = 1 if unit else 1 / t[i * (T.row_step + T.col_step)]
        for lane in range(STRIP):
            x[i][lane] = total[lane] * factor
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


cdef void trsm(Matrix T, Matrix B, Shape shape) noexcept nogil:
    """B = T⁻¹ B. Only the triangle that `shape` names is read."""
    cdef Py_ssize_t n = T.rows, half = round_up(n // 2, LEAF // 2)
    cdef Matrix top = rows_of(B, 0, half), bottom = below(B, half)
    if n <= LEAF and T.single:
        substitute(<float*>T.data, <float*>B.data, T, B, shape)
    elif n <= LEAF:
        substitute(<double*>T.data, <double*>B.data, T, B, shape)
    elif shape == UPPER:
        trsm(block(T, half, half, n, n), bottom, shape)
        gemm(-1, block(T, 0, half, half, n), bottom, 1, top)
        trsm(block(T, 0, 0, half, half), top, shape)
    else:
        trsm(block(T, 0, 0, half, half), top, shape)
        gemm(-1, block(T, half, 0, n, half), top, 1, bottom)
        trsm(block(T, half, half, n, n), bottom, shape)


cdef enum:
    TRSM_COLUMNS = 256  # right-hand sides taken through a panel's whole recursion while in L2


cdef void shared_trsm(Matrix T, Matrix B, Shape shape, int threads) noexcept nogil:
    """`trsm`, with the columns of B split between threads."""
    cdef Py_ssize_t part, cols = min(share(B.cols, threads), TRSM_COLUMNS)
    cdef unsigned mode
    if B.cols <= cols:
        trsm(T, B, shape)
        return
    for part in prange(ceil_div(B.cols, cols), num_threads=threads, schedule="static"):
        mode = flush_subnormals(T.single)
        trsm(T, cols_of(B, part * cols, cols), shape)
        set_float_mode(mode)


def solve_lower(const real[:, :] L, real[:, :] B, int threads):
    """B = L⁻¹ B. Only the lower triangle of L is read."""
    cdef Matrix lower = as_matrix[real](L), right = as_matrix[real](B)
    with nogil:
        shared_trsm(lower, right, LOWER, threads)
